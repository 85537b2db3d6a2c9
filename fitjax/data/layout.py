"""`Layout`: which columns, levels and words there are. Test rows have no say in it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitjax.config import MOST_BINS
from fitjax.data.columns import find_levels, is_id, level_keys
from fitjax.data.dataset import Dataset
from fitjax.data.inputs import Inputs, check_scale, white_of
from fitjax.data.labels import origin_of
from fitjax.data.schema import WORDY, Schema
from fitjax.data.stored import Stored, blocks, sample
from fitjax.data.text import Documents, read_documents
from fitjax.errors import InputError, listing
from fitjax.metrics import Array
from fitjax.sparse import Bags

MOST_LEVELS = 100
MOST_BINNED = 500  # number columns
USUAL_WORDS, USUAL_LENGTH = 10_000, 256
PADDING, UNKNOWN, FIRST_WORD = range(3)  # ids in a sequence


class Encoded(NamedTuple):
    """Rows in their compact form, as they sit on the device."""

    numbers: Array  # (rows, ...), NaN where missing. On the host they may be `Stored`.
    codes: Array  # (rows, categories): a level's place in its column, or -1
    words: Bags | None = None

    def take(self, rows: Any) -> "Encoded":
        return Encoded(*(None if part is None else part[rows] for part in self))


@dataclasses.dataclass(frozen=True)
class Layout:
    """Which columns become which inputs.

    Attributes:
        schema: Names just the columns that are used.
        levels: For each category column, the levels that have an input.
        origins: Subtracted from each number column before it is rounded to float32.
        distinct: How many values each number column of a table takes, up to what bins can use.
        left_out: The reason for each column that is not used.
        words: The dictionary, from which each split takes its commonest.
        length: Of a sequence.
        white: For images, the value of a full pixel.
    """

    schema: Schema
    levels: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    origins: tuple[float, ...] = ()
    distinct: tuple[int, ...] = ()
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)
    words: tuple[Any, ...] = ()
    length: int | None = None
    white: float | None = None

    @property
    def features(self) -> list[str]:
        """The columns in the order of the model's inputs: numbers, then categories."""
        return [*self.schema.named("number"), *self.levels]

    @property
    def encoding(self) -> str | None:
        """Of the words. A sparse matrix keeps its `values` unless the user says otherwise."""
        usual = "values" if self.schema.named("sparse") else "multi_hot"
        return (self.schema.encoding or usual) if self.schema.kind == "text" else None

    @property
    def dictionary(self) -> int:
        return self.schema.shape[0] if self.schema.named("sparse") else len(self.words)  # type: ignore[index]

    @property
    def word_inputs(self) -> int:
        """How many words are told apart. Ids that the user gave for a sequence stay as they are."""
        usual = self.dictionary if self.schema.named("sparse") else USUAL_WORDS
        return min(
            (self.schema.max_words or usual) - FIRST_WORD * bool(self.length), self.dictionary
        )

    def bin_counts(self, bins: int | None) -> np.ndarray:
        """The ramps of each number column. One with two values is a ramp already."""
        distinct = np.array(self.distinct, int)
        return np.minimum(distinct - 1, bins or 0) * (distinct > 2)

    def feature_of_input(self, bins: int | None = None) -> np.ndarray:
        """For each input, its place in `features`. Each word is one more, after those."""
        widths = [len(self.levels[name]) if name in self.levels else 1 for name in self.features]
        columns = [
            np.repeat(np.arange(len(each)), each) for each in (widths, self.bin_counts(bins))
        ]
        return np.concatenate([*columns, len(widths) + np.arange(self.word_inputs)]).astype(int)

    def shape(self, bins: int | None = None) -> tuple[int, ...]:
        """The shape of one row as the model gets it."""
        if bins and not self.bin_counts(bins).any():
            raise InputError(
                f"`bins` needs a table with 1 to {MOST_BINNED} columns of numbers, some with more "
                "than two values. Leave it out."
            )
        if self.length:
            return (self.length,)
        is_as_given = self.schema.shape and not bins and self.schema.kind != "text"
        return self.schema.shape if is_as_given else (len(self.feature_of_input(bins)),)  # type: ignore[return-value]

    def describe(self) -> dict[str, Any]:
        """For the results."""
        words = {
            "columns": self.schema.named(*WORDY),
            "encoding": self.encoding,
            "words": self.word_inputs,
        }
        return {"kind": self.schema.kind, "shape": self.shape(), **(words if self.encoding else {})}

    def vocabulary(self, places: np.ndarray) -> list[Any]:
        """The words at a scaler's places in the dictionary. A sparse matrix's are its columns."""
        return [self.words[place - 1] if self.words else place - 1 for place in places.tolist()]

    def feature_names(self, places: np.ndarray) -> list[str]:
        """`features`, and then the words."""
        return [*self.features, *(f"\u201c{word}\u201d" for word in self.vocabulary(places))]

    def encode(self, inputs: Inputs, documents: Documents | None = None) -> Encoded:
        """Encode rows that conform to the schema. `documents` spares reading their words again."""
        codes = np.empty((inputs.shape[0], len(self.levels)), np.int8)
        for column, (name, levels) in enumerate(self.levels.items()):
            codes[:, column] = find_levels(level_keys(inputs[name]), levels)
        if self.schema.named("sparse"):
            return Encoded(codes.astype(np.float32), codes, self._bags([inputs]))
        words = None
        if isinstance(inputs, pd.DataFrame):
            if self.schema.kind == "text":
                words = self._words(documents or read_documents(inputs[self.schema.named(*WORDY)]))
            inputs = inputs[self.schema.named("number")].to_numpy(np.float64)
        elif self.white:
            check_scale(inputs, self.white)
        if isinstance(inputs, Stored):
            return Encoded(dataclasses.replace(inputs, convert=self._compact), codes)
        return Encoded(self._compact(inputs), codes, words)

    def _compact(self, numbers: np.ndarray) -> np.ndarray:
        numbers = numbers - np.asarray(self.origins) if any(self.origins) else numbers
        return numbers if numbers.dtype == np.uint8 else numbers.astype(np.float32, copy=False)

    def _words(self, documents: Documents) -> Bags:
        if not self.length:
            return self._bags(documents.counts(self.words))
        if self.words:
            return self._bags(documents.in_order(documents.within(self.words), len(self.words) + 1))
        ids, most = documents.words.to_numpy(), self.schema.max_words or 2**31 - 2
        return self._bags(documents.in_order(np.where(ids < most, ids, UNKNOWN), most))

    def _bags(self, matrices: Iterable[Any]) -> Bags:
        with_counts = self.encoding in ("tfidf", "values")
        return Bags.of(matrices, with_counts, self.encoding == "tfidf", self.length)


