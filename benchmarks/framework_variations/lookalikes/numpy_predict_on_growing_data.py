"""The predict that gets a longer series every turn is plain NumPy, and the Keras model runs only once."""

import keras
import numpy as np


class MeanBaseline:
    def predict(self, sequences):
        return sequences.mean(axis=1)


encoder = keras.Sequential([keras.Input((None, 3)), keras.layers.Dense(2)])
encoded = encoder.predict(np.random.default_rng(0).normal(size=(4, 16, 3)), verbose=0)

model = MeanBaseline()
for length in range(1, 17):
    print(length, model.predict(encoded[:, :length])[0])
