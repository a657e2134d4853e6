import math

import jax.numpy as jnp
from jax import grad, jit

EPOCHS = 12


def hinge(w, x, y):
    return jnp.maximum(0, 1 - y * (x @ w)).mean()


def sgd_step(w, x, y, *, lr):
    return w - lr * grad(hinge)(w, x, y)


fast_step = jit(sgd_step, static_argnames=("lr",))


def train(x, y):
    w = jnp.zeros(x.shape[1])
    for epoch in range(EPOCHS):
        lr = 0.25 * (1 + math.cos(math.pi * epoch / EPOCHS))
        w = fast_step(w, x, y, lr=lr)
        print(epoch, f"{float(hinge(w, x, y)):.3f}")


points = jnp.sin(jnp.arange(60.0)).reshape(20, 3)
train(points, jnp.sign(points[:, 0]))
