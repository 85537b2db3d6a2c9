"""The end of an epoch for one member: measure, keep the best weights, decide whether to stop."""

import jax
import jax.numpy as jnp
import optax

from fitjax import keys
from fitjax.data.layout import Encoded, Scaler
from fitjax.engine.state import Member, Shared, State, Status
from fitjax.engine.step import Spec, member_key
from fitjax.keys import Purpose
from fitjax.models.model import Weights
from fitjax.models.network import Network


def history_columns(spec: Spec) -> list[str]:
    """What `end_epoch` records, in order."""
    columns = [f"{part}_{metric.name}" for metric in spec.metrics for part in ("train", "val")]
    return [*columns[:2], "penalty", "objective", *columns[2:], "learning_rate"]


def predict(network: Network, weights: Weights, scaler: Scaler, rows: Encoded) -> jax.Array:
    """Logits, or predictions in the user's units, in inference mode."""
    key = keys.derive(0, 0, Purpose.EVALUATE)
    return scaler.outputs(network.model.apply(weights, scaler.inputs(rows), key, None)[0])


def end_epoch(
    spec: Spec, block: int, state: State, member: Member, shared: Shared
) -> tuple[State, jax.Array]:
    """The state for the next epoch, and this epoch's row of the history."""
    hyper = member.hyper
    splits = jax.tree.map(lambda stacked: stacked[member.split], shared.splits)
    key = member_key(member, shared, Purpose.EVALUATE, state.epoch)
    params = spec.method.evaluation_params(state.weights.params, state.optimizer, hyper, key)
    weights = state.weights._replace(params=params)

    steps_per_epoch = -(-splits.train.count // spec.batch_size)
    last_step = (state.epoch + 1) * steps_per_epoch - 1
    record = {
        "penalty": spec.optimizer.penalty(hyper, params),
        "objective": state.objective / splits.train.count,
        "learning_rate": spec.optimizer.rate(hyper, last_step, steps_per_epoch),
    }
    # One forward pass serves both sets, which halves what there is to compile.
    measured = jnp.concatenate([splits.sample.indices, splits.validation.indices])
    outputs = _outputs(spec, block, weights, splits.scaler, shared, measured)
    both = jnp.split(outputs, [len(splits.sample.indices)])
    for part, rows, these in zip(
        ("train", "val"), (splits.sample, splits.validation), both, strict=True
    ):
        mask = (jnp.arange(len(rows.indices)) < rows.count).astype(jnp.float32)
        targets = shared.targets[rows.indices]
        for metric in spec.metrics:
            record[f"{part}_{metric.name}"] = metric.function(these, targets, mask)

    diverged = ~jnp.isfinite(record["train_loss"] + record["objective"])
    watched = jnp.where(diverged, jnp.nan, record[spec.monitor])
    stopper, is_best = spec.stopper(hyper).update(state.stopper, watched)
    stops_early = jnp.isfinite(hyper.get("patience", jnp.inf))
    keep = is_best | ~stops_early | (stopper.best_epoch == 0)
    is_last = stopper.stopped | (state.epoch + 1 == hyper["epochs"])
    diverged |= stops_early & is_last & (stopper.best_epoch == 0)  # never a finite value to watch
    status = jnp.where(diverged, Status.DIVERGED.value, stopper.stopped * Status.STOPPED.value)
    ended = state._replace(
        epoch=state.epoch + 1,
        objective=jnp.zeros_like(state.objective),
        best=optax.tree.where(keep, weights, state.best),
        best_epoch=jnp.where(keep, state.epoch + 1, state.best_epoch),
        stopper=stopper,
        status=status.astype(state.status.dtype),
    )
    row = jnp.stack([jnp.float32(record[column]) for column in history_columns(spec)])
    return optax.tree.where(state.is_training(hyper), ended, state), row


def score(spec: Spec, block: int, state: State, member: Member, shared: Shared) -> jax.Array:
    """The outputs of the kept weights on the member's scored rows."""
    splits = jax.tree.map(lambda stacked: stacked[member.split], shared.splits)
    return _outputs(spec, block, state.best, splits.scaler, shared, splits.scored.indices)


def _outputs(
    spec: Spec, block: int, weights: Weights, scaler: Scaler, shared: Shared, rows: jax.Array
) -> jax.Array:
    """Predict in even blocks of at most `block` rows, which bounds the memory."""
    blocks = -(-len(rows) // block)
    padded = jnp.pad(rows, (0, -len(rows) % blocks)).reshape(blocks, -1)

    def forward(_: None, these: jax.Array) -> tuple[None, jax.Array]:
        return None, predict(spec.network, weights, scaler, shared.inputs.take(these))

    _, outputs = jax.lax.scan(forward, None, padded, unroll=blocks == 1)
    return outputs.reshape(-1, *outputs.shape[2:])[: len(rows)]
