import os
import tempfile

from tensorflow.compat import v1 as tf

tf.disable_eager_execution()

position = tf.get_variable("position", initializer=[4.0, -3.0])
cost = tf.reduce_sum(tf.square(position))
descend = tf.train.MomentumOptimizer(0.05, momentum=0.5).minimize(cost)
saver = tf.train.Saver(max_to_keep=1)

sess = tf.InteractiveSession()
tf.global_variables_initializer().run()
with tempfile.TemporaryDirectory() as folder:
    for epoch in range(12):
        descend.run()
        saver.save(sess, os.path.join(folder, "latest"), write_meta_graph=False)
        print(epoch, cost.eval())
sess.close()
