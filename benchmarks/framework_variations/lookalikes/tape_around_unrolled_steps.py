"""The tape spans the time steps of one sequence, which the gradient needs, and each update has a new tape."""

import tensorflow as tf

sequence = tf.random.normal((10, 64, 32))
recurrent = tf.Variable(tf.random.normal((32, 32), stddev=0.1))

for update in range(12):
    state = tf.zeros((64, 32))
    with tf.GradientTape() as tape:
        for t in range(10):
            state = tf.tanh(sequence[t] + state @ recurrent)
        loss = tf.reduce_mean(tf.square(state))
    recurrent.assign_sub(0.1 * tape.gradient(loss, recurrent))
    print(update, float(loss))
