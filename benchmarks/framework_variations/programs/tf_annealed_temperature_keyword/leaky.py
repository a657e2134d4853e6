import tensorflow as tf


class Policy(tf.Module):
    def __init__(self, actions):
        super().__init__()
        self.logits = tf.Variable(tf.zeros(actions))

    @tf.function(reduce_retracing=True)
    def improve(self, rewards, temperature):
        with tf.GradientTape() as tape:
            gain = tf.reduce_sum(tf.nn.softmax(self.logits / temperature) * rewards)
        self.logits.assign_add(tape.gradient(gain, self.logits))
        return gain


policy = Policy(actions=4)
rewards = tf.constant([0.1, 0.9, 0.3, 0.2])
temperature = 2.0
while temperature > 0.5:
    gain = policy.improve(rewards, temperature=temperature)
    print(f"{float(gain):.3f}")
    temperature *= 0.9
