import gc
from itertools import product

import numpy as np
from tensorflow.keras import backend
from tensorflow.keras.layers import Dense, Input
from tensorflow.keras.models import Model
from tensorflow.keras.utils import set_random_seed

set_random_seed(0)
x = np.random.default_rng(0).normal(size=(32, 5)).astype("float32")
y = np.tanh(x[:, :1])


def run_trial(width, activation):
    backend.clear_session()
    source = Input(shape=(5,))
    hidden = Dense(width, activation=activation)(source)
    model = Model(source, Dense(1)(hidden))
    model.compile(optimizer="sgd", loss="mae")
    loss = model.fit(x, y, epochs=1, verbose=0).history["loss"][0]
    del model
    gc.collect()
    return loss


def search():
    scores = {}
    for width, activation in product((4, 8, 12, 16, 20), ("relu", "tanh")):
        scores[width, activation] = run_trial(width, activation)
    return min(scores, key=scores.get)


print(search())
