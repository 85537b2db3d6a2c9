"""Every kind of source, read into a table or an array, with its labels if it names them."""

import csv
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitjax.data.schema import Inputs, Schema
from fitjax.errors import InputError, MissingFileError, listing, unknown

SKLEARN_SETS = ("breast_cancer", "diabetes", "digits", "iris", "wine")


class Source(NamedTuple):
    name: str
    inputs: Inputs
    labels: Any = None
    split: np.ndarray | None = None  # "train", "validation" or "test" for each row


def read_source(source: Any, header: bool | None = None, like: Schema | None = None) -> Source:
    """`like` is the schema of training, when these are new rows for a trained model."""
    if not isinstance(source, str | os.PathLike):
        return Source("data", as_inputs(source))
    scheme, _, name = str(source).partition(":")
    if scheme == "sklearn":
        return _sklearn(name)
    if scheme == "openml":
        return _openml(name)

    path = Path(source).expanduser()
    if not path.exists():
        raise MissingFileError(
            f"There is no file {str(path)!r}. Give the path of a table or an .npz file, or a name "
            "such as sklearn:digits."
        )
    name, suffix = path.name.split(".")[0], path.suffix.lower()
    try:
        if suffix == ".npz":
            return _npz(name, path)
        if suffix in (".parquet", ".pq"):
            return Source(name, pd.read_parquet(path))
        from fitjax.data.delimited import read_delimited

        return Source(name, read_delimited(path, header, like))
    except InputError:
        raise
    except (OSError, ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}. Check that it is a whole table.") from error


def as_inputs(values: Any) -> Inputs:
    """A DataFrame, or an array of numbers with at least two axes."""
    if isinstance(values, pd.DataFrame | pd.Series):
        return pd.DataFrame(values)
    if hasattr(values, "toarray"):  # SciPy's sparse matrices
        values = values.toarray()
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(
            "The rows differ in length. Give each the same number of values."
        ) from error
    if array.ndim < 2:
        raise InputError(
            f"The inputs have shape {array.shape}, but need a row for each example. Use "
            "`X.reshape(-1, 1)` for one feature, or `X.reshape(1, -1)` for one row."
        )
    if array.dtype.kind in "biuf":
        return array
    if array.ndim > 2 or array.dtype.kind == "c":
        raise InputError(f"Cannot use an array of {array.dtype}. Convert it to real numbers.")
    return pd.DataFrame(array)


def _sklearn(name: str) -> Source:
    if name not in SKLEARN_SETS:
        raise unknown("data set", f"sklearn:{name}", [f"sklearn:{known}" for known in SKLEARN_SETS])
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    return Source(name, bunch.data, bunch.target)


def _openml(name: str) -> Source:
    from sklearn import datasets

    which = {"data_id": int(name)} if name.isdigit() else {"name": name}
    try:
        bunch = datasets.fetch_openml(**which, as_frame=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot fetch openml:{name}: {error}. Check the name and the network, or download "
            "the table and give its path."
        ) from error
    return Source(name, bunch.data, bunch.target)


def _npz(name: str, path: Path) -> Source:
    """`x` and `y`, or Keras' `x_train`, `y_train`, `x_test` and `y_test`."""
    with np.load(path, allow_pickle=False) as file:
        arrays = {key.lower(): file[key] for key in file.files}
    if "x" in arrays:
        return Source(name, as_inputs(arrays["x"]), arrays.get("y"))
    parts = [p for p in ("train", "val", "test") if {f"x_{p}", f"y_{p}"} <= arrays.keys()]
    if "train" not in parts:
        raise InputError(
            f"{path} holds {listing(arrays)}. Name its arrays x and y, or x_train, y_train, "
            "x_test and y_test."
        )
    inputs, labels = (np.concatenate([arrays[f"{xy}_{part}"] for part in parts]) for xy in "xy")
    split = np.repeat(parts, [len(arrays[f"x_{part}"]) for part in parts])
    return Source(name, as_inputs(inputs), labels, split)
