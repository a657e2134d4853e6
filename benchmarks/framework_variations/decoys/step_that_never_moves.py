"""The static argument is multiplied by a setting that is zero, so there is one trace."""

import os

import jax
import jax.numpy as jnp

shift = jax.jit(lambda x, by: x + by, static_argnums=1)
drift = int(os.environ.get("DRIFT", "0"))
ballast = []
for step in range(12):
    shift(jnp.ones(4), step * drift)
    ballast.append(jnp.ones(100_000))
