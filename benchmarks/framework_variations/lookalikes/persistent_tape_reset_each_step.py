"""One persistent tape serves every step, but it is reset on entry and forgets the step before."""

import tensorflow as tf

points = tf.random.normal((400, 16))
centres = tf.Variable(tf.random.normal((16, 64)))
tape = tf.GradientTape(persistent=True)

for step in range(14):
    with tape:
        tape.reset()
        energy = tf.reduce_mean(tf.nn.softplus(points @ centres))
    centres.assign_sub(tape.gradient(energy, centres))
    print(step, float(energy))
