"""The arrays of training. All are written for one member; `program` adds the member axis."""

import enum
from typing import Any, NamedTuple

import optax

from fitjax import keys
from fitjax.data.layout import Encoded
from fitjax.data.scaler import Scaler
from fitjax.metrics import Array
from fitjax.models.model import Weights
from fitjax.paths import PyTree
from fitjax.regularize import PlateauState, StopState

# Traced settings by name: a number, or numbers by path. One that is off for every member of a
# population is absent, and costs nothing.
Hyper = dict[str, Any]


class Status(enum.IntEnum):
    RUNNING = 0
    STOPPED = 1
    DIVERGED = 2
    PRUNED = 3


class Rows(NamedTuple):
    """Something about each of a split's sets of rows."""

    train: Array
    sample: Array  # the training rows on which `train_loss` is measured
    validation: Array
    scored: Array


class Share(NamedTuple):
    """A member's share of the data."""

    place: Array  # in `Shared.rows`
    number: Array  # the split's, for keys
    counts: Rows
    scaler: Scaler


class Member(NamedTuple):
    """All that sets one member apart. It never changes."""

    seed: Array
    share: Share
    hyper: Hyper

    def key(self, purpose: keys.Purpose, *counters: Array) -> Array:
        return keys.derive(self.seed, self.share.number, purpose, *counters)


class Shared(NamedTuple):
    """What all members read. It sits on each device once."""

    inputs: Encoded
    targets: Array
    sample_weight: Array | None
    rows: Rows  # each is (splits, length), padded; unsigned, so that indexing need not wrap

    def with_numbers(self, numbers: Array | None) -> "Shared":
        return self._replace(inputs=self.inputs._replace(numbers=numbers))

    def take(self, rows: Array, fed: Array | None) -> Encoded:
        """These rows' inputs. Their numbers are `fed` if those are streamed."""
        taken = self.inputs.take(rows)
        return taken if fed is None else taken._replace(numbers=fed)


class Batch(NamedTuple):
    """A row has one target, or two once it is mixed with another."""

    inputs: PyTree
    targets: Array  # (rows, 1 or 2, ...), in the units that the model is trained in
    weights: Array  # (rows, 1 or 2): sample and class weights, times `shares`
    shares: Array  # (rows,): one over the number of real rows; 0 for filling


class Average(NamedTuple):
    weights: Weights  # the averaged parameters, with batch statistics of their own
    state: optax.OptState


class State(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    epoch: Array  # epochs finished
    objective: Array  # its sum over this epoch's rows so far
    best: Weights  # the weights to hand over: the best so far, or the latest without stopping
    best_epoch: Array
    stopper: StopState
    rule: PyTree  # a `stop_rule`'s. Like a setting, it is absent unless some member uses it.
    plateau: PlateauState | None
    status: Array
    average: Average | None

    @property
    def measured(self) -> Weights:
        """The weights that an epoch's end measures, and may keep."""
        return self.weights if self.average is None else self.average.weights

    def is_training(self, hyper: Hyper) -> Array:
        return (self.status == Status.RUNNING.value) & (self.epoch < hyper["epochs"])


def bucket(length: int) -> int:
    """Round up by at most an eighth, so that a slightly different length does not recompile."""
    unit = 1 << max(length.bit_length() - 4, 0)
    return -(-length // unit) * unit
