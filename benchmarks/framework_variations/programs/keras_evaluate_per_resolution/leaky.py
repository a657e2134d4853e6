import numpy as np
from tensorflow import keras
from tensorflow.keras import layers

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
images = rng.random((16, 40, 40, 3), dtype="float32")
labels = rng.integers(3, size=16)

inputs = keras.Input(shape=(None, None, 3))
features = layers.Conv2D(4, 3, activation="relu")(inputs)
pooled = layers.GlobalAveragePooling2D()(features)
classifier = keras.Model(inputs=inputs, outputs=layers.Dense(3, activation="softmax")(pooled))
classifier.compile(optimizer="adam", loss="sparse_categorical_crossentropy")

loss_by_size = {}
for size in range(12, 40, 2):
    crops = images[:, :size, :size]
    loss_by_size[size] = classifier.evaluate(x=crops, y=labels, verbose=0)

print({size: round(loss, 3) for size, loss in loss_by_size.items()})
