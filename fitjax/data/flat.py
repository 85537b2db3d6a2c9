"""Rows as one matrix, for the reference models and the checks."""

import math
from typing import Any

import numpy as np

from fitjax.data.layout import Encoded, Layout
from fitjax.data.scaler import Scaler
from fitjax.data.stored import BLOCK_VALUES

THUMBNAIL_VALUES = 200
SEQUENCE_WORDS = 2**14  # ids past this share columns


def flat_inputs(layout: Layout, scaler: Scaler, inputs: Encoded, rows: np.ndarray) -> Any:
    """Scaled as a model gets them. Words are sparse, and images shrink to thumbnails."""
    if layout.white:
        parts = np.array_split(rows, len(rows) * math.prod(layout.shape()) // BLOCK_VALUES + 1)
        return np.concatenate([_thumbnails(scaler.inputs(inputs.take(p))) for p in parts if len(p)])
    scaled = scaler.inputs(inputs.take(rows))
    if layout.length:
        from scipy import sparse

        row, place = np.nonzero(scaled)
        entries = (
            np.ones(len(row), bool),
            (row.astype(np.int32), scaled[row, place] % SEQUENCE_WORDS),
        )
        return sparse.csr_array(entries, shape=(len(rows), SEQUENCE_WORDS)).astype(np.float32)
    return scaled.reshape(len(rows), -1) if inputs.words is None else scaled.tocsr()


def _thumbnails(images: np.ndarray) -> np.ndarray:
    side = math.isqrt(THUMBNAIL_VALUES // math.prod(images.shape[3:]))
    for axis, length in enumerate(images.shape[1:3], 1):
        starts = np.linspace(0, length, min(side, length), endpoint=False).astype(int)
        images = np.add.reduceat(images, starts, axis) * np.float32(len(starts) / length)
    return images.reshape(len(images), -1)
