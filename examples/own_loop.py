"""fitjax's transforms and stopper in a training loop of your own."""

import jax
import optax
from sklearn.datasets import load_diabetes

from fitjax import MLP, regularize

X, y = load_diabetes(return_X_y=True)
X, y = X / X.std(axis=0), (y - y.mean()) / y.std()
model, stopper = MLP((64,), outputs=1), regularize.EarlyStopping(patience=10)
optimizer = optax.chain(regularize.l1(1e-3), optax.adam(0.01), regularize.max_norm(1.0))


def loss(params, X, y):
    return optax.squared_error(model.apply(params, X)[:, 0], y).mean()


@jax.jit
def epoch(params, state, best, stop):
    updates, state = optimizer.update(jax.grad(loss)(params, X[:300], y[:300]), state, params)
    params = optax.apply_updates(params, updates)
    stop, is_best = stopper.update(stop, loss(params, X[300:], y[300:]))
    return params, state, optax.tree.where(is_best, params, best), stop


params = best = model.init(jax.random.key(0), X)
state, stop = optimizer.init(params), stopper.init()
while not stop.stopped:
    params, state, best, stop = epoch(params, state, best, stop)
print(f"Stopped after epoch {stop.epoch}. The best was {stop.best_epoch}: {stop.best:.3f}.")
