"""From columns to a model's inputs.

The `Layout` (which columns, which category levels) is shared by all members, and is fitted
without the test rows. A `Scaler` belongs to one split, and is fitted on its training rows alone.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitjax.data.columns import find_levels, is_id, level_keys
from fitjax.data.dataset import Dataset
from fitjax.data.labels import origin_of
from fitjax.data.schema import Inputs, Schema
from fitjax.errors import InputError, listing
from fitjax.metrics import Array
from fitjax.tasks import Task

MOST_LEVELS = 100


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
    target_center: Array
    target_deviation: Array

    def inputs(self, rows: Encoded) -> Array:
        """The scaled numbers, then a one-hot block for each category."""
        xp = rows.numbers.__array_namespace__()
        numbers = rows.numbers.astype("float32")
        numbers = xp.where(xp.isnan(numbers), self.fill[None], numbers)
        numbers = (numbers - self.center[None]) * self.scale[None]
        if not self.level_code.size:
            return numbers
        levels = rows.codes[:, self.level_column] == self.level_code[None]
        return xp.concatenate([numbers, levels.astype("float32")], axis=1)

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
        left_out: The reason for each column that is not used.
    """

    schema: Schema
    levels: Mapping[str, tuple[str, ...]]
    origins: tuple[float, ...]
    left_out: Mapping[str, str]

    @property
    def features(self) -> list[str]:
        """The columns in the order of the model's inputs: numbers, then categories."""
        return [*(name for name in self.schema.features if name not in self.levels), *self.levels]

    @property
    def feature_of_input(self) -> np.ndarray:
        """For each input, its place in `features`."""
        widths = [len(self.levels[name]) if name in self.levels else 1 for name in self.features]
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row as the model gets it."""
        return self.schema.shape or (len(self.feature_of_input),)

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
        return Layout(data.schema, {}, tuple(origins.tolist()), {})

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
    return Layout(schema, levels, tuple(origin_of(numbers).tolist()), left_out)


def fit_scaler(
    layout: Layout, task: Task, train: Encoded, targets: np.ndarray, standardize: bool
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

    scales_target = standardize and not task.classes
    return Scaler(
        fill=per_number(mean),
        center=per_number(mean if standardize else -np.asarray(layout.origins)),
        scale=per_number(1 / deviation if standardize else 1),
        level_column=level_column.astype(np.int32),
        level_code=np.array(level_code, np.int8),
        target_center=np.float32(targets.mean(dtype=np.float64) if scales_target else -task.origin),
        target_deviation=np.float32((scales_target and targets.std(dtype=np.float64)) or 1),
    )
