"""The end of an epoch for one member: measure, keep the best weights, decide whether to stop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fitjax import keys, metrics
from fitjax.data.layout import Encoded
from fitjax.data.scaler import Scaler
from fitjax.engine.batches import row_weights
from fitjax.engine.state import Member, Shared, State, Status
from fitjax.engine.step import Spec
from fitjax.keys import Purpose
from fitjax.models.model import Weights
from fitjax.models.network import Network

PART = "val_loss/"  # and its number
LAG = 0.02  # of a row's loss
SETTLING_STEPS = 1_000  # after which batch statistics, at a momentum of 0.99, have lost their start


def history_columns(spec: Spec) -> list[str]:
    """What `end_epoch` records, in order."""
    columns = [f"{part}_{metric.name}" for metric in spec.metrics for part in ("train", "val")]
    parts = [f"{PART}{part}" for part in range(spec.parts)]
    return [*columns[:2], "penalty", "objective", *columns[2:], "learning_rate", *parts]


def predict(network: Network, weights: Weights, scaler: Scaler, rows: Encoded) -> jax.Array:
    """Logits, or predictions in the user's units, in inference mode."""
    key = keys.derive(0, 0, Purpose.EVALUATE)
    return scaler.outputs(network.model.apply(weights, scaler.inputs(rows), key, None)[0])


def measured_weights(spec: Spec, state: State, member: Member) -> Weights:
    key = member.key(Purpose.EVALUATE, state.epoch)
    params = spec.method.evaluation_params(state.weights.params, state.optimizer, member.hyper, key)
    return state.weights._replace(params=params)


def forward(
    spec: Spec,
    weights: Weights,
    member: Member,
    shared: Shared,
    rows: jax.Array,
    fed: jax.Array | None,
) -> jax.Array:
    return predict(spec.network, weights, member.share.scaler, shared.take(rows, fed))


def end_epoch(
    spec: Spec, block: int, state: State, member: Member, shared: Shared, outputs: jax.Array | None
) -> tuple[State, jax.Array]:
    """The state for the next epoch, and this epoch's row of the history.

    It computes the `outputs`, on the sample and then the validation rows, unless it is given them.
    """
    hyper, share, weights = member.hyper, member.share, measured_weights(spec, state, member)

    steps_per_epoch = -(-share.counts.train // spec.batches.size)
    last_step = (state.epoch + 1) * steps_per_epoch - 1
    record = {
        "penalty": spec.optimizer.penalty(hyper, weights.params),
        "objective": state.objective / share.counts.train,
        "learning_rate": spec.rate(state, hyper, last_step, steps_per_epoch),
    }
    # Both sets are measured as one, under two masks, which halves what there is to compile.
    rows = jnp.concatenate([shared.rows.sample, shared.rows.validation], axis=1)[share.place]
    if outputs is None:
        outputs = _outputs(spec, block, weights, member, shared, rows)
    targets = shared.targets[rows]
    positions = np.arange(len(rows)) - np.array([[0], [shared.rows.sample.shape[1]]])
    counts = jnp.stack([share.counts.sample, share.counts.validation])[:, None]
    masks = ((positions >= 0) & (positions < counts)).astype(jnp.float32)
    for metric in spec.metrics:
        both = jax.vmap(metric.function, (None, None, 0))(outputs, targets, masks)
        record[f"train_{metric.name}"], record[f"val_{metric.name}"] = both
    if spec.parts:  # any two epochs can then be compared in pairs, with no loss kept for each row
        in_part = positions[1][None] % spec.parts == np.arange(spec.parts)[:, None]
        losses = spec.task.losses(outputs, targets)
        by_part = jax.vmap(metrics.mean, (None, 0))(losses, masks[1:] * in_part)
        record |= {f"{PART}{part}": by_part[part] for part in range(spec.parts)}

    diverged = ~jnp.isfinite(record["train_loss"] + record["objective"])
    watched = jnp.where(diverged, jnp.nan, record[spec.monitor])
    stopper, is_best = spec.stopper(hyper).update(state.stopper, watched)
    stops_early = jnp.isfinite(hyper.get("patience", jnp.inf))
    prechelt, plateau = state.prechelt, state.plateau
    if prechelt is not None:
        rule = spec.prechelt(hyper)
        prechelt, stop = rule.update(prechelt, record["train_loss"], record["val_loss"])
        is_watched = stopper.epoch >= hyper["watch_from"]
        prechelt = optax.tree.where(is_watched, prechelt, state.prechelt)
        stopper = stopper._replace(stopped=stopper.stopped | (stop & is_watched))
        stops_early |= jnp.isfinite(jnp.array([rule.gl, rule.pq, rule.up])).any()
    if plateau is not None:
        plateau = spec.plateau(hyper).update(plateau, watched)
    if spec.network.has_state:
        # While the running statistics do worse than each batch's own, the curves say nothing.
        weights_of_rows = masks[0] * row_weights(hyper, shared, rows)
        losses = spec.task.losses(outputs, targets, hyper.get("label_smoothing", 0.0))
        measured = jnp.sum(losses * weights_of_rows) / share.scaler.target_deviation**2
        seen = (record["objective"] - record["penalty"]) * share.counts.sample
        lags = (last_step < SETTLING_STEPS) & (measured - seen > LAG * weights_of_rows.sum())
        held = stopper._replace(wait=jnp.int32(0), stopped=state.stopper.stopped)
        stopper, prechelt, plateau = optax.tree.where(
            lags, (held, state.prechelt, state.plateau), (stopper, prechelt, plateau)
        )
    is_last = stopper.stopped | (state.epoch + 1 == hyper["epochs"])
    diverged |= stops_early & is_last & (stopper.best_epoch == 0)  # never a finite value to watch
    status = jnp.where(diverged, Status.DIVERGED.value, stopper.stopped * Status.STOPPED.value)

    live = state.is_training(hyper)
    keep = live & (is_best | ~stops_early | (stopper.best_epoch == 0))
    ended = state._replace(
        epoch=state.epoch + live,
        objective=jnp.zeros_like(state.objective),
        best=optax.tree.where(keep, weights, state.best),
        best_epoch=jnp.where(keep, state.epoch + 1, state.best_epoch),
        stopper=optax.tree.where(live, stopper, state.stopper),
        prechelt=optax.tree.where(live, prechelt, state.prechelt),
        plateau=optax.tree.where(live, plateau, state.plateau),
        status=jnp.where(live, status.astype(state.status.dtype), state.status),
    )
    return ended, jnp.stack([jnp.float32(record[column]) for column in history_columns(spec)])


def score(spec: Spec, block: int, state: State, member: Member, shared: Shared) -> jax.Array:
    """The outputs of the kept weights on the member's scored rows."""
    rows = shared.rows.scored[member.share.place]
    return _outputs(spec, block, state.best, member, shared, rows)


def _outputs(
    spec: Spec, block: int, weights: Weights, member: Member, shared: Shared, rows: jax.Array
) -> jax.Array:
    """Predict in even blocks of at most `block` rows, which bounds the memory."""
    blocks = -(-len(rows) // block)
    padded = jnp.pad(rows, (0, -len(rows) % blocks)).reshape(blocks, -1)

    def one_block(_: None, these: jax.Array) -> tuple[None, jax.Array]:
        return None, forward(spec, weights, member, shared, these, None)

    _, outputs = jax.lax.scan(one_block, None, padded, unroll=blocks == 1)
    return outputs.reshape(-1, *outputs.shape[2:])[: len(rows)]
