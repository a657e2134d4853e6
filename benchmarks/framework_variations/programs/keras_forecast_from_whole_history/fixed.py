import numpy as np
import tensorflow as tf

tf.keras.utils.set_random_seed(0)


class Forecaster:
    def __init__(self):
        self.net = tf.keras.Sequential(
            [
                tf.keras.Input(shape=(None, 1)),
                tf.keras.layers.Conv1D(8, 3, activation="tanh"),
                tf.keras.layers.GlobalMaxPooling1D(),
                tf.keras.layers.Dense(1),
            ]
        )

    def next_value(self, history):
        batch = np.asarray(history, dtype="float32")[None, :, None]
        return float(self.net(batch, training=False)[0, 0])


forecaster = Forecaster()
readings = [0.1, 0.4, 0.3, 0.6]
while len(readings) < 18:
    readings.append(forecaster.next_value(readings))

print(np.round(readings, 3))
