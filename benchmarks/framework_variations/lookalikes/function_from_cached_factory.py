"""The factory defines a tf.function and is called every step, but it is cached and its argument never changes."""

from functools import lru_cache

import tensorflow as tf


@lru_cache(maxsize=None)
def make_smoother(width):
    @tf.function
    def smooth(signal):
        return tf.nn.avg_pool1d(signal, width, strides=1, padding="SAME")

    return smooth


signal = tf.random.normal((1, 64, 1))
for step in range(14):
    signal = make_smoother(3)(signal)
    print(step, float(tf.math.reduce_std(signal)))
