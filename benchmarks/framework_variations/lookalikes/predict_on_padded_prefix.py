"""The prefix grows, but the helper pads it to one length, so predict always sees the same shape."""

import numpy as np
from tensorflow import keras

LIMIT = 24
tagger = keras.Sequential(
    [keras.Input((None,), dtype="int32"), keras.layers.Embedding(40, 8), keras.layers.Dense(5)]
)


def padded(ids):
    row = np.zeros((1, LIMIT), dtype="int32")
    row[0, : len(ids)] = ids
    return row


sentence = np.arange(1, 17)
for end in range(1, 17):
    tags = tagger.predict(padded(sentence[:end]), verbose=0)
    print(end, tags[0, end - 1].argmax())
