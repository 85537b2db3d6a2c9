"""A number for each row, so that repeated rows are found without holding the rows."""

import itertools
from typing import Any

import numpy as np

from fitjax.data.layout import Encoded
from fitjax.data.stored import BLOCK_VALUES, blocks
from fitjax.sparse import Bags


def row_digests(inputs: Encoded, targets: np.ndarray) -> np.ndarray:
    """Equal for equal rows. Two that differ share one with a chance under one in four billion."""
    parts = [inputs.numbers, inputs.codes, targets]
    total = np.zeros(len(targets), np.uint64)
    for seed, part in enumerate(parts):
        total += np.concatenate([_digests(block, seed) for block in blocks(part)])
    return total if inputs.words is None else total + _of_words(inputs.words, len(parts))


def _digests(block: np.ndarray, seed: int) -> np.ndarray:
    """A random linear map of a row's bits, modulo 2**64."""
    bits = np.ascontiguousarray(block).reshape(len(block), -1)
    if not bits.size:
        return np.zeros(len(block), np.uint64)
    bits = bits.view(np.uint8 if bits[0].nbytes % 4 else np.uint32)
    return bits @ _random(bits.shape[1], seed)


def _of_words(bags: Bags, seed: int) -> np.ndarray:
    if bags.length:
        rows = np.arange(len(bags.first))
        parts = np.array_split(rows, len(rows) * bags.length // BLOCK_VALUES + 1)
        return np.concatenate([_digests(bags[part].sequences(), seed) for part in parts])
    factors, by_chunk = _random(bags.dictionary + 1, seed), [np.zeros(1, np.uint64)]
    counts: Any = itertools.repeat(np.uint32(1)) if bags.counts is None else blocks(bags.counts)
    for words, count in zip(blocks(bags.words), counts, strict=False):
        by_chunk.append((factors[words] * count.view(np.uint32)).sum(axis=1))
    running = np.concatenate(by_chunk).cumsum()
    return running[bags.first + bags.chunks] - running[bags.first]


def _random(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)
