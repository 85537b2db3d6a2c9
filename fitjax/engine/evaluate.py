"""The end of an epoch for one member: measure, keep the best weights, decide whether to stop."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fitjax import metrics
from fitjax.engine.batches import row_weights
from fitjax.engine.method import Moment
from fitjax.engine.spec import Spec
from fitjax.engine.state import Member, Shared, State, Status
from fitjax.keys import Purpose
from fitjax.models.model import Weights

PART = "val_loss/"  # and its number
SO_FAR = ("epoch", "best", "best_epoch")  # what a stopping rule is told besides the history's row
LAG = 0.02  # of a row's loss
SETTLING_STEPS = 1_000  # after which batch statistics, at a momentum of 0.99, have lost their start


def history_columns(spec: Spec) -> list[str]:
    """What `end_epoch` records, in order."""
    columns = [f"{part}_{metric.name}" for metric in spec.metrics for part in ("train", "val")]
    parts = [f"{PART}{part}" for part in range(spec.parts)]
    return [*columns[:2], "penalty", "objective", *columns[2:], "learning_rate", *parts]


def forward(
    spec: Spec,
    weights: Weights,
    member: Member,
    shared: Shared,
    rows: jax.Array,
    fed: jax.Array | None,
) -> jax.Array:
    scaler = member.share.scaler
    return spec.predictor.outputs(
        weights, scaler, scaler.inputs(shared.take(rows, fed)), member.hyper
    )


def end_epoch(
    spec: Spec, block: int, state: State, member: Member, shared: Shared, outputs: jax.Array | None
) -> tuple[State, jax.Array]:
    """The state for the next epoch, and this epoch's row of the history.

    It computes the `outputs`, on the sample and then the validation rows, unless it is given them.
    """
    hyper, share, weights = member.hyper, member.share, state.measured

    steps_per_epoch = -(-share.counts.train // spec.batches.size)
    last_step = (state.epoch + 1) * steps_per_epoch - 1
    rate = spec.rate(state, hyper, last_step, steps_per_epoch)
    now = Moment(hyper, member.key(Purpose.EVALUATE, state.epoch), state.epoch + 1, rate)
    record = {
        "penalty": spec.optimizer.penalty(spec.method, now, weights.params),
        "objective": state.objective / share.counts.train,
        "learning_rate": rate,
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
        both = jax.vmap(functools.partial(spec.task.measure, metric, outputs, targets))(masks)
        record[f"train_{metric.name}"], record[f"val_{metric.name}"] = both
    if spec.parts:  # any two epochs can then be compared in pairs, with no loss kept for each row
        in_part = positions[1][None] % spec.parts == np.arange(spec.parts)[:, None]
        losses = spec.task.losses(outputs, targets)
        by_part = jax.vmap(metrics.mean, (None, 0))(losses, masks[1:] * in_part)
        record |= {f"{PART}{part}": by_part[part] for part in range(spec.parts)}

    diverged = ~jnp.isfinite(record["train_loss"] + record["objective"])
    watched = jnp.where(diverged, jnp.nan, record[spec.monitor])
    stopper, is_best = spec.stopper(hyper).update(state.stopper, watched)
    stops_early, rule, plateau = jnp.bool_(hyper.get("keeps_best", 0)), state.rule, state.plateau
    if rule is not None:
        so_far = dict(zip(SO_FAR, (stopper.epoch, stopper.best, stopper.best_epoch), strict=True))
        rule, stop = spec.rule(now).update(rule, record | so_far)
        is_watched = stops_early & (stopper.epoch >= hyper.get("watch_from", 1))
        rule = optax.tree.where(is_watched, optax.tree.cast_like(rule, state.rule), state.rule)
        stopper = stopper._replace(stopped=stopper.stopped | (stop & is_watched))
    if plateau is not None:
        plateau = spec.plateau(hyper).update(plateau, watched)
    if spec.network.has_state:
        # While the running statistics do worse than each batch's own, the curves say nothing.
        weights_of_rows = masks[0] * row_weights(hyper, shared, rows)
        if not spec.task.has_logits:
            outputs, targets = map(share.scaler.standardized, (outputs, targets))
        measured = jnp.sum(spec.losses(outputs, targets, now) * weights_of_rows)
        seen = (record["objective"] - record["penalty"]) * share.counts.sample
        lags = (last_step < SETTLING_STEPS) & (measured - seen > LAG * weights_of_rows.sum())
        held = stopper._replace(wait=jnp.int32(0), stopped=state.stopper.stopped)
        stopper, rule, plateau = optax.tree.where(
            lags, (held, state.rule, state.plateau), (stopper, rule, plateau)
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
        rule=optax.tree.where(live, rule, state.rule),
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
