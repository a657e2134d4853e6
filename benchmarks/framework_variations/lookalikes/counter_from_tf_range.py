"""The step comes from tf.range and the rate from a NumPy array, so tf.function takes both as tensors."""

import numpy as np
import tensorflow as tf

average = tf.Variable(0.0)


@tf.function
def blend(step, rate):
    return average.assign_add(rate * (tf.cast(step, tf.float32) - average))


rates = np.linspace(0.9, 0.1, 16, dtype="float32")
for step, rate in zip(tf.range(16), rates):
    print(float(blend(step, rate=rate)))
