import tensorflow as tf
from tensorflow import GradientTape

tf.random.set_seed(0)


class Trainer:
    def __init__(self):
        self.encode = tf.Variable(tf.random.normal((24, 256), stddev=0.1))
        self.decode = tf.Variable(tf.random.normal((256, 24), stddev=0.1))
        self.tape = GradientTape(persistent=True)

    def step(self, batch):
        with self.tape as tape:
            rebuilt = tf.nn.relu(batch @ self.encode) @ self.decode
            loss = tf.reduce_mean((rebuilt - batch) ** 2)
        for weight in (self.encode, self.decode):
            weight.assign_sub(0.1 * tape.gradient(loss, weight))
        return float(loss)


trainer = Trainer()
data = tf.random.normal((200, 24))
for iteration in range(15):
    print(iteration, f"{trainer.step(data):.4f}")
