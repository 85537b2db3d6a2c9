"""Another trainer's history: which columns are the losses, and which rows are the epochs."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fitjax.data.columns import as_numbers
from fitjax.data.readers import read_source
from fitjax.data.schema import named
from fitjax.data.source import Format
from fitjax.errors import InputError, listing

AS_TEXT = Format(as_text=True)  # `nan` is no gap here
# In order of preference, without case or separators: Keras', fitjax's, Lightning's, and others'.
NAMES = {
    "train_loss": ("trainlossepoch", "trainloss", "trainingloss", "loss"),
    "val_loss": ("vallossepoch", "valloss", "validationloss", "validloss", "evalloss"),
    "val_accuracy": ("valaccuracy", "valacc", "valbinaryaccuracy", "valsparsecategoricalaccuracy"),
    "epoch": ("epoch", "epochs"),
}


def read_history(source: Any) -> pd.DataFrame:
    """`train_loss`, `val_loss` and any `val_accuracy`, indexed by the epoch from 1.

    Epochs without a validation loss are left out, unless none has one or training failed in them.
    A loss that is not finite is infinite.
    """
    is_text = isinstance(source, str | os.PathLike)
    try:
        table = named(pd.DataFrame(read_source(source, AS_TEXT).inputs if is_text else source))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            "Cannot line the history up by epoch, as its columns differ in length. If validation "
            "skipped epochs, give a CSV log."
        ) from error
    keys = dict(
        zip(table.columns.str.lower().str.replace(r"[\W_]", "", regex=True), table, strict=True)
    )
    found = {
        role: table[keys[present[0]]]
        for role, names in NAMES.items()
        if (present := [name for name in names if name in keys])
    }
    if "train_loss" not in found or table.empty:
        raise InputError(
            "A history needs rows with the columns loss (or train_loss) and val_loss, but this has "
            f"{len(table)} rows of {listing(table.columns)}. To train on a table, use `fit`."
        )
    numbers = pd.DataFrame({role: _numbers(cells) for role, cells in found.items()})
    if not is_text and "step" not in keys:
        losses = numbers.filter(like="_loss")
        # In memory, NaN is a failure or a skipped epoch. It is a failure if no value follows.
        failed = losses.isna() & (losses.isna() == losses.bfill().isna()).all()
        failed &= isinstance(source, Mapping) or losses.ffill().notna()
        numbers[losses.columns] = losses.mask(failed, np.inf)

    epochs = numbers.pop("epoch").ffill() if "epoch" in numbers else pd.Series(numbers.index)
    if (epochs.diff() < 0).any():
        raise InputError(
            f"The epochs start again at row {int((epochs.diff() < 0).argmax()) + 1}, so this holds "
            "more than one run. Keep one, or remove the epoch column if one continued the other."
        )
    epochs = np.ceil(epochs) + (epochs.min() == 0 and (epochs.dropna() % 1 == 0).all())
    history = numbers.groupby(epochs.astype("Int64")).last().dropna(subset="train_loss")
    history = history.reindex(columns=history.columns.union(["val_loss"]))
    if history.empty:
        raise InputError("This history has no training loss in any epoch. Check its columns.")
    has_value = history.val_loss.notna() | np.isinf(history.train_loss)
    return history[has_value] if history.val_loss.notna().any() else history


def _numbers(cells: pd.Series) -> pd.Series:
    """A log writes a loss that failed as `nan` or `inf`, and one that was skipped as `NA`."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(np.float64)
    failed = cells.astype("str").str.strip().str.lower().str.fullmatch(r"[-+]?(nan|inf|infinity)")
    return as_numbers(cells.mask(failed)).mask(failed, np.inf)
