"""What the target column means, and its encoding for a task."""

import dataclasses
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fitjax.data import columns
from fitjax.errors import InputError, listing, unknown
from fitjax.tasks import Task

TASKS = ("classification", "binary", "multiclass", "multilabel", "regression")
MOST_WHOLE_CLASSES = 10
Labels: TypeAlias = pd.Series | pd.DataFrame  # with a column for each of several targets


def read_labels(
    values: Any, is_text: bool, decimal: str | None = None, are_classes: bool = False
) -> Labels:
    """One label a row, or several. NaN where it is missing.

    Args:
        values: A column or an array. Its labels are kept as they are, unless:
        is_text: They come from a text file, where `1` is a number and `Yes` is `yes`.
        decimal: That file's decimal mark.
        are_classes: So a word among numbers, as in `1, 2, 3+`, is no typo.
    """
    values = values.toarray() if hasattr(values, "toarray") else values
    if np.ndim(values) == 2:
        frame = pd.DataFrame(values)
        each = [read_labels(cells, is_text, decimal, are_classes) for _, cells in frame.items()]
        if len(each) != 1:
            return pd.concat(each, axis=1)
        return each[0] if isinstance(values, pd.DataFrame) else each[0].rename("target")
    if np.ndim(values) != 1:
        raise InputError(
            f"The labels have shape {np.shape(values)}, but must be a value, or a row of values, "
            "for each row."
        )
    name = getattr(values, "name", None)
    values = values if isinstance(values, list) else np.asarray(values)  # NumPy would spell NaN out
    labels = pd.Series(values, name="target" if name is None else str(name))
    labels = labels.infer_objects()
    if pd.api.types.is_float_dtype(labels):
        return columns.as_numbers(labels)
    if pd.api.types.infer_dtype(labels) == "boolean" or pd.api.types.is_integer_dtype(labels):
        return labels
    if not is_text:
        return labels.astype("str")

    words = columns.as_categories(labels)
    if (
        not words.dropna()
        .str.lower()
        .isin([*columns.YES_OR_NO, *["none"] * (words.nunique() <= MOST_WHOLE_CLASSES)])
        .any()
    ):
        try:
            if pd.api.types.is_numeric_dtype(typed := columns.interpret(labels, decimal)):
                return typed
        except InputError:
            if not are_classes:
                raise
    keys = columns.level_keys(words)
    spellings = words.value_counts().index.to_series()
    commonest = spellings.groupby(columns.level_keys(spellings)).first()
    return keys.mask(columns.is_missing_level(words)).map(commonest).astype("str")


def infer_task(labels: Labels, asked: str | Task | None) -> Task:
    """Words, or whole numbers with few values, are classes. Other numbers are for regression."""
    names = tuple(labels.columns) if isinstance(labels, pd.DataFrame) else ()
    if isinstance(asked, Task):
        if not asked.loss:
            raise InputError("A task of your own needs its `loss`. Else name one, as 'regression'.")
        return dataclasses.replace(asked, columns=names)
    if asked is not None and asked not in TASKS:
        raise unknown("task", asked, TASKS)
    if names:
        return _of_several(labels, asked)
    if asked == "multilabel":
        raise InputError("A multilabel task needs several columns of 0 and 1 as its `target`.")
    if labels.nunique() < 2:
        raise InputError(
            f"The target {labels.name!r} has only one class or value, {listing(labels.unique())}, "
            "so there is nothing to learn. Check `target`, and that the rows are complete."
        )
    is_number = pd.api.types.is_numeric_dtype(labels) and labels.dtype != bool
    is_whole = is_number and bool((labels % 1 == 0).all())
    are_classes = not is_number or (is_whole and labels.nunique() <= MOST_WHOLE_CLASSES)
    if asked == "regression" or (asked is None and not are_classes):
        return Task(origin=float(origin_of(columns.as_numbers(labels).to_numpy())))

    classes = tuple(sorted((labels.astype(np.int64) if is_whole else labels).unique().tolist()))
    if len(classes) > max(len(labels) / 2, MOST_WHOLE_CLASSES):
        raise InputError(
            f"The target {labels.name!r} has {len(classes):,} classes in {len(labels):,} rows, "
            "nearly one a row. Name another `target`, or set `task` to regression."
        )
    if asked == "binary" and len(classes) > 2:
        raise InputError(
            f"A binary task has two classes, but {labels.name!r} has {listing(classes)}. "
            "Set `task` to classification."
        )
    return Task(classes)


def _of_several(labels: pd.DataFrame, asked: str | None) -> Task:
    names, answers = tuple(labels.columns), _answers(labels)
    if asked == "regression" or (asked is None and np.isnan(answers).any()):
        origins = origin_of(labels.apply(columns.as_numbers).to_numpy())
        return Task(origin=tuple(origins.tolist()), columns=names)
    if asked != "multilabel" and (answers.sum(axis=1) == 1).all():
        raise InputError(
            "The labels are one-hot: each row has just one 1. For classes, pass "
            "`y.argmax(axis=1)`. Else set `task` to multilabel."
        )
    return Task(columns=names, are_labels=True)


def _answers(labels: pd.DataFrame) -> np.ndarray:
    """1 for yes, 0 for no, and NaN for anything else."""
    known = {"0": "0", "1": "1"} | columns.YES_OR_NO
    return labels.apply(lambda c: columns.as_categories(c).str.lower().map(known)).to_numpy(float)


def encode_labels(labels: Labels, task: Task) -> np.ndarray:
    """Class numbers, or regression targets less the task's origin."""
    if labels.shape[1:] != ((len(task.columns),) if task.columns else ()):
        raise InputError(
            f"These labels have shape {labels.shape}. Give {len(task.columns) or 1} for each row."
        )
    if task.columns and set(labels.columns) == set(task.columns):
        labels = labels[list(task.columns)]
    if task.are_labels:
        if (other := np.isnan(answers := _answers(labels))).any():
            name = labels.columns[other.any(axis=0)][0]
            raise InputError(
                f"Each of several labels must be 0 or 1, but {name!r} "
                "holds other values. Give each class a column of its own."
            )
        return answers.astype(np.int32)
    if not task.classes:
        numbers = pd.DataFrame(labels).apply(columns.as_numbers).to_numpy().reshape(labels.shape)
        return (numbers - np.array(task.origin)).astype(np.float32)
    codes = columns.find_levels(labels, task.classes)
    if (codes < 0).any():
        raise InputError(
            f"The labels {listing(labels[codes < 0].unique())} are not among the classes "
            f"{listing(task.classes)}. Mend or remove those rows."
        )
    return codes.astype(np.int32)


def origin_of(values: np.ndarray) -> np.ndarray:
    """Per column, a value to subtract where float32 would blur the rest, as with timestamps."""
    low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    return np.where(np.abs(low) > 1e3 * (high - low), low, 0.0)
