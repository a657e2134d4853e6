import numpy as np
import tensorflow as tf


class Scorer(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden = tf.keras.layers.Dense(8, activation="relu")
        self.head = tf.keras.layers.Dense(1)

    def call(self, inputs):
        return self.head(self.hidden(inputs))


tf.keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
pending = [rng.normal(size=(16, 4)).astype("float32") for _ in range(11)]
while pending:
    tf.keras.backend.clear_session()
    records = pending.pop()
    local = Scorer()
    scores = local.predict(records, verbose=0)
    print(len(pending), f"{scores.std():.3f}")
