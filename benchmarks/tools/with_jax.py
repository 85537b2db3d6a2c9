"""A bare loop that measures what fitjax does after each epoch, and has none of its other duties."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tools.rows import folds_of

TRAINS_TOGETHER = True


def fits(job, file, tool, is_steady):
    folds = list(folds_of(job, file))
    data = [
        jnp.stack([part[: min(map(len, parts))] for part in parts])
        for parts in zip(*folds, strict=True)
    ]
    sizes = [data[0].shape[-1], *job.model, int(data[1].max()) + 1]
    steps, adam = data[0].shape[1] // job.batch_size, optax.adam(1e-3)

    def forward(params, x, key=None):
        x, params = optax.tree.cast((x, params), job.precision)
        for i, (kernel, bias) in enumerate(params[:-1]):
            x = jax.nn.relu(x @ kernel + bias)
            if key is not None and job.dropout:
                x *= jax.random.bernoulli(jax.random.fold_in(key, i), 1 - job.dropout, x.shape)
                x /= 1 - job.dropout
        return (x @ params[-1][0] + params[-1][1]).astype(jnp.float32)

    def measured(params, x, y, key=None):
        logits = forward(params, x, key)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()
        return loss, (logits.argmax(-1) == y).mean()

    def start(key):
        draw = jax.nn.initializers.glorot_uniform()
        params = [
            (draw(jax.random.fold_in(key, i), s), jnp.zeros(s[1]))
            for i, s in enumerate(itertools.pairwise(sizes))
        ]
        return params, adam.init(params), key

    def epoch(state, l2, x, y, held_x, held_y):
        def step(state, rows):
            params, moments, key = state
            key, own = jax.random.split(key)
            grads = jax.grad(lambda p: measured(p, x[rows], y[rows], own)[0])(params)
            if any(job.strengths):
                grads = [(g + 2 * l2 * w, b) for (g, b), (w, _) in zip(grads, params, strict=True)]
            updates, moments = adam.update(grads, moments)
            return (optax.apply_updates(params, updates), moments, key), None

        order = jax.random.permutation(state[2], len(x))[: steps * job.batch_size]
        state, _ = jax.lax.scan(step, state, order.reshape(steps, -1))
        return state, (measured(state[0], x[:4096], y[:4096]), measured(state[0], held_x, held_y))

    strengths = jnp.array(job.strengths, jnp.float32)
    keys = jax.random.split(jax.random.key(0), (len(strengths), len(folds)))
    if keys.size == 1:
        first, every = jax.jit(lambda keys: start(keys[0, 0])), jax.jit(epoch, donate_argnums=0)
        strengths, data = strengths[0], [part[0] for part in data]
    else:
        first = jax.jit(jax.vmap(jax.vmap(start)))
        over_folds = jax.vmap(epoch, (0, None, 0, 0, 0, 0))
        every = jax.jit(jax.vmap(over_folds, (0, 0, *[None] * 4)), donate_argnums=0)

    def train(epochs):
        state = first(keys)
        for _ in range(epochs):
            state, (_, (_, accuracy)) = every(state, strengths, *data)
        return float(np.atleast_2d(accuracy).mean(axis=1).max())

    return steps * keys.size, train
