"""Training for one member: its first state, one step, and a run of steps."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fitjax import regularize
from fitjax.engine.method import Moment
from fitjax.engine.spec import Spec
from fitjax.engine.state import Average, Batch, Member, Shared, State, Status
from fitjax.keys import Purpose
from fitjax.models.model import Weights
from fitjax.models.network import activations_in
from fitjax.paths import PyTree, map_selected
from fitjax.sparse import as_array

_guards = itertools.count()


class Learner(NamedTuple):
    """The part of a state that a step moves."""

    weights: Weights
    optimizer: optax.OptState
    average: Average | None


def start(spec: Spec, member: Member, given: Weights) -> State:
    """The state before the first step. `given` holds any starting weights, by path."""
    example = jnp.zeros(
        (spec.batches.size // spec.batches.pieces, *spec.network.inputs), spec.network.dtype
    )
    hyper, key = member.hyper, member.key(Purpose.INIT)
    drawn = spec.network.model.init(key, example)
    weights = Weights(*map(lambda new, old: map_selected(lambda a, _: a, new, old), given, drawn))
    now, average = Moment(hyper, key, jnp.int32(1), hyper["learning_rate"]), None
    if spec.method.at("average", now):
        average = Average(weights, spec.method.transform("average", now).init(weights.params))
    rule = spec.rule(now)
    return State(
        weights=weights,
        optimizer=spec.optimizer.chain(spec.method, now).init(weights.params),
        epoch=jnp.int32(0),
        objective=jnp.float32(0),
        best=weights,
        best_epoch=jnp.int32(0),
        stopper=spec.stopper(hyper).init(),
        rule=None if rule is None else jax.tree.map(jnp.asarray, rule.init()),
        plateau=spec.plateau(hyper).init() if "plateau" in hyper else None,
        status=jnp.int8(Status.RUNNING),
        average=average,
    )


def objective(
    spec: Spec, params: PyTree, state: PyTree, batch: Batch, now: Moment
) -> tuple[jax.Array, PyTree]:
    """The weighted mean loss of a batch in training mode, and the model's new state."""
    inputs, hyper, key = batch.inputs, now.hyper, now.key
    if hyper.keys() & {"input_noise", "input_dropout"}:
        inputs = as_array(inputs)
    if "input_noise" in hyper:
        inputs = regularize.gaussian_noise(jax.random.fold_in(key, 1), inputs, hyper["input_noise"])
    if "input_dropout" in hyper:
        inputs = regularize.dropout(jax.random.fold_in(key, 2), inputs, hyper["input_dropout"])
    frozen = dict.fromkeys(spec.method.frozen)
    params = map_selected(lambda _, weights: jax.lax.stop_gradient(weights), frozen, params)
    outputs, state, sown = spec.network.model.apply(
        Weights(params, state), inputs, key, spec.method.mode(now)
    )
    each_target = jnp.unstack(batch.targets, axis=1)
    losses = jnp.stack([spec.losses(outputs, targets, now) for targets in each_target], axis=1)
    chex.assert_equal_shape([losses, batch.weights])
    total = jnp.sum(losses * batch.weights)
    for penalty in spec.method.at("activity_penalty", now):
        total += jnp.sum(penalty(activations_in(sown)) * batch.shares)
    return total, state