def fit_layout(data: Dataset, rows: np.ndarray) -> tuple[Layout, Encoded]:
    """The layout of these rows, and all of the data in it."""
    schema, documents = data.schema, None
    if schema.named("sparse"):
        layout = Layout(schema)
    elif schema.kind == "images":
        layout = Layout(schema, white=white_of(data.inputs, rows))
    elif not isinstance(data.inputs, pd.DataFrame):
        layout = Layout(schema, {}, *_about_numbers(data.inputs, rows))
    else:
        layout = _table_layout(data, rows)
        if wordy := layout.schema.named(*WORDY):
            documents = read_documents(data.inputs[wordy])
            layout = _with_words(layout, documents, rows)
    return layout, layout.encode(data.inputs, documents)


def _table_layout(data: Dataset, rows: np.ndarray) -> Layout:
    inputs, left_out = data.inputs[data.schema.named("number", "category")].iloc[rows], {}  # type: ignore[union-attr]
    for name, values in inputs.items():
        if data.schema.encoding == "sequence":
            left_out[name] = "no part of a sequence"
        elif values.isna().all():
            left_out[name] = "empty"
        elif name not in data.keep and is_id(values):
            left_out[name] = "id-like"
    kinds = {name: kind for name, kind in data.schema.features.items() if name not in left_out}
    if not kinds:
        raise InputError(
            f"No column is left to predict from: {listing(left_out)} are empty or look like ids. "
            "List those that are real features under `keep`, or under `text`."
        )
    schema = dataclasses.replace(data.schema, features=kinds)
    levels = {
        name: tuple(sorted(level_keys(inputs[name]).value_counts().index[:MOST_LEVELS]))
        for name in schema.named("category")
    }
    numbers = inputs[schema.named("number")].to_numpy(np.float64)
    return Layout(schema, levels, *_about_numbers(numbers, np.arange(len(rows))), left_out)


def _with_words(layout: Layout, documents: Documents, rows: np.ndarray) -> Layout:
    schema, longest = layout.schema, int(documents.lengths[rows].max())
    if not longest:
        raise InputError(f"There is no word in {listing(schema.named(*WORDY))}. Check the rows.")
    if schema.encoding != "sequence":
        return dataclasses.replace(layout, words=documents.dictionary(rows))
    words = () if schema.named("tokens") else documents.dictionary(rows)
    length = schema.max_length or min(longest, USUAL_LENGTH)
    return dataclasses.replace(layout, words=words, length=length)


def _about_numbers(numbers: Any, rows: np.ndarray) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """`origins` and `distinct`."""
    origins, distinct = np.zeros(width := numbers.shape[-1]), []
    if width and numbers.dtype.itemsize > 1:
        ends = np.empty((0, width))
        for block in blocks(numbers, rows):
            both = np.concatenate([ends, block.reshape(-1, width)])
            ends = np.array([np.fmin.reduce(both), np.fmax.reduce(both)])
        origins = origin_of(ends)
    if numbers.ndim == 2 and width <= MOST_BINNED:
        distinct = [np.count_nonzero(~np.isnan(pd.unique(c))) for c in sample(numbers, rows).T]
    return tuple(origins.tolist()), tuple(min(int(count), MOST_BINS + 1) for count in distinct)
