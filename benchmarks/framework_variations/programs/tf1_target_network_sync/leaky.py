import numpy as np
import tensorflow as tf

tf.compat.v1.disable_v2_behavior()


class Agent:
    def __init__(self):
        self.online = tf.Variable(np.ones((64, 64), dtype="float32"))
        self.target = tf.Variable(np.zeros((64, 64), dtype="float32"))
        self.gap = tf.reduce_mean(tf.abs(self.online - self.target))
        self.learn = tf.compat.v1.assign(self.online, 0.95 * self.online)
        self.session = tf.compat.v1.Session()
        self.session.run(tf.compat.v1.global_variables_initializer())

    def sync_target(self):
        weights = self.session.run(self.online)
        self.session.run(self.target.assign(weights))


agent = Agent()
episode = 0
while episode < 12:
    agent.session.run(agent.learn)
    print(episode, agent.session.run(agent.gap))
    agent.sync_target()
    episode += 1
