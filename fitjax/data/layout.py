"""From columns to a model's inputs.

The `Layout` (which columns, which category levels) is shared by all members, and is fitted
without the test rows. A `Scaler` belongs to one split, and is fitted on its training rows alone.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitjax.config import MOST_BINS
from fitjax.data.columns import find_levels, is_id, level_keys
from fitjax.data.dataset import Dataset
from fitjax.data.labels import origin_of
from fitjax.data.schema import Inputs, Schema
from fitjax.errors import InputError, listing
from fitjax.metrics import Array
from fitjax.tasks import Task

MOST_LEVELS = 100
MOST_BINNED = 500  # number columns


class Encoded(NamedTuple):
    """Rows in their compact form, as they sit on the device."""

    numbers: Array  # (rows, ...), NaN where missing
    codes: Array  # (rows, categories): a level's place in its column, or -1

    def take(self, rows: Any) -> "Encoded":
        return Encoded(self.numbers[rows], self.codes[rows])


class Scaler(NamedTuple):
    fill: Array  # for missing numbers
    center: Array
    scale: Array  # multiplies; 0 for a column that was constant in training
    level_column: Array  # for each one-hot input, its column among the codes
    level_code: Array  # and the code that turns it on; none does if training never saw it
    bin_column: Array  # for each ramp, its column among the numbers
    bin_start: Array
    bin_slope: Array  # 0 for a bin that training left empty
    target_center: Array
    target_deviation: Array

    def inputs(self, rows: Encoded) -> Array:
        """The scaled numbers, then a one-hot block for each category, then any ramps."""
        xp = rows.numbers.__array_namespace__()
        numbers = rows.numbers.astype("float32")
        numbers = xp.where(xp.isnan(numbers), self.fill[None], numbers)
        parts = [(numbers - self.center[None]) * self.scale[None]]
        if self.level_code.size:
            levels = rows.codes[:, self.level_column] == self.level_code[None]
            parts.append(levels.astype("float32"))
        if self.bin_column.size:
            ramps = (numbers[:, self.bin_column] - self.bin_start[None]) * self.bin_slope[None]
            parts.append(ramps.clip(0, 1) - 0.5 * xp.sign(self.bin_slope)[None])
        return xp.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]

    def outputs(self, raw: Array) -> Array:
        """From the units that the model was trained in to the user's."""
        return raw * self.target_deviation + self.target_center


@dataclasses.dataclass(frozen=True)
class Layout:
    """Which columns become which inputs.

    Attributes:
        schema: Names just the columns that are used.
        levels: For each category column, the levels that have an input.
        origins: Subtracted from each number column before it is rounded to float32.
        distinct: How many values each number column of a table takes, up to what bins can use.
        left_out: The reason for each column that is not used.
    """

    schema: Schema
    levels: Mapping[str, tuple[str, ...]]
    origins: tuple[float, ...]
    distinct: tuple[int, ...]
    left_out: Mapping[str, str]

    @property
    def features(self) -> list[str]:
        """The columns in the order of the model's inputs: numbers, then categories."""
        return [*(name for name in self.schema.features if name not in self.levels), *self.levels]

    def bin_counts(self, bins: int | None) -> np.ndarray:
        """The ramps of each number column. One with two values is a ramp already."""
        distinct = np.array(self.distinct, int)
        return np.minimum(distinct - 1, bins or 0) * (distinct > 2)

    def feature_of_input(self, bins: int | None = None) -> np.ndarray:
        """For each input, its place in `features`."""
        widths = [len(self.levels[name]) if name in self.levels else 1 for name in self.features]
        counts = (widths, self.bin_counts(bins))
        return np.concatenate([np.repeat(np.arange(len(each)), each) for each in counts])

    def shape(self, bins: int | None = None) -> tuple[int, ...]:
        """The shape of one row as the model gets it."""
        if bins and not self.bin_counts(bins).any():
            raise InputError(
                f"`bins` needs a table with 1 to {MOST_BINNED} columns of numbers, some with more "
                "than two values. Leave it out."
            )
        return (not bins and self.schema.shape) or (len(self.feature_of_input(bins)),)

    def encode(self, inputs: Inputs) -> Encoded:
        """Encode rows that conform to the schema."""
        codes = np.empty((len(inputs), len(self.levels)), np.int8)
        for column, (name, levels) in enumerate(self.levels.items()):
            codes[:, column] = find_levels(level_keys(inputs[name]), levels)
        if isinstance(inputs, pd.DataFrame):
            inputs = inputs[self.features[: len(self.origins)]].to_numpy(np.float64)
        numbers = inputs - np.asarray(self.origins) if any(self.origins) else inputs
        return Encoded(numbers if numbers.dtype == np.uint8 else numbers.astype(np.float32), codes)


