import jax.numpy as jnp
import numpy as np
from jax import jit


@jit
def baseline(returns):
    return jnp.mean(jnp.tanh(returns))


rng = np.random.default_rng(0)
buffer = np.zeros(128, dtype="float32")
filled = 0
while filled < 104:
    buffer[filled : filled + 8] = rng.normal(size=8)
    filled += 8
    print(filled, f"{float(baseline(buffer[:filled])):.3f}")
