"""The CPU stands in for a GPU: JAX's error is raised once the arrays pass a budget."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

budget, width = 6 * 2**20, 128


def allocate(size):
    if sum(each.nbytes for each in jax.live_arrays()) + size > budget:
        message = f"RESOURCE_EXHAUSTED: Out of memory while trying to allocate {size} bytes."
        raise jax.errors.JaxRuntimeError(message)


def predict(net, x):
    for matrix in net:
        x = jnp.tanh(x @ matrix)
    return x


@jax.jit
def train_step(params, state, x):
    loss, slopes = jax.value_and_grad(lambda net: predict(net, x).var())(params)
    updates, state = optimizer.update(slopes, state, params)
    return optax.apply_updates(params, updates), state, loss


params = []
for key in jax.random.split(jax.random.key(0), 4):
    params.append(jax.random.normal(key, (width, width)) / width**0.5)
optimizer = optax.adam(1e-3)
state = optimizer.init(params)
batches = np.random.default_rng(0).normal(size=(16, 1024, width)).astype("float32")
outputs = []
for x in batches:
    allocate(x.nbytes)
    params, state, loss = train_step(params, state, x)
    outputs.append(np.array(predict(params, x)))
print(float(loss))
