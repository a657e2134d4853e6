"""A new instance is made every turn, but equal frozen dataclasses share one entry of the jit cache."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class Clipper:
    limit: float

    @partial(jax.jit, static_argnums=(0,))
    def apply(self, gradient):
        return jnp.clip(gradient, -self.limit, self.limit)


weights = jnp.linspace(-3, 3, 8)
for step in range(14):
    clipper = Clipper(limit=1.0)
    weights = weights - 0.1 * clipper.apply(2 * weights)

print(weights)
