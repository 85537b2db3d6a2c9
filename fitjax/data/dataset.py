"""`Dataset`: typed inputs, labels, and whatever else is known about each row."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fitjax.data import text as texts
from fitjax.data.inputs import Inputs, is_sparse, select
from fitjax.data.labels import Labels
from fitjax.data.schema import Schema
from fitjax.data.stored import Stored, blocks
from fitjax.errors import listing
from fitjax.tasks import Task


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """What `load_data` returns.

    Attributes:
        name: For titles and folders.
        inputs: A frame of numbers, categories and texts; an array; or a sparse matrix.
        labels: As the user spells them.
        task: What the labels mean.
        schema: How to read more rows like these.
        labelled: For each row of the source, whether it had a label and so is here.
        roles: Per row, any of `groups`, `time`, `split` and `sample_weight`.
        keep: Columns to use even if they look like ids.
        notes: What was left out in reading.
    """

    name: str
    inputs: Inputs
    labels: Labels
    task: Task
    schema: Schema
    labelled: np.ndarray
    roles: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    keep: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return (
            f"Dataset({self.name!r}, {len(self):,} rows, features: "
            f"{listing(self.schema.features)}; target {self.target!r}, {self.task.kind})"
        )

    @property
    def target(self) -> str:
        """Its name, or their names."""
        return listing(self.task.columns) if self.task.columns else self.labels.name

    def take(self, rows: np.ndarray) -> Inputs:
        return select(self.inputs, rows)

    def digest(self) -> str:
        """Changes when any value, name or role does."""
        digest = hashlib.sha256(
            repr((self.schema, self.task.kind, self.task.classes, self.keep, *self.roles)).encode()
        )
        for part in (self.inputs, self.labels, *self.roles.values()):
            for values in _as_numbers(part):
                digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()


def _as_numbers(part: Any) -> Iterator[np.ndarray]:
    """Arrays that change whenever `part` does."""
    if is_sparse(part):
        yield from (part.data, part.indices, part.indptr)
    elif isinstance(part, np.ndarray | Stored) and part.dtype.kind in "biuf":
        yield from blocks(part)
    else:
        frame = pd.DataFrame(part)
        lists = [name for name, cells in frame.items() if texts.holds_lists(cells)]
        for name in lists:
            yield from (frame[name].list.len().to_numpy(), frame[name].list.flatten().to_numpy())
        yield pd.util.hash_pandas_object(frame.drop(columns=lists)).to_numpy()
