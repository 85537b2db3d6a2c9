"""A file's predictions as a table, made a part at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fitjax.api.run import Run
from fitjax.data.columns import find_column
from fitjax.data.readers import read_in_parts
from fitjax.data.schema import named
from fitjax.data.source import Source, read_format
from fitjax.errors import InputError


def prediction_tables(
    run: Run, source: str, ids: Sequence[str], format: Mapping[str, Any]
) -> Iterator[pd.DataFrame]:
    """A row for each row: the columns `ids`, `prediction`, and any probabilities."""
    done = 0
    for part in read_in_parts(source, read_format(**format), run.layout.schema):
        try:
            outputs = run.outputs(part)
        except InputError as error:
            raise InputError(f"After row {done:,}: {error}") if done else error from None
        table = pd.concat([_copied(part, ids), _table(run, outputs)], axis=1)
        yield table.assign(file=part.files) if part.files else table
        done += len(outputs)
    if not done:
        raise InputError("There are no rows to predict. Give at least one.")


def _copied(part: Source, ids: Sequence[str]) -> pd.DataFrame:
    if not ids:
        return pd.DataFrame()
    if not isinstance(part.inputs, pd.DataFrame):
        raise InputError("`id` names columns of a table, and this is none. Leave it out.")
    frame = named(part.inputs)
    return frame[[find_column(name, frame.columns) for name in ids]].apply(_as_written)


def _as_written(cells: pd.Series) -> pd.Series:
    """One gap turns a column of whole numbers into floats."""
    return cells.convert_dtypes() if cells.dtype.kind == "f" else cells


def _table(run: Run, outputs: np.ndarray) -> pd.DataFrame:
    task, predictions = run.task, run.task.predictions(outputs)
    if predictions.ndim == 1:
        table = {"prediction": predictions}
    else:
        names = range(task.outputs) if task.loss else task.columns
        table = {f"prediction_{name}": own for name, own in zip(names, predictions.T, strict=True)}
    if task.has_logits:
        each = zip(task.classes or task.columns, task.probabilities(outputs).T, strict=True)
        table |= {f"probability_{label}": own for label, own in each}
    return pd.DataFrame(table)