def step(
    spec: Spec, learner: Learner, batch_of: Callable[[Any, jax.Array], Batch], now: Moment
) -> tuple[Learner, jax.Array]:
    """One update, given each piece of its batch. Also returns the objective, penalty included."""
    (params, state), optimizer, average = learner
    over_batch = _over_pieces(spec, batch_of, now)

    def descend(params: PyTree) -> tuple[PyTree, tuple[jax.Array, PyTree]]:
        def on_piece(*arguments: Any) -> Any:
            (value, moved), grads = jax.value_and_grad(objective, 1, True)(spec, params, *arguments)
            return moved, (value, grads)

        return over_batch(on_piece, state, (jnp.float32(0), optax.tree.zeros_like(params)))

    moved_state, (value, grads) = descend(params)
    for change in spec.method.at("gradient", now):
        grads = change(grads, params, lambda elsewhere: descend(elsewhere)[1][1])
    updates, optimizer = spec.optimizer.chain(spec.method, now).update(grads, optimizer, params)
    moved = optax.apply_updates(params, updates)

    if average is not None:
        (mean, statistics), memory = average
        if spec.network.has_state:  # those of the moving weights would not suit their average
            statistics, _ = over_batch(
                lambda *a: (objective(spec, mean, *a)[1], ()), statistics, ()
            )
        mean, memory = spec.method.transform("average", now).update(moved, memory, moved)
        mean = map_selected(lambda _, __, own: own, dict.fromkeys(spec.method.frozen), mean, moved)
        average = Average(Weights(optax.tree.cast_like(mean, moved), statistics), memory)
    penalty = spec.optimizer.penalty(spec.method, now, params)
    return Learner(Weights(moved, moved_state), optimizer, average), value + penalty


def _over_pieces(spec: Spec, batch_of: Any, now: Moment) -> Callable[..., Any]:
    """A fold of `(state, batch, moment) -> (state, found)` over a batch, summing the found."""
    if spec.batches.pieces == 1:
        batch = batch_of(0, now.key)
        return lambda function, state, nothing: function(state, batch, now)

    def add(function: Any, carry: Any, piece: jax.Array) -> Any:
        key = jax.random.fold_in(now.key, 1000 + piece)
        state, found = function(carry[0], batch_of(piece, key), now._replace(key=key))
        return state, optax.tree.add(carry[1], found)

    pieces = np.arange(spec.batches.pieces, dtype=np.int32)
    return lambda function, *carry: _fold(
        functools.partial(add, function), carry, pieces, spec.network.shuns_loops
    )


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
        (learner, total), (number, real, *by_row) = carry, this
        shares = (jnp.arange(batches.size) < real) / jnp.maximum(real, 1).astype(jnp.float32)
        rate = spec.rate(state, hyper, state.epoch * steps_per_epoch + number, steps_per_epoch)
        now = Moment(hyper, jax.random.fold_in(epoch_key, number), state.epoch + 1, rate)

        def batch_of(piece: Any, key: jax.Array) -> Batch:
            def cut(whole: jax.Array) -> jax.Array:
                return whole.reshape(batches.pieces, -1, *whole.shape[1:])[piece]

            rows, fed, own_shares = place(jax.tree.map(cut, (*by_row, shares)))
            own = spec.method.at("augment", now)
            return batches.make(member, shared, rows, shared.take(rows, fed), own_shares, key, own)

        learner, value = step(spec, learner, batch_of, now)
        # A zero loss would still move Adam, so the whole state is held.
        return optax.tree.where(real > 0, (learner, total + value * real), carry)

    learner, total = _fold(
        _traced_once(take_step),
        (Learner(state.weights, state.optimizer, state.average), state.objective),
        (numbers, all_real, batches.rows(steps, state, member, shared, first), fed),
        written_out=steps == 1,
    )
    advanced = state._replace(**learner._asdict(), objective=total)
    chex.assert_trees_all_equal_shapes_and_dtypes(advanced, state)
    return advanced


def _traced_once(function: Any) -> Any:
    """Fail if it is traced twice, as `scan` silently does when a carried type changes."""
    function.__name__ = f"step_{next(_guards)}"  # chex counts by name, and each program has its own
    return chex.assert_max_traces(function, n=1)


def _fold(function: Callable[[Any, Any], Any], carry: Any, items: PyTree, written_out: bool) -> Any:
    """A `scan`, or its turns one after another. Even fully unrolled, XLA takes it for a loop."""
    if not written_out:
        return jax.lax.scan(lambda carry, item: (function(carry, item), None), carry, items)[0]
    for place in range(len(jax.tree.leaves(items)[0])):
        carry = function(carry, jax.tree.map(operator.itemgetter(place), items))
    return carry
