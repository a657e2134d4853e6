"""Ops are made and run in the loop, but each turn has its own graph and session, which the collector frees."""

import gc

import tensorflow.compat.v1 as tf

tf.disable_eager_execution()

for seed in range(12):
    with tf.Graph().as_default(), tf.Session() as sess:
        matrix = tf.Variable(tf.random_normal((32, 32), seed=seed))
        sess.run(tf.global_variables_initializer())
        print(seed, sess.run(tf.norm(matrix)))
    gc.collect()
