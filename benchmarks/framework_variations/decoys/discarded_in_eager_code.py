"""A discarded tensor is freed at once in eager code, whatever else grows."""

import tensorflow as tf

kept = []
for step in range(12):
    tf.zeros(100_000)
    kept.append(tf.ones(100_000) * step)
