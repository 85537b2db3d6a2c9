"""Training for one member: its first state, one step, and a run of steps."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fitjax import regularize
from fitjax.engine.batches import Batches
from fitjax.engine.optimizer import Optimizer
from fitjax.engine.state import Batch, Hyper, Member, Shared, State, Status
from fitjax.keys import Purpose
from fitjax.metrics import Metric
from fitjax.models.model import Weights
from fitjax.models.network import Network
from fitjax.paths import PyTree, map_selected
from fitjax.sparse import as_array
from fitjax.tasks import Task


def objective(
    spec: "Spec", weights: Weights, batch: Batch, hyper: Hyper, key: jax.Array
) -> tuple[jax.Array, PyTree]:
    """The weighted mean loss of a batch in training mode, and the model's new state."""
    inputs = batch.inputs
    if hyper.keys() & {"input_noise", "input_dropout"}:
        inputs = as_array(inputs)
    if "input_noise" in hyper:
        inputs = regularize.gaussian_noise(jax.random.fold_in(key, 1), inputs, hyper["input_noise"])
    if "input_dropout" in hyper:
        inputs = regularize.dropout(jax.random.fold_in(key, 2), inputs, hyper["input_dropout"])
    rates = hyper.get("dropout", {})
    outputs, state, _ = spec.network.model.apply(weights, inputs, key, lambda at, _: rates.get(at))
    smoothing = hyper.get("label_smoothing", 0.0)
    losses = jnp.stack([spec.task.losses(outputs, each, smoothing) for each in batch.targets.T], 1)
    chex.assert_equal_shape([losses, batch.weights])
    return jnp.sum(losses * batch.weights), state


def gradient(loss: Callable[[PyTree], Any], params: PyTree, hyper: Hyper, key: jax.Array) -> Any:
    """`((loss, new state), gradients)` at `params`."""
    return jax.value_and_grad(loss, has_aux=True)(params)


def evaluation_params(
    params: PyTree, optimizer: optax.OptState, hyper: Hyper, key: jax.Array
) -> PyTree:
    """The parameters that are measured at an epoch's end, and kept."""
    return params


class Method(NamedTuple):
    """The replaceable parts of training. A new technique swaps one, and leaves `step` alone."""

    objective: Callable[..., tuple[jax.Array, PyTree]] = objective
    gradient: Callable[..., Any] = gradient
    evaluation_params: Callable[..., PyTree] = evaluation_params


@dataclasses.dataclass(frozen=True)
class Spec:
    """Everything static about a member. Members with equal specs train as one population."""

    network: Network
    task: Task
    optimizer: Optimizer
    batches: Batches
    metrics: tuple[Metric, ...]
    monitor: str
    parts: int = 0  # of the validation rows, each with a loss of its own in the history
    method: Method = Method()
    own_code: str = ""  # so that a user's function whose globals changed is compiled anew

    def stopper(self, hyper: Hyper) -> regularize.EarlyStopping:
        _, metric = self.task.find_monitor(self.monitor, self.metrics)
        names = ("patience", "min_delta", "baseline", "watch_from")
        traced = {name: hyper[name] for name in names if name in hyper}
        return regularize.EarlyStopping(**{"patience": jnp.inf, **traced}, mode=metric.mode)

    def prechelt(self, hyper: Hyper) -> regularize.Prechelt:
        return regularize.Prechelt(**hyper["stop_rule"])

    def plateau(self, hyper: Hyper) -> regularize.Plateau:
        return regularize.Plateau(**hyper["plateau"], mode=self.stopper(hyper).mode)

    def rate(self, state: State, hyper: Hyper, step: jax.Array, steps: jax.Array) -> jax.Array:
        """The learning rate at `step`, where an epoch has `steps` of them."""
        rate = self.optimizer.rate(hyper, step, steps)
        return rate if state.plateau is None else rate * state.plateau.scale


