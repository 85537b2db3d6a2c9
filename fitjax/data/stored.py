"""Arrays that may be larger than memory, and are only ever read a few rows at a time."""

import dataclasses
import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

BLOCK_VALUES = 2**21
STRETCH_BYTES = 2**24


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
        return self[:0].dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, first = np.asarray(self.rows[index]), 0
        wanted = rows.ravel()
        found = np.empty((len(wanted), *self.shape[1:]), np.result_type(*self.parts))
        order = np.argsort(wanted)
        for part in self.parts:
            places = order[slice(*np.searchsorted(wanted[order], [first, first + len(part)]))]
            _read(part, wanted[places] - first, found, places)
            first += len(part)
        return self.convert(found.reshape(*rows.shape, *self.shape[1:]))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def blocks(array: Any, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """These rows, or all, in order and a few megabytes at a time."""
    size = max(BLOCK_VALUES // max(math.prod(array.shape[1:]), 1), 1)
    for first in range(0, len(array if rows is None else rows), size):
        yield array[slice(first, first + size) if rows is None else rows[first : first + size]]


def sample(array: Any, rows: np.ndarray) -> np.ndarray:
    """Evenly spaced ones among these rows: all, unless they exceed a block."""
    most = max(BLOCK_VALUES // max(math.prod(array.shape[1:]), 1), 64)
    return array[rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]]


def _read(part: np.ndarray, rows: np.ndarray, into: np.ndarray, places: np.ndarray) -> None:
    mapping: Any = part
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    # Letting go of a private mapping's pages would lose the changes that were made to it.
    is_shared = isinstance(mapping, mmap.mmap) and getattr(part, "mode", "c") != "c"
    if not (is_shared and hasattr(mmap, "MADV_DONTNEED") and len(rows)):
        into[places] = part[rows]
        return
    # Sorted rows are read one stretch of the file at a time, whose pages are then let go.
    stretch = rows * abs(part.strides[0]) // STRETCH_BYTES
    for these in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(stretch)) + 1):
        into[places[these]] = part[rows[these]]
        mapping.madvise(mmap.MADV_DONTNEED)
