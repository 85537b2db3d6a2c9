"""From a member's place in its epoch to the batch that its model gets."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from fitjax import keys
from fitjax.data.layout import Encoded
from fitjax.engine.state import Batch, Hyper, Member, Shared, State
from fitjax.keys import Purpose
from fitjax.regularize import augment
from fitjax.sparse import as_array

MIXES = {"mixup": augment.mixup, "cutmix": augment.cutmix}


@dataclasses.dataclass(frozen=True)
class Batches:
    """The static choices about a member's batches.

    Attributes:
        size: The rows of one step.
        pieces: Of equal size, whose gradients are computed in turn and added.
        white: For images, the value of a full pixel.
    """

    size: int
    pieces: int = 1
    shuffle: bool = True
    white: float | None = None

    def rows(
        self, steps: int, state: State, member: Member, shared: Shared, first: Any
    ) -> jax.Array:
        """`(steps, size)`: those of this epoch's steps from `first`, resident or streamed."""
        count = member.share.counts.train
        # Wrapping around fills the last batch with real rows, which then get no weight.
        positions = (first * self.size + jnp.arange(steps * self.size, dtype=jnp.int32)) % count
        if self.shuffle:
            positions = keys.permute(member.key(Purpose.ORDER, state.epoch), positions, count)
        rows = shared.rows.train[member.share.place, positions.astype(jnp.uint32)]
        return rows.reshape(steps, self.size)

    def make(
        self,
        member: Member,
        shared: Shared,
        rows: jax.Array,
        inputs: Encoded,
        shares: jax.Array,
        key: jax.Array,
        own: Sequence[Callable[..., jax.Array]],
    ) -> Batch:
        """Scale, weigh and augment these rows. `shares` is each one's in the step's loss."""
        hyper, scaler, targets = member.hyper, member.share.scaler, shared.targets[rows]
        weights = row_weights(hyper, shared, rows)
        if jnp.issubdtype(targets.dtype, jnp.floating):
            targets = scaler.standardized(targets)

        def changed(examples: jax.Array) -> jax.Array:
            each = jax.random.split(jax.random.fold_in(key, 3), len(rows))
            one = functools.partial(self._augmented, strengths=hyper.get("augment", {}), own=own)
            return jax.vmap(one)(each, examples)

        if self.white:
            is_changed = own or hyper.get("augment", {}).keys() - MIXES.keys()
            scaled = scaler.inputs(inputs, changed if is_changed else None)
        else:
            scaled = scaler.inputs(inputs)
            scaled = changed(as_array(scaled)) if own else scaled
        batch = Batch(scaled, targets[:, None], (weights * shares)[:, None], shares)
        is_mixed = hyper.get("augment", {}).keys() & MIXES.keys()
        return (
            _mixed(batch, weights, shares, hyper, jax.random.fold_in(key, 4)) if is_mixed else batch
        )

    def _augmented(
        self, key: jax.Array, example: jax.Array, strengths: Hyper, own: Sequence[Any]
    ) -> jax.Array:
        """One example. An image is changed on a scale from 0 to 1, any other once scaled."""
        given = example
        if self.white:
            image = augment.augment_image(key, jnp.atleast_3d(example / self.white), strengths)
            example = image.reshape(given.shape)
        for number, function in enumerate(own):
            example = function(jax.random.fold_in(key, 100 + number), example).astype(example.dtype)
        # Added as a correction, so that strengths of 0 leave every pixel exactly as it was.
        return given + (example - given / self.white) * self.white if self.white else example


def row_weights(hyper: Hyper, shared: Shared, rows: jax.Array) -> jax.Array:
    weights = jnp.ones(len(rows)) if shared.sample_weight is None else shared.sample_weight[rows]
    return (
        weights * hyper["class_weight"][shared.targets[rows]]
        if "class_weight" in hyper
        else weights
    )


def _mixed(
    batch: Batch, weights: jax.Array, shares: jax.Array, hyper: Hyper, key: jax.Array
) -> Batch:
    """Mix each row with another of its batch, whose label then counts by its part in the row."""
    size, inputs = len(shares), as_array(batch.inputs)
    real = jnp.maximum(jnp.count_nonzero(shares), 1)  # the filling may depend on other members
    partner = (jnp.arange(size) + jax.random.randint(key, (), 1, jnp.maximum(real, 2))) % real
    others, kept = inputs[partner], jnp.ones(size)
    for number, (name, mix) in enumerate(MIXES.items()):
        if name in hyper["augment"]:
            each = jax.random.split(jax.random.fold_in(key, number), size)
            own, other = (x[..., None] if x.ndim == 3 else x for x in (inputs, others))
            mixed, given_up = jax.vmap(mix, (0, 0, 0, None))(
                each, own, other, hyper["augment"][name]
            )
            inputs, kept = mixed.reshape(inputs.shape), kept * (1 - given_up)
    parts = jnp.stack([kept * weights, (1 - kept) * weights[partner]], axis=1)
    return Batch(
        inputs, jnp.hstack([batch.targets, batch.targets[partner]]), parts * shares[:, None], shares
    )
