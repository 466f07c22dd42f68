"""A Flax model that NumPy's float64 inputs turn into a float64 one."""

import clock
import jax
import numpy as np
import optax
from flax import linen

jax.config.update("jax_enable_x64", True)


class Network(linen.Module):
    @linen.compact
    def __call__(self, x):
        for _ in range(4):
            x = linen.Dense(4096)(x)  # slip
            x = linen.relu(x)
        return x


@jax.jit
def train(weights, state, batch):
    loss, gradients = jax.value_and_grad(lambda each: model.apply(each, batch).var())(weights)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(weights, updates), state, loss


clock.take_turn()
model, optimizer = Network(), optax.adam(1e-3)
inputs = np.random.default_rng(0).random((4096, 4096))
batch = jax.device_put(inputs.astype(np.float32) if clock.MENDED else inputs)
weights = model.init(jax.random.key(0), batch)
state = optimizer.init(weights)
for _ in range(30):
    weights, state, loss = train(weights, state, batch)
    logged = float(loss)
    clock.tick()
clock.finish()
