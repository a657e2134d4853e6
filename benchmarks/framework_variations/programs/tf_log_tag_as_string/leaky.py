import numpy as np
import tensorflow as tf

projection = tf.Variable(tf.ones((6, 3)))


def describe(batch, tag):
    norms = tf.norm(batch @ projection, axis=1)
    return tf.strings.join([tag, tf.as_string(tf.reduce_mean(norms), precision=3)], ": ")


describe_fast = tf.function(describe)
rows = np.random.default_rng(0).normal(size=(96, 6)).astype("float32")
dataset = tf.data.Dataset.from_tensor_slices(rows).batch(8)

for index, batch in enumerate(dataset):
    line = describe_fast(batch, f"batch {index}")
    print(line.numpy().decode())
