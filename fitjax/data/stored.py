"""Arrays that may be larger than memory, and are only ever read a few rows at a time."""

import dataclasses
import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

BLOCK_VALUES = 2**21
STRETCH_BYTES = 2**23  # of a file, whose pages are let go before the next is read
NEIGHBOURHOOD = 2**21


@dataclasses.dataclass(frozen=True, eq=False)
class Stored:
    """Some rows of one or more arrays, usually memory-mapped, laid end to end.

    Indexing reads them, and leaves none of the file's pages in the process's memory.
    """

    parts: tuple[np.ndarray, ...]
    rows: np.ndarray
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray

    @classmethod
    def of(cls, *arrays: "np.ndarray | Stored") -> "Stored":
        parts, rows = list[np.ndarray](), []
        for array in arrays:
            own = array if isinstance(array, Stored) else cls((array,), np.arange(len(array)))
            rows.append(own.rows + sum(map(len, parts)))
            parts += own.parts
        return cls(tuple(parts), np.concatenate(rows))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.parts[0].shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.convert(np.empty((0, *self.shape[1:]), np.result_type(*self.parts))).dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, first = np.asarray(self.rows[index]), 0
        found, order = _pages((rows.size, *self.shape[1:]), self.dtype), np.argsort(rows, None)
        wanted = rows.ravel()[order]
        for part in self.parts:
            own = slice(*np.searchsorted(wanted, [first, first + len(part)]))
            stretch = (wanted[own] - first) * abs(part.strides[0]) // STRETCH_BYTES
            for places in np.split(order[own], np.flatnonzero(np.diff(stretch)) + 1):
                these = rows.flat[places] - first
                found[places] = self.convert(np.asarray(part[these]))
                if len(these):
                    _let_go(part[these[0] : these[-1] + 1])
            first += len(part)
        return found.reshape(*rows.shape, *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def blocks(array: Any, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """These rows, or all, in order and a few megabytes at a time."""
    size = max(BLOCK_VALUES // max(math.prod(array.shape[1:]), 1), 1)
    for first in range(0, len(array if rows is None else rows), size):
        yield array[slice(first, first + size) if rows is None else rows[first : first + size]]


def sample(array: Any, rows: np.ndarray) -> np.ndarray:
    """Evenly spaced ones among these rows: all, unless they exceed a block."""
    return array[sample_rows(rows, math.prod(array.shape[1:]))]


def sample_rows(rows: np.ndarray, width: int) -> np.ndarray:
    most = max(BLOCK_VALUES // max(width, 1), 64)
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


def _pages(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that goes back to the system when freed.

    `malloc` would keep such blocks, in a heap for each thread that reads, and those heaps grow
    with the length of an epoch. A CPU device also takes whole pages without copying them.
    """
    count = math.prod(shape)
    pages = mmap.mmap(-1, count * dtype.itemsize or 1, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, count).reshape(shape)


def _let_go(rows: np.ndarray) -> None:
    """Of the pages that reading these rows mapped, their neighbours included."""
    mapping: Any = rows
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    # A private mapping would lose the changes that were made to it.
    if getattr(rows, "mode", None) in ("r", "r+", "w+") and hasattr(mmap, "MADV_DONTNEED"):
        start = np.frombuffer(mapping, np.uint8).ctypes.data
        low, high = (address - start for address in np.lib.array_utils.byte_bounds(rows))
        low = max(low - NEIGHBOURHOOD, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        mapping.madvise(mmap.MADV_DONTNEED, low, high + NEIGHBOURHOOD - low)
