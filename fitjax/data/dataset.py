"""`Dataset`: typed inputs, labels, and whatever else is known about each row."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fitjax.config import SWITCH
from fitjax.data import columns
from fitjax.data.labels import infer_task, read_labels
from fitjax.data.roles import read_role
from fitjax.data.schema import Inputs, Kind, Schema, finite, has_names, named
from fitjax.data.sources import Source, read_source
from fitjax.errors import InputError, listing
from fitjax.tasks import Task

Column = str | int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """What `load_data` returns.

    Attributes:
        name: For titles and folders.
        inputs: A frame of numbers and categories, or an array.
        labels: As the user spells them.
        task: What the labels mean.
        schema: How to read more rows like these.
        labelled: For each row of the source, whether it had a label and so is here.
        roles: Per row, any of `groups`, `time`, `split` and `sample_weight`.
        keep: Columns to use even if they look like ids.
    """

    name: str
    inputs: Inputs
    labels: pd.Series
    task: Task
    schema: Schema
    labelled: np.ndarray
    roles: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    keep: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return (
            f"Dataset({self.name!r}, {len(self):,} rows, features: "
            f"{listing(self.schema.features)}; target {self.labels.name!r}, {self.task.kind})"
        )

    def take(self, rows: np.ndarray) -> Inputs:
        return (
            self.inputs.iloc[rows] if isinstance(self.inputs, pd.DataFrame) else self.inputs[rows]
        )

    def digest(self) -> str:
        """Changes when any value, name or role does."""
        digest = hashlib.sha256(repr((self.schema, self.task, self.keep, *self.roles)).encode())
        for part in (self.inputs, self.labels, *self.roles.values()):
            is_plain = isinstance(part, np.ndarray) and part.dtype.kind in "biuf"
            values = part if is_plain else pd.util.hash_pandas_object(pd.DataFrame(part))
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()


def load_data(
    source: Any,
    y: Any = None,
    *,
    target: Column | None = None,
    task: str | None = None,
    drop: Column | Sequence[Column] = (),
    keep: Column | Sequence[Column] = (),
    categorical: Column | Sequence[Column] = (),
    groups: Any = None,
    time: Any = None,
    split: Any = None,
    sample_weight: Any = None,
    header: bool | None = None,
    decimal: str | None = None,
) -> Dataset:
    """Read a table or arrays, and decide what each column means.

    A column is given by name, or by position from 0. Rows without a label are left out.

    Args:
        source: A path, `sklearn:NAME`, `openml:NAME`, a DataFrame, an array or a `Dataset`.
        y: The labels, if they are not a column of the source.
        target: The column to predict: by default `target`, `label` or `class`, else the last.
        task: `classification` or `regression`, to overrule the guess.
        drop: Columns to leave out.
        keep: Columns to use although they look like ids.
        categorical: Columns to read as categories although they hold numbers.
        groups: A column, or a value a row. A group's rows stay on one side of every split.
        time: Likewise. Held-out rows are then always later than training rows.
        split: Likewise, naming each row's part: `train`, `validation` or `test`.
        sample_weight: Likewise. Multiplies each row's loss in training.
        header: Whether a text file's first row names its columns, to overrule the guess.
        decimal: A text file's decimal mark, `.` or `,`, where the numbers do not show it.

    >>> load_data("sklearn:iris").task.classes
    (0, 1, 2)
    """
    SWITCH.or_none().check("header", header)
    if decimal not in (None, ".", ","):
        raise InputError(f"`decimal` must be '.' or ',', not {decimal!r}.")
    roles = {"groups": groups, "time": time, "split": split, "sample_weight": sample_weight}
    roles = {role: value for role, value in roles.items() if value is not None}
    is_text = isinstance(source, str | os.PathLike)
    if isinstance(source, Dataset):
        if any(given is not None for given in (y, target, header, decimal)):
            raise InputError(
                "This data is already read. Give its target and format to `load_data`."
            )
        data = source
    else:
        data = _labelled(read_source(source, header), y, target, is_text, decimal, task)

    # Until here, columns are as the source gave them, and positions count every one of them.
    def find(names: Any) -> list[str]:
        names = [names] if isinstance(names, Column) else () if names is None else names
        found = [columns.find_column(name, data.schema.columns) for name in names]
        if gone := [name for name in found if name not in data.schema.features]:
            raise InputError(
                f"{listing(gone)} is already set aside, or is the target. Check `target`, which "
                "defaults to the last column."
            )
        return found

    by_column = {role: find(name)[0] for role, name in roles.items() if isinstance(name, Column)}
    unused, forced, kept = [*find(drop), *by_column.values()], find(categorical), find(keep)
    inputs, schema = data.inputs, data.schema
    if unused or forced or isinstance(inputs, pd.DataFrame):
        if inputs.ndim != 2:
            raise InputError(
                "Only tables have columns. Give a value for each row, or leave it out."
            )
        frame = inputs if isinstance(inputs, pd.DataFrame) else named(pd.DataFrame(inputs))
        roles |= {role: frame[name] for role, name in by_column.items()}
        inputs, schema = _typed(frame.drop(columns=unused), schema, forced)
    if not schema.features:
        raise InputError(
            "No column is left to predict from. Check `drop`, and that the cells are separated by "
            "commas, semicolons, tabs, pipes or spaces."
        )
    roles = {role: read_role(role, v, data.labelled, schema.decimal) for role, v in roles.items()}
    return dataclasses.replace(
        data,
        inputs=inputs,
        schema=schema,
        task=data.task if task is None and data is source else infer_task(data.labels, task),
        roles=data.roles | roles,
        keep=(*data.keep, *kept),
    )


def read_like(schema: Schema, source: Any, y: Any = None) -> tuple[Inputs, pd.Series]:
    """The inputs and labels of more rows, read as `schema` says. Unlabelled rows are left out."""
    if isinstance(source, Dataset):
        inputs, labels = source.inputs, source.labels
    else:
        _, inputs, labels, _ = read_source(source, like=schema)
    given = y if y is not None else labels if labels is not None else schema.labels(inputs)
    is_text = y is None and isinstance(source, str | os.PathLike)
    labels = read_labels(given, is_text, schema.decimal, are_classes=True)
    labelled = _has_label(labels, len(inputs))
    return schema.conform(inputs)[labelled], labels[labelled].infer_objects()


def _labelled(
    source: Source, y: Any, target: Any, is_text: bool, decimal: str | None, task: str | None
) -> Dataset:
    """Part the labels from the inputs. The columns' kinds and the task are still to be decided."""
    name, inputs, labels, split = source
    if isinstance(y, str):
        target, y = y, None
    if y is not None and target is not None:
        raise InputError("Both `y` and `target` name the labels. Give one of them.")
    if not len(inputs):
        raise InputError("The data has no rows. Give a table with a row for each example.")
    if y is not None:
        labels, is_text = y, False
    elif isinstance(labels, pd.Series | pd.DataFrame):  # a named source's target is a column
        target = getattr(labels, "name", None) if target is None else target
        inputs, labels = pd.concat([inputs, labels], axis=1), None
    if labels is None and isinstance(inputs, np.ndarray) and (target is None or inputs.ndim > 2):
        raise InputError("An array needs its labels: pass `y`, or name a `target` column.")
    if labels is not None and target is not None:
        raise InputError("This source names its own labels. Leave `target` out.")

    was_named = isinstance(inputs, pd.DataFrame) and has_names(inputs)
    if labels is None or isinstance(inputs, pd.DataFrame):
        inputs = named(pd.DataFrame(inputs))
        names, shape = tuple(inputs.columns), None
    else:
        names, shape = tuple(map(str, range(inputs.shape[-1]))), finite(inputs).shape[1:]
    if labels is None:
        usual = [c for word in ("target", "label", "class") for c in names if c.lower() == word]
        target = [*usual, names[-1]][0] if target is None else columns.find_column(target, names)
        inputs = pd.DataFrame(inputs)
        labels = inputs.pop(target)

    labels = read_labels(labels, is_text, decimal, task not in (None, "regression"))
    labelled = _has_label(labels, len(inputs))
    features: dict[str, Kind] = {name: "number" for name in names if name != target}
    return Dataset(
        name=name,
        inputs=inputs if labelled.all() else inputs[labelled],
        labels=labels[labelled].infer_objects(),
        task=Task(),
        schema=Schema(names, target, features, shape, decimal, was_named),
        labelled=labelled,
        roles={} if split is None else {"split": read_role("split", split, labelled)},
    )


def _typed(
    frame: pd.DataFrame, schema: Schema, categorical: list[str]
) -> tuple[pd.DataFrame, Schema]:
    """Decide which columns are numbers and which are categories."""
    typed = {
        name: columns.as_categories(cells)
        if name in categorical or schema.features[name] == "category"
        else columns.interpret(cells, schema.decimal)
        for name, cells in frame.items()
    }
    kinds: dict[str, Kind] = {
        name: "number" if pd.api.types.is_numeric_dtype(cells) else "category"
        for name, cells in typed.items()
    }
    return pd.DataFrame(typed), dataclasses.replace(schema, features=kinds, shape=None)


def _has_label(labels: pd.Series, rows: int) -> np.ndarray:
    if len(labels) != rows:
        raise InputError(f"There are {rows:,} rows but {len(labels):,} labels. Give one for each.")
    if labels.isna().all():
        raise InputError(f"No row has a value for {labels.name!r}. Check `target`, and the rows.")
    return labels.notna().to_numpy()
