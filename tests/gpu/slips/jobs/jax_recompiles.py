"""A JAX loop whose learning rate is a static argument, so that every step compiles anew."""

import clock
import jax
import jax.numpy as jnp
from flax import linen


def scale(gradients, rate):
    return jax.tree.map(lambda each: -rate * each, gradients)


clock.take_turn()
model = linen.Sequential([linen.Dense(8192, dtype=jnp.bfloat16), linen.gelu] * 4)
batch = jnp.ones((8192, 8192), jnp.bfloat16)
weights = model.init(jax.random.key(0), batch)
gradient = jax.jit(jax.grad(lambda weights, batch: model.apply(weights, batch).mean()))
scale = jax.jit(scale, static_argnums=() if clock.MENDED else 1)
add = jax.jit(lambda weights, updates: jax.tree.map(jnp.add, weights, updates))
for step in range(14):
    updates = scale(gradient(weights, batch), 0.01 * 0.9**step)  # slip
    weights = jax.block_until_ready(add(weights, updates))
    clock.tick()
clock.finish()
