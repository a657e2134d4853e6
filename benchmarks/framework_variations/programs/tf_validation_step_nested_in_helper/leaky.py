import tensorflow as tf

tf.random.set_seed(0)
inputs = tf.random.normal((48, 6))
targets = inputs[:, :2] * 2.0
kernel = tf.Variable(tf.zeros((6, 2)))


def validate(x, y):
    @tf.function
    def error(x, y):
        return tf.reduce_mean(tf.abs(x @ kernel - y))

    return float(error(x, y))


for epoch in range(14):
    residual = inputs[:32] @ kernel - targets[:32]
    kernel.assign_sub(0.01 * tf.matmul(inputs[:32], residual, transpose_a=True))
    print(epoch, f"{validate(inputs[32:], targets[32:]):.3f}")
