"""What JAX and Flax do."""

from leaklint.models import Framework, Patterns, within, words

JIT = "jax.jit"
#: Methods of `array.at[index]`, which give a new array and leave the old one as it was.
INDEXED_UPDATES = words("add divide max min multiply set subtract")

TABLE = Framework(
    packages=words("jax flax"),
    aliases={"flax.experimental.nnx": "flax.nnx"},
    operations=Patterns(
        within(
            "jax",
            """numpy.[a-z]* nn.[a-z]* random.normal random.uniform random.randint
            random.bernoulli""",
        ),
        but=within(
            "jax.numpy",
            """dtype finfo iinfo issubdtype ndim printoptions result_type save savez set_printoptions
            shape size vectorize""",
        )
        | within("jax.nn.initializers", "constant glorot_uniform he_normal lecun_normal normal"),
    ),
    # A linen module is only a description: its parameters are kept outside it.
    holders=Patterns(
        within("flax.nnx", "Param Variable Linear* Conv* Embed *Norm MultiHeadAttention *Cell"),
        words("jax.Array"),
    ),
)
