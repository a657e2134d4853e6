import jax
from jax import numpy as jnp


@jax.jit
def advance(state, coupling):
    return state + 0.1 * jnp.tanh(coupling @ state)


class Oscillators:
    def __init__(self, strength, size=64):
        self.coupling = strength * (jnp.eye(size, k=1) - jnp.eye(size, k=-1))

    def advance(self, state):
        return advance(state, self.coupling)

    def energy_after(self, steps):
        state = jnp.ones(len(self.coupling))
        for _ in range(steps):
            state = self.advance(state)
        return float(state @ state)


def score(strength):
    return Oscillators(strength=strength).energy_after(steps=3)


for tenth in range(1, 13):
    print(tenth / 10, f"{score(tenth / 10):.2f}")
