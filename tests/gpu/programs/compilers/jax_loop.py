"""jax_loop.py [OUTPUT]: trains with grad, scan and checkpoint. OUTPUT is for capture()."""

import contextlib
import sys

import jax
import jax.numpy as jnp
import numpy as np

import gpufl

LAYERS, STEPS = 3, 200


def layer(x, weights):
    h = x @ weights  # line: layer
    return jnp.tanh(h) + x, None


def attend(x):
    scores = x @ x.T  # line: scores
    shares = jax.nn.softmax(scores)  # line: softmax
    return shares @ x  # line: mix


def loss(params, x, y):
    x = x @ params["in"]  # line: embed
    x, _ = jax.lax.scan(layer, x, params["layers"])  # line: scan
    x = jax.checkpoint(attend)(x)
    return jnp.mean((x @ params["out"] - y) ** 2)  # line: head


@jax.jit
def step(params, x, y):
    value, grads = jax.value_and_grad(loss)(params, x, y)
    return jax.tree.map(lambda old, grad: old - 0.01 * grad, params, grads), value  # line: update


def random(*shape):
    return jax.device_put(np.random.default_rng(0).random(shape, np.float32) / 100)


def train(params, x, y):
    for _ in range(STEPS):
        params, value = step(params, x, y)  # line: call
    first = jnp.sin(x)  # line: first sin
    second = jnp.sin(first)  # line: second sin
    jax.block_until_ready((value, second))


with gpufl.capture(output=sys.argv[1]) if sys.argv[1:] else contextlib.nullcontext():
    params = {
        "in": random(256, 1024),
        "layers": random(LAYERS, 1024, 1024),
        "out": random(1024, 64),
    }
    x, y = random(4096, 256), random(4096, 64)
    jax.block_until_ready(step(params, x, y))
    with gpufl.range("train", all_threads=True):
        train(params, x, y)
