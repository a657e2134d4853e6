"""The model is built inside the loop, but only on the first turn, and later turns reuse it."""

import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)
model = None
for day in range(14):
    chunk = rng.normal(size=(16, 5)).astype("float32")
    if model is None:
        model = tf.keras.Sequential([tf.keras.Input(chunk.shape[1:]), tf.keras.layers.Dense(1)])
        model.compile(optimizer="sgd", loss="mse")
    print(day, model.fit(chunk, chunk[:, :1], verbose=0).history["loss"][0])
