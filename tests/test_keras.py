"""Training and stopping against values that Keras computed."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn

import fitjax as fj

REFERENCE = Path(__file__).parent / "reference"
TRAJECTORIES = json.loads((REFERENCE / "keras-trajectories.json").read_text())
SEQUENCES = json.loads((REFERENCE / "keras-early-stopping.json").read_text())["cases"]
CASES = {case["id"]: case for case in TRAJECTORIES["cases"]}
BATCH_NORM = "momentum-multiclass-batch-norm"


def keras_adam(epsilon):
    """Adam with epsilon added before the bias correction, where Keras has it."""

    def factory(rate):
        def update(grads, state, params):
            eps = epsilon / jnp.sqrt(1 - 0.999 ** (state[0].count + 1))
            return optax.adam(rate, eps=eps).update(grads, state)

        return optax.GradientTransformation(optax.adam(rate).init, update)

    return factory


class Stack(nn.Module):
    layers: tuple

    @nn.compact
    def __call__(self, x):
        for units, activation in self.layers:
            x = {"relu": nn.relu, "tanh": nn.tanh}.get(activation, lambda x: x)(nn.Dense(units)(x))
        return x


def arrays(case):
    data = TRAJECTORIES["data"]
    return [
        (np.float32(data[f"x_{part}"]), np.array(data[f"y_{part}"][case["task"]]).ravel())
        for part in ("train", "val")
    ]


def dense_weights(layers):
    dense = [layer for layer in layers if "kernel" in layer]
    return {f"Dense_{i}": {k: np.float32(v) for k, v in w.items()} for i, w in enumerate(dense)}


def train(case, **changes):
    dense = [layer for layer in case["layers"] if layer["type"] == "dense"]
    keras = case["optimizer"]
    settings = {
        name: {f"Dense_{i}/kernel": layer[name] for i, layer in enumerate(dense) if layer[name]}
        for name in ("l1", "l2", "max_norm")
    }
    if keras["name"] == "sgd":
        settings |= {
            "optimizer": "sgd",
            "momentum": keras["momentum"],
            "nesterov": keras["nesterov"],
        }
    elif keras["name"] == "rmsprop":
        settings["optimizer"] = lambda rate: optax.rmsprop(rate, keras["rho"], keras["epsilon"])
    else:
        settings["optimizer"] = keras_adam(keras["epsilon"])
        settings["weight_decay"] = {"*": keras.get("weight_decay", 0)}  # Keras decays biases too

    activations = {layer["activation"] for layer in dense[:-1]}
    if case["id"] == BATCH_NORM:
        model = fj.MLP(hidden=(5,), batch_norm=True)
    elif len(activations) == 1:
        model = fj.MLP([layer["units"] for layer in dense[:-1]], activations.pop())
    else:
        model = Stack(tuple((layer["units"], layer["activation"]) for layer in dense))
    (x, y), validation = arrays(case)
    return fj.fit(
        model,
        x,
        y,
        validation=validation,
        params=dense_weights(case["initial_weights"]) | changes.pop("params", {}),
        learning_rate=keras["learning_rate"],
        class_weight=case["class_weight"],
        label_smoothing=case["label_smoothing"],
        epochs=5,
        batch_size=10,
        shuffle=False,
        standardize=False,
        patience=None,
        **settings | changes,
    )


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("name", [name for name in CASES if name != BATCH_NORM])
def test_training_follows_keras(name):
    run, expected = train(CASES[name]), CASES[name]["expected"]
    assert_close(run.history.objective, expected["history_loss"])
    assert_close(run.history.train_loss, expected["train_loss_plain"])
    assert_close(run.history.val_loss, expected["val_loss_plain"])
    assert_close(run.history.penalty, expected["penalty"])
    jax.tree.map(assert_close, run.params, dense_weights(expected["final_weights"]))
    scores = run.results["validation"]
    for metric, value in expected["final_val_sklearn"].items():
        ours = {"mse": "loss", "log_loss": "loss", "f1_macro": "f1"}.get(metric, metric)
        assert_close(scores[ours], value)


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [("adam-binary-l2", "adam"), ("adamw-regression", "adamw"), ("rmsprop-regression", "rmsprop")],
)
def test_named_optimizers_differ_from_keras_only_by_epsilon(name, optimizer):
    run, expected = train(CASES[name], optimizer=optimizer), CASES[name]["expected"]
    assert_close(run.history.val_loss, expected["val_loss_plain"], 1e-3)
    ours, theirs = run.params["Dense_0"]["kernel"], expected["final_weights"][0]["kernel"]
    assert_close(ours, theirs, 1e-3)


def replay_batch_norm(case, fill):
    """The case written out by hand. `fill` tops the last batch up with rows that have no weight."""
    (x, y), (x_val, y_val) = arrays(case)
    first, norm, _, last = jax.tree.map(
        np.float32,
        case["initial_weights"],
        is_leaf=lambda v: isinstance(v, list) and not isinstance(v[0], dict),
    )
    params, moving = (
        (first, norm["gamma"], norm["beta"], last),
        (norm["moving_mean"], norm["moving_variance"]),
    )

    def loss(params, rows, labels, statistics=None):
        first, gamma, beta, last = params
        h = rows @ first["kernel"] + first["bias"]
        mean, variance = statistics or (h.mean(0), h.var(0))
        h = jax.nn.relu((h - mean) / jnp.sqrt(variance + 1e-3) * gamma + beta)
        logits = (h @ last["kernel"] + last["bias"])[: len(labels)]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return losses.mean(), (mean, variance)

    sgd = optax.sgd(0.05, 0.9)
    state, losses, gradient = sgd.init(params), [], jax.jit(jax.grad(loss, has_aux=True))
    for _ in range(5):
        for start in (0, 10, 20):
            rows = x[np.arange(start, start + 10) % 23] if fill else x[start : start + 10]
            grads, batch = gradient(params, rows, y[start : start + 10])
            updates, state = sgd.update(grads, state)
            params = optax.apply_updates(params, updates)
            moving = jax.tree.map(lambda old, new: 0.99 * old + 0.01 * new, moving, batch)
        losses.append(loss(params, x_val, y_val, moving)[0])
    return losses


def test_batch_norm_differs_from_keras_only_by_filling_the_last_batch():
    case = CASES[BATCH_NORM]
    with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
        as_keras, filled = replay_batch_norm(case, False), replay_batch_norm(case, True)
    assert_close(as_keras, case["expected"]["val_loss_plain"])
    norm = {name: np.float32(values) for name, values in case["initial_weights"][1].items()}
    given = {
        "BatchNorm_0": {"scale": norm["gamma"], "bias": norm["beta"]},
        "batch_stats": {
            "BatchNorm_0": {"mean": norm["moving_mean"], "var": norm["moving_variance"]}
        },
    }
    assert_close(train(case, params=given).history.val_loss, filled)


# Where fitjax departs from Keras on purpose: (last epoch run if stopped, best epoch), from 0.
DEPARTURES = {
    "min-delta-exact": (2, 1),
    "min-delta-creep": (4, 4),
    "max-min-delta": (3, 2),
    "nan-first": (None, 5),
    "nan-always": (1, -1),
    "baseline-never-beaten-improving": (2, 2),
}


@pytest.mark.parametrize("case", SEQUENCES, ids=lambda case: case["id"])
def test_stopping_follows_keras(case, binary):
    settings = dict(case["config"])
    settings["watch_from"] = settings.pop("start_from_epoch") + 1
    if case["id"] == "min-delta-negative":
        with pytest.raises(fj.InputError, match="min_delta"):
            fj.regularize.EarlyStopping(**settings)
        return
    if case["id"] == "start-after-last-epoch":
        with pytest.raises(fj.InputError, match="watch_from"):
            fj.fit(fj.MLP(), *binary, epochs=3, watch_from=settings["watch_from"])
        return

    stopper = fj.regularize.EarlyStopping(**settings)
    state = stopper.init()
    for value in case["values"]:
        state, _ = stopper.update(state, float(value))
    ours = (int(state.epoch) - 1 if state.stopped else None, int(state.best_epoch) - 1)
    keras = (case["expected"]["stop_epoch"], case["expected"]["weights_from_epoch"])
    assert ours == DEPARTURES.get(case["id"], keras)
    assert case["status"] != "ok" or case["id"] not in DEPARTURES
