"""Every trial builds a model, and its finally block clears the Keras session."""

import numpy as np
from tensorflow import keras
from tensorflow.keras.backend import clear_session as release

x = np.random.default_rng(0).normal(size=(24, 3)).astype("float32")


def objective(units):
    try:
        model = keras.Sequential(
            [keras.Input((3,)), keras.layers.Dense(units), keras.layers.Dense(3)]
        )
        model.compile(optimizer="sgd", loss="mse")
        return model.fit(x, x, verbose=0).history["loss"][0]
    finally:
        release()


for units in range(2, 12):
    print(units, objective(units))
