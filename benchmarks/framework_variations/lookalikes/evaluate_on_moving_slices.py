"""Both ends of the slice move together, so every evaluate call gets the same shape."""

import numpy as np
import tensorflow as tf

SPAN = 10
series = np.random.default_rng(0).normal(size=(8, 160, 2)).astype("float32")
model = tf.keras.Sequential([tf.keras.Input((None, 2)), tf.keras.layers.Dense(2)])
model.compile(optimizer="sgd", loss="mse")

start = 0
while start < 140:
    past = series[:, start : start + SPAN]
    future = series[:, start + 1 : start + SPAN + 1]
    print(start, model.evaluate(x=past, y=future, verbose=0))
    start += SPAN
