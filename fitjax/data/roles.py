"""What a row can have besides inputs and a label: a group, a time, a part or a weight."""

from typing import Any

import numpy as np
import pandas as pd

from fitjax.data import columns, dates
from fitjax.errors import InputError, listing

PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("validation", "valid", "val", "dev"), "validation"
)


def read_role(
    role: str,
    values: Any,
    labelled: np.ndarray,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> np.ndarray:
    """Check a value a row, and encode it: groups and times as ranks, weights as floats."""
    if np.ndim(values) != 1 or len(values) not in (labelled.sum(), len(labelled)):
        raise InputError(
            f"`{role}` has shape {np.shape(values)}. Give a column's name, or a value for each of "
            f"the {len(labelled):,} rows."
        )
    cells = pd.Series(np.asarray(values), name=getattr(values, "name", None) or role)
    cells = cells if len(cells) == labelled.sum() else cells[labelled]
    if role == "sample_weight":
        cells = columns.as_numbers(cells, decimal)
        if (cells < 0).any() or not cells.any():
            raise InputError("`sample_weight` must be 0 or more, and above 0 for some rows.")
    elif role == "split":
        cells = columns.as_categories(cells).str.lower()
        if strange := sorted(set(cells.dropna()) - PARTS.keys()):
            raise InputError(f"`split` holds {listing(strange)}. Use train, validation or test.")
        cells = cells.map(PARTS)
    elif role == "time":
        cells = _times(cells, decimal, day_first)
    else:
        cells = columns.level_keys(columns.as_categories(cells))
    if cells.isna().any():
        row = cells.index[cells.isna()][0] + 1
        raise InputError(f"`{role}` is empty in row {row}. Give every row a value.")
    return cells.factorize(sort=True)[0] if role in ("groups", "time") else cells.to_numpy()


def _times(cells: pd.Series, decimal: str | None, day_first: bool | None) -> pd.Series:
    if dates.are_dates(cells):
        return dates.as_times(cells, day_first)
    if not pd.api.types.is_numeric_dtype(cells := columns.interpret(cells, decimal)):
        raise InputError(
            f"Cannot order rows by the time {cells.dropna().iloc[0]!r}. Use numbers, or dates such "
            "as 2024-03-31."
        )
    return cells
