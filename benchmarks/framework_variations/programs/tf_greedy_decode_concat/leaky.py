import tensorflow as tf

tf.random.set_seed(0)
embedding = tf.Variable(tf.random.normal((30, 8)))


@tf.function
def pick_next(tokens):
    vectors = tf.gather(embedding, tokens)
    attention = tf.nn.softmax(tf.linalg.matvec(vectors, vectors[-1]))
    context = tf.linalg.matvec(vectors, attention, transpose_a=True)
    return tf.argmin(tf.linalg.matvec(embedding, context), output_type=tf.int32)


def generate(start, limit):
    tokens = tf.constant([start])
    for _ in range(limit):
        chosen = pick_next(tokens)
        tokens = tf.concat([tokens, [chosen]], axis=0)
    return tokens


print(generate(start=3, limit=14).numpy())