def fit_layout(data: Dataset, rows: np.ndarray) -> Layout:
    inputs = data.take(rows)
    if isinstance(inputs, np.ndarray):
        flat = inputs.reshape(-1, inputs.shape[-1])
        origins = (
            origin_of(flat.astype(np.float64)) if flat.itemsize > 1 else np.zeros(flat.shape[1])
        )
        return Layout(data.schema, {}, tuple(origins.tolist()), _distinct(inputs), {})

    left_out = {}
    for name, values in inputs.items():
        if values.isna().all():
            left_out[name] = "empty"
        elif name not in data.keep and is_id(values):
            left_out[name] = "id-like"
    kinds = {name: kind for name, kind in data.schema.features.items() if name not in left_out}
    if not kinds:
        raise InputError(
            f"No column is left to predict from: {listing(left_out)} are empty or look like ids. "
            "List those that are real features under `keep`."
        )
    levels = {
        name: tuple(sorted(level_keys(inputs[name]).value_counts().index[:MOST_LEVELS]))
        for name, kind in kinds.items()
        if kind == "category"
    }
    numbers = inputs[[name for name in kinds if name not in levels]].to_numpy(np.float64)
    schema = dataclasses.replace(data.schema, features=kinds)
    return Layout(schema, levels, tuple(origin_of(numbers).tolist()), _distinct(numbers), left_out)


def _distinct(numbers: np.ndarray) -> tuple[int, ...]:
    if numbers.ndim != 2 or numbers.shape[1] > MOST_BINNED:
        return ()
    counts = [np.count_nonzero(~np.isnan(pd.unique(column))) for column in numbers.T]
    return tuple(min(int(count), MOST_BINS + 1) for count in counts)


def fit_scaler(
    layout: Layout,
    task: Task,
    train: Encoded,
    targets: np.ndarray,
    standardize: bool,
    bins: int | None,
) -> Scaler:
    """Impute with the mean, then scale as `StandardScaler` does, per index of the last axis."""
    axes = tuple(range(train.numbers.ndim - 1))
    present = ~np.isnan(train.numbers)
    total = train.numbers.sum(axes, np.float64, where=present)
    mean = total / present.sum(axes).clip(1)
    filled = np.where(present, train.numbers, mean.astype(np.float32))
    varies = filled.max(axes) > filled.min(axes)
    deviation = np.where(varies, filled.std(axes, np.float64), np.inf)

    sizes = [len(levels) for levels in layout.levels.values()]
    level_column = np.repeat(np.arange(len(sizes)), sizes)
    seen = [np.isin(np.arange(size), train.codes[:, i]) for i, size in enumerate(sizes)]
    level_code = [code if was else -2 for column in seen for code, was in enumerate(column)]

    def per_number(values: Any) -> np.ndarray:
        return np.broadcast_to(values, train.numbers.shape[1:]).astype(np.float32)

    counts = layout.bin_counts(bins)
    edges = [_edges(filled[:, i], count) for i, count in enumerate(counts) if count]
    widths = np.concatenate([[], *map(np.diff, edges)])
    scales_target = standardize and not task.classes
    return Scaler(
        fill=per_number(mean),
        center=per_number(mean if standardize else -np.asarray(layout.origins)),
        scale=per_number(1 / deviation if standardize else 1),
        level_column=level_column.astype(np.int32),
        level_code=np.array(level_code, np.int8),
        bin_column=np.repeat(np.arange(len(counts), dtype=np.int32), counts),
        bin_start=np.concatenate([[], *(e[:-1] for e in edges)]).astype(np.float32),
        bin_slope=(1 / np.where(widths > 1e-30, widths, np.inf)).astype(np.float32),
        target_center=np.float32(targets.mean(dtype=np.float64) if scales_target else -task.origin),
        target_deviation=np.float32((scales_target and targets.std(dtype=np.float64)) or 1),
    )


def _edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Quantiles, for the piecewise-linear encoding of Gorishniy et al. (2022).

    No value counts for more than one bin's share, so a mostly zero column has bins for the rest.
    """
    distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    if len(distinct) <= bins + 1:
        return np.pad(distinct, (0, bins + 1 - len(distinct)), "edge")
    weights = np.minimum(counts, len(values) / bins)
    return np.quantile(
        distinct, np.linspace(0, 1, bins + 1), method="inverted_cdf", weights=weights
    )
