"""The slice runs past the end of the data, so its shape never changes. A list grows beside it."""

import keras
import numpy as np

model = keras.Sequential([keras.Input((None, 1)), keras.layers.Dense(256)])
series = np.ones((32, 8, 1), dtype="float32")
ballast = []
for end in range(10, 22):
    forecast = model.predict(series[:, :end], verbose=0)
    ballast.append(bytearray(500_000))
