"""Trains a small vision transformer that is built from Flax's layers, with Optax's Adam."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import gpufl

WIDTH = 256


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        x += nn.SelfAttention(num_heads=4)(nn.LayerNorm()(x))  # line: attention
        hidden = nn.Dense(4 * WIDTH)(x)  # line: up
        hidden = nn.gelu(hidden)
        return x + nn.Dense(WIDTH)(hidden)  # line: down


class Model(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = nn.Conv(WIDTH, (4, 4), strides=4)(images)  # line: convolution
        x = x.reshape(len(x), -1, WIDTH)
        for _ in range(2):
            x = Block()(x)
        return x.mean(1)


model, adam = Model(), optax.adam(1e-3)


@jax.jit
def step(params, state, images):
    value, grads = jax.value_and_grad(lambda own: (model.apply(own, images) ** 2).mean())(params)
    updates, state = adam.update(grads, state)  # line: adam
    return optax.apply_updates(params, updates), state, value  # line: apply


images = jnp.ones((32, 64, 64, 8))
params = jax.jit(model.init)(jax.random.key(0), images)
params, state, _ = jax.block_until_ready(step(params, jax.jit(adam.init)(params), images))
with gpufl.range("train", all_threads=True):
    for _ in range(100):
        params, state, value = step(params, state, images)  # line: call
    value.block_until_ready()
