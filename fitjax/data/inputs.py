"""The containers that rows come in, and what can be done with each of them."""

import dataclasses
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fitjax.data.stored import Stored, blocks, sample
from fitjax.errors import InputError

Inputs: TypeAlias = pd.DataFrame | np.ndarray | Stored  # or a SciPy CSR array


def is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr")


def as_sparse(values: Any) -> Any:
    from scipy import sparse

    matrix = sparse.csr_array(values, dtype=np.float32, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def as_frame(inputs: Any) -> pd.DataFrame:
    if is_sparse(inputs):
        raise InputError("A sparse matrix has no named columns. Give a value for each row instead.")
    return pd.DataFrame(inputs[:] if isinstance(inputs, Stored) else inputs)


def select(inputs: Inputs, rows: np.ndarray) -> Inputs:
    """Some rows, by a mask or by their places. Stored ones stay where they are."""
    if isinstance(inputs, Stored):
        return dataclasses.replace(inputs, rows=inputs.rows[rows])
    return inputs.iloc[rows] if isinstance(inputs, pd.DataFrame) else inputs[rows]


def joined(first: Inputs, second: Inputs) -> Inputs:
    if isinstance(first, pd.DataFrame):
        return pd.concat([first, second])
    if is_sparse(first):
        from scipy import sparse

        return sparse.vstack([first, second], "csr")
    is_stored = isinstance(first, Stored) or isinstance(second, Stored)
    return Stored.of(first, second) if is_stored else np.concatenate([first, second])


def is_image(array: Any) -> bool:
    """Rows with up to four channels. With none, they must look like pixels, and not like series."""
    _, *shape = array.shape
    if len(shape) != 2:
        return len(shape) == 3 and shape[2] <= 4
    if array.dtype == np.uint8:
        return min(shape) > 1
    pixels = sample(array, np.arange(len(array)))
    return shape[0] == shape[1] >= (8 if 0 <= pixels.min() <= pixels.max() <= 255 else 28)


def white_of(images: Any, rows: np.ndarray) -> float:
    """A full pixel: 255 for bytes and numbers like them, 1 for small ones, and else the largest."""
    if images.dtype == np.uint8:
        return 255.0
    largest = float(np.fmax.reduce(np.abs(sample(images, rows)), axis=None, initial=0))
    return 255.0 if 128 < largest <= 255 else 1.0 if largest <= 8 else largest


def check_scale(images: Any, white: float) -> None:
    """Pixels from 0 to 1 and from 0 to 255 are easily confused, and nothing else would show it."""
    pixels = sample(images, np.arange(len(images)))
    looks_unit = images.dtype.kind == "f" and pixels.max() <= 1 and (pixels % 1).any()
    if (white == 255 and looks_unit) or (white == 1 and pixels.max() > 128):
        raise InputError(
            f"The training images have pixels that reach about {white:g}, and these are on "
            "another scale. Give both alike."
        )


def reshaped(inputs: Any, shape: tuple[int, ...]) -> Inputs:
    if not isinstance(inputs, Stored):
        return inputs.reshape(-1, *shape)
    return dataclasses.replace(inputs, parts=tuple(p.reshape(-1, *shape) for p in inputs.parts))


def finite(array: Any) -> Any:
    """The array, if float32 can hold its values. NaN stands for a missing one."""
    if is_sparse(array):
        if not np.isfinite(array.data).all():
            raise InputError("The sparse matrix holds NaN or infinite values. Replace them.")
        return array
    first = 0
    for block in blocks(array) if array.dtype.kind == "f" else ():
        if (bad := np.abs(block) > np.finfo(np.float32).max).any():
            row, *rest = map(int, np.argwhere(bad)[0])
            raise InputError(
                f"The inputs hold {block[bad][0]} at {(first + row, *rest)}. Replace it; NaN is "
                "imputed."
            )
        first += len(block)
    return array
