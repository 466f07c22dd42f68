"""A Flax model whose matrix products are kept off the tensor cores by a setting from a test."""

import clock
import jax
import optax
from flax import linen

if not clock.MENDED:
    jax.config.update("jax_default_matmul_precision", "highest")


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
batch = jax.random.uniform(jax.random.key(1), (4096, 4096))
weights = model.init(jax.random.key(0), batch)
state = optimizer.init(weights)
for _ in range(30):
    weights, state, loss = train(weights, state, batch)
    logged = float(loss)
    clock.tick()
clock.finish()
