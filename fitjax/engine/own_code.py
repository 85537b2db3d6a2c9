"""Tracing a user's functions by themselves, which checks them and tells them apart.

Two lambdas have one name, and a function's globals may change, so only what it computes will do.
"""

import dataclasses
import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fitjax import keys
from fitjax.engine.evaluate import SO_FAR, history_columns
from fitjax.engine.method import Method, Moment
from fitjax.engine.spec import Spec
from fitjax.extension import POINTS, explained
from fitjax.fingerprint import fingerprint
from fitjax.models.model import Weights
from fitjax.models.network import TRIAL_ROWS, activations_in

DIFFERENTIATED = ("loss", "penalty", "activity_penalty", "layer_noise")
RETURNS = {
    "loss": "a number for each row",
    "penalty": "one number",
    "activity_penalty": "a number for each row, or one for the batch",
    "layer_noise": "an array like x",
    "gradient": "gradients like those",
    "augment": "an example of the same shape",
    "stop_rule": "whether to stop",
} | dict.fromkeys(("gradient_transform", "update_transform", "average"), "an optax transformation")


def own_code(spec: Spec) -> str:
    """A digest of all of a member's own functions, but for the model."""
    task, network, optimizer = spec.task, spec.network, spec.optimizer
    own_metrics = [m for m in spec.metrics if task.loss or m not in task.metrics]
    prints = [fingerprint(task.trace(metric), metric.name, metric.mode) for metric in own_metrics]
    if callable(optimizer.kind) or callable(optimizer.schedule):
        prints.append(fingerprint(optimizer.trace(network.shapes.params)))

    extra = dict.fromkeys(spec.method.extra, np.float32(0))
    now = Moment({"extra": extra}, keys.abstract_key(), 1, 0.0)  # type: ignore[arg-type]
    inputs = jax.ShapeDtypeStruct((TRIAL_ROWS, *network.inputs), network.dtype)
    for point, function in spec.method.functions:
        rule = (
            f"A function for `{point}` takes ({', '.join(POINTS[point])}), and any of `extra` by "
            f"name. It returns {RETURNS[point]}, using `jax.numpy`."
        )
        trial = functools.partial(_trial, spec, Method(((point, function),)), point)
        with explained(rule):
            traced = jax.make_jaxpr(_with_gradient(trial) if point in DIFFERENTIATED else trial)
            prints.append(fingerprint(traced(network.shapes, inputs, now), point))
    if extra.keys() & network.keywords:
        with explained("The model fails on the `extra` that its call names, which are traced."):
            traced = jax.make_jaxpr(
                lambda w, x, now: network.model.apply(w, x, now.key, Method().mode(now))
            )
            prints.append(fingerprint(traced(network.shapes, inputs, now)))
    return " ".join(prints)


def _with_gradient(trial: Any) -> Any:
    """A derivative may have been written by hand, and then changes by itself."""

    def total(params: Any, state: Any, *others: Any) -> jax.Array:
        return jnp.sum(trial(Weights(params, state), *others), dtype=jnp.float32)

    return lambda weights, *others: jax.value_and_grad(total)(*weights, *others)


def _trial(
    spec: Spec, method: Method, point: str, weights: Weights, inputs: jax.Array, now: Moment
) -> Any:
    params, model = weights.params, spec.network.model
    (function,) = method.at(point, now)
    match point:
        case "loss":
            outputs, targets = spec.task.examples(TRIAL_ROWS)
            return _shaped(function(outputs + optax.tree.sum(params), targets), (TRIAL_ROWS,))
        case "penalty":
            return _shaped(function(params), ())
        case "activity_penalty":
            _, _, sown = model.apply(weights, inputs, now.key, method.mode(now))
            return _shaped(function(activations_in(sown)), (TRIAL_ROWS,), ())
        case "layer_noise":
            return model.apply(weights, inputs, now.key, method.mode(now))[0]
        case "gradient":
            return _like(function(params, params, functools.partial(jax.tree.map, jnp.sin)), params)
        case "augment":
            return _shaped(function(now.key, inputs[0]), inputs.shape[1:])
        case "stop_rule":
            rule = method.stop_rule(now)
            names = [*history_columns(dataclasses.replace(spec, parts=0)), *SO_FAR]
            record = dict(zip(names, jnp.arange(len(names)) * now.learning_rate, strict=True))
            state, stop = rule.update(rule.init(), record)
            kinds = [
                [jnp.asarray(v).dtype.kind for v in jax.tree.leaves(s)]
                for s in (state, rule.init())
            ]
            if kinds[0] != kinds[1]:
                raise TypeError("Its state changes type. Start a sum at 0.0, and a count at 0.")
            return _like(state, rule.init()), _shaped(stop, ())
    transform = method.transform(point, now)
    return _like(transform.update(params, transform.init(params), params)[0], params)


def _shaped(found: Any, *shapes: tuple[int, ...]) -> Any:
    if found is None or jnp.shape(found) not in shapes:
        what = None if found is None else f"shape {jnp.shape(found)}"
        raise TypeError(f"It returned {what} in place of shape {shapes[0]}.")
    return found


def _like(found: Any, expected: Any) -> Any:
    try:
        chex.assert_trees_all_equal_shapes(*jax.tree.map(jnp.asarray, (found, expected)))
    except AssertionError as error:
        raise TypeError(str(error).removeprefix("[Chex] ")) from error
    return found
