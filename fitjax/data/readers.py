"""Finds the reader for a source, and holds those that need only a few lines."""

import contextlib
import csv
import os
import zipfile
from collections.abc import Iterator, Mapping
from operator import length_hint
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fitjax.data import folders
from fitjax.data.inputs import Inputs, as_sparse, is_sparse
from fitjax.data.schema import Schema
from fitjax.data.source import AS_FOUND, Format, Source
from fitjax.data.stored import Stored
from fitjax.data.text import holds_lists
from fitjax.errors import InputError, MissingFileError, listing, unknown

SKLEARN_SETS = ("breast_cancer", "diabetes", "digits", "iris", "wine")


def read_source(
    source: Any,
    format: Format = AS_FOUND,
    like: Schema | None = None,
    image_size: tuple[int, ...] | None = None,
) -> Source:
    """`like` is the schema of training, when these are new rows for a trained model."""
    reads_images = like is None or like.kind == "images"
    if like and like.shape and reads_images:
        image_size = (*like.shape, 1)[:3]
    if not isinstance(source, str | os.PathLike):
        is_list = isinstance(source, list | tuple | pd.Series) or getattr(source, "ndim", 0) == 1
        if reads_images and is_list and len(source) and all(map(folders.is_image_name, source)):
            return folders.read_files(list(source), image_size)
        if like and isinstance(source, pd.Series) and like.is_header(list(map(str, source.index))):
            source = source.to_dict()  # one row of a frame
        inputs = as_inputs(source)
        is_text = (
            is_list
            and not isinstance(source, pd.Series)
            and "text" in getattr(inputs, "columns", ())
        )
        return Source("data", inputs, text=["text"] * is_text, format=format)
    scheme, _, name = str(source).partition(":")
    if scheme == "sklearn":
        return _sklearn(name)
    if scheme == "openml":
        return _openml(name)
    if scheme == "tfds":
        from fitjax.data.tfds import read_tfds

        return read_tfds(name, image_size)

    path = Path(source).expanduser()
    if not os.path.exists(path):  # noqa: PTH110  Path.exists raises for a text as long as a review
        hint = ", or a list of texts" if like and like.kind == "text" else ""
        raise MissingFileError(
            f"There is no file {str(path)[:200]!r}. Give the path of a table, an .npz file or a "
            f"folder of images, or a name such as sklearn:digits{hint}."
        )
    if path.is_dir() and path.suffix.lower() == ".parquet":
        raise InputError(f"{path} is a table in parts. Join them, as `pandas.read_parquet` does.")
    if path.is_dir() and reads_images:
        return folders.read_folder(path, image_size, predicts=like is not None)
    if like and reads_images and folders.is_image_name(path):
        return folders.read_files([path], image_size)
    name, suffix = path.name.split(".")[0], path.suffix.lower()
    with _reading(path):
        if suffix == ".npz":
            return _npz(name, path)
        if suffix == ".npy":
            return Source(name, as_inputs(np.load(path, mmap_mode="r", allow_pickle=False)))
        from fitjax.data.tables import read_table

        return read_table(path, format, like)


def read_in_parts(source: str, format: Format, like: Schema) -> Iterator[Source]:
    """New rows for a trained model. Of a table, only a few megabytes are in memory at once."""
    path = Path(source).expanduser()
    if like.kind == "images" or not os.path.isfile(path) or path.suffix.lower() in (".npy", ".npz"):  # noqa: PTH113
        yield read_source(source, format, like)
        return
    from fitjax.data import tables

    with _reading(path):
        yield from tables.read_in_parts(path, format, like)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"Cannot read {path}: {error}. Name its `charset`, or save it as UTF-8."
        ) from error
    except (OSError, ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}. Check that it is a whole table.") from error


def as_inputs(values: Any) -> Inputs:
    """A DataFrame, a sparse matrix, or an array of numbers with at least two axes."""
    if isinstance(values, pd.DataFrame | pd.Series):
        return pd.DataFrame(values)
    if isinstance(values, Mapping):  # columns, or one row
        if len({len(cells) for cells in values.values() if np.ndim(cells)}) > 1:
            raise InputError("The columns differ in length. Give each a value for every row.")
        return pd.DataFrame(values if any(map(np.ndim, values.values())) else [values])
    if isinstance(values, list) and values and all(isinstance(row, Mapping) for row in values):
        return pd.DataFrame(values)
    if is_sparse(values):
        return as_sparse(values)
    if isinstance(values, Stored):
        return values
    is_list = isinstance(values, list | tuple)
    if is_list or (isinstance(values, np.ndarray) and values.ndim == 1):
        cells = pd.Series(values, dtype=object)
        if pd.api.types.infer_dtype(cells) in ("string", "bytes"):
            return pd.DataFrame({"text": cells})
        if holds_lists(cells) and (not is_list or cells.map(length_hint).nunique() > 1):
            return pd.DataFrame({"tokens": cells})
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(
            "The rows differ in shape. Give each the same, and any labels apart, as `y`."
        ) from error
    if not array.ndim:
        raise InputError(
            f"Cannot read data from a {type(values).__name__}. Give a path, a DataFrame or arrays."
        )
    if array.ndim < 2:
        raise InputError(
            f"The inputs have shape {array.shape}, but need a row for each example. Use "
            "`X.reshape(-1, 1)` for one feature, or `X.reshape(1, -1)` for one row."
        )
    if array.dtype.kind in "biuf":
        return Stored.of(values) if isinstance(values, np.memmap) else array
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
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = {key.lower(): file[key] for key in file.files}
    except ValueError as error:
        raise InputError(
            f"{path} holds pickled objects, which fitjax never opens. If you trust it, load it "
            "yourself, and pass the arrays or lists."
        ) from error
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
