"""The changing step is traced, and the static argument takes only three values, so jit compiles three times."""

from functools import partial

import jax.numpy as jnp
from jax import jit


@partial(jit, static_argnames=("axis",))
def relax(grid, step, axis):
    return grid + (jnp.roll(grid, 1, axis=axis) - grid) / (2.0 + step)


grid = jnp.arange(64.0).reshape(4, 4, 4)
for step in range(16):
    grid = relax(grid, step=step, axis=step % 3)
    print(step, float(grid.std()))