def start(spec: Spec, member: Member, given: Weights) -> State:
    """The state before the first step. `given` holds any starting weights, by path."""
    example = jnp.zeros(
        (spec.batches.size // spec.batches.pieces, *spec.network.inputs), spec.network.dtype
    )
    drawn = spec.network.model.init(member.key(Purpose.INIT), example)
    weights = Weights(*map(lambda new, old: map_selected(lambda a, _: a, new, old), given, drawn))
    return State(
        weights=weights,
        optimizer=spec.optimizer.chain(member.hyper, member.hyper["learning_rate"]).init(
            weights.params
        ),
        epoch=jnp.int32(0),
        objective=jnp.float32(0),
        best=weights,
        best_epoch=jnp.int32(0),
        stopper=spec.stopper(member.hyper).init(),
        prechelt=spec.prechelt(member.hyper).init() if "stop_rule" in member.hyper else None,
        plateau=spec.plateau(member.hyper).init() if "plateau" in member.hyper else None,
        status=jnp.int8(Status.RUNNING),
    )


def step(
    spec: Spec,
    weights: Weights,
    optimizer: optax.OptState,
    batch_of: Callable[[Any, jax.Array], Batch],
    hyper: Hyper,
    rate: jax.Array,
    key: jax.Array,
) -> tuple[Weights, optax.OptState, jax.Array]:
    """One update, given each piece of its batch. Also returns the objective, penalty included."""

    def descend(state: PyTree, piece: Any, key: jax.Array) -> tuple[PyTree, Any]:
        batch = batch_of(piece, key)

        def loss(params: PyTree) -> tuple[jax.Array, PyTree]:
            return spec.method.objective(spec, Weights(params, state), batch, hyper, key)

        (value, moved), grads = spec.method.gradient(loss, weights.params, hyper, key)
        return moved, (value, grads)

    def accumulate(carry: Any, piece: jax.Array) -> Any:
        state, found = descend(carry[0], piece, jax.random.fold_in(key, 1000 + piece))
        return state, optax.tree.add(carry[1], found)

    if spec.batches.pieces == 1:
        state, (value, grads) = descend(weights.state, 0, key)
    else:
        nothing = (jnp.float32(0), optax.tree.zeros_like(weights.params))
        pieces = np.arange(spec.batches.pieces, dtype=np.int32)
        state, (value, grads) = _fold(
            accumulate, (weights.state, nothing), pieces, spec.network.shuns_loops
        )
    updates, optimizer = spec.optimizer.chain(hyper, rate).update(grads, optimizer, weights.params)
    moved = Weights(optax.apply_updates(weights.params, updates), state)
    return moved, optimizer, value + spec.optimizer.penalty(hyper, weights.params)


def advance(
    spec: Spec,
    steps: int,
    place: Callable[[PyTree], PyTree],
    state: State,
    member: Member,
    shared: Shared,
    first: jax.Array,
    fed: jax.Array | None,
) -> State:
    """Take the steps `first` to `first + steps - 1` of the current epoch.

    A step past the end of this member's rows changes nothing, nor does any once it has stopped.
    If the rows' numbers are streamed, they are `fed`.
    """
    hyper, batches, count = member.hyper, spec.batches, member.share.counts.train
    steps_per_epoch = -(-count // batches.size)
    epoch_key = member.key(Purpose.STEP, state.epoch)
    numbers = first + jnp.arange(steps, dtype=jnp.int32)
    all_real = jnp.clip(count - numbers * batches.size, 0, batches.size) * state.is_training(hyper)

    def take_step(carry: Any, this: Any) -> Any:
        (weights, optimizer, total), (number, real, *by_row) = carry, this
        shares = (jnp.arange(batches.size) < real) / jnp.maximum(real, 1).astype(jnp.float32)

        def batch_of(piece: Any, key: jax.Array) -> Batch:
            def cut(whole: jax.Array) -> jax.Array:
                return whole.reshape(batches.pieces, -1, *whole.shape[1:])[piece]

            rows, fed, own_shares = place(jax.tree.map(cut, (*by_row, shares)))
            return batches.make(member, shared, rows, shared.take(rows, fed), own_shares, key)

        rate = spec.rate(state, hyper, state.epoch * steps_per_epoch + number, steps_per_epoch)
        key = jax.random.fold_in(epoch_key, number)
        *moved, value = step(spec, weights, optimizer, batch_of, hyper, rate, key)
        # A zero loss would still move Adam, so the whole state is held.
        return optax.tree.where(real > 0, (*moved, total + value * real), carry)

    weights, optimizer, total = _fold(
        take_step,
        (state.weights, state.optimizer, state.objective),
        (numbers, all_real, batches.rows(steps, state, member, shared, first), fed),
        written_out=steps == 1,
    )
    advanced = state._replace(weights=weights, optimizer=optimizer, objective=total)
    chex.assert_trees_all_equal_shapes_and_dtypes(advanced, state)
    return advanced


def _fold(function: Callable[[Any, Any], Any], carry: Any, items: PyTree, written_out: bool) -> Any:
    """A `scan`, or its turns one after another. Even fully unrolled, XLA takes it for a loop."""
    if not written_out:
        return jax.lax.scan(lambda carry, item: (function(carry, item), None), carry, items)[0]
    for place in range(len(jax.tree.leaves(items)[0])):
        carry = function(carry, jax.tree.map(operator.itemgetter(place), items))
    return carry
