"""`Schema`: the columns that training saw, by which any later rows are read."""

import dataclasses
import unicodedata
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from fitjax.data.columns import as_categories, as_numbers, decimal_of, find_column
from fitjax.data.dates import as_times
from fitjax.data.inputs import Inputs, as_frame, as_sparse, finite, is_sparse, reshaped
from fitjax.data.source import AS_FOUND, Format
from fitjax.data.text import as_text, as_tokens, holds_lists
from fitjax.errors import InputError, listing

Kind = Literal["number", "category", "date", "text", "tokens", "sparse", "image"]
USUAL_TARGETS = ("target", "label", "class")
WORDY = ("text", "tokens", "sparse")


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns of a source, and the kind of each.

    Attributes:
        columns: Every column of the source, in its order. Unnamed ones are called by position.
        target: The one that holds the labels, or the several, if any does.
        features: The kind of each input column.
        shape: The shape of a row, where the inputs were an array.
        decimal: The decimal mark, if the user stated it or the table showed it.
        has_names: Whether the source named its columns.
        encoding: Of the words, if the user chose one.
        max_words: Likewise, how many are told apart.
        max_length: Likewise, of a sequence.
        day_first: For each column of dates, whether days come before months, if that is known.
        charset: The code page of its file, if that was not Unicode.
        separator: Of its file. Rows that have another were saved elsewhere, and may differ in more.
    """

    columns: tuple[str, ...]
    target: str | tuple[str, ...] | None
    features: Mapping[str, Kind]
    shape: tuple[int, ...] | None = None
    decimal: str | None = None
    has_names: bool = True
    encoding: str | None = None
    max_words: int | None = None
    max_length: int | None = None
    day_first: Mapping[str, bool | None] = dataclasses.field(default_factory=dict)
    charset: str | None = None
    separator: str | None = None

    @property
    def kind(self) -> Literal["table", "text", "images"]:
        return "images" if self.named("image") else "text" if self.named(*WORDY) else "table"

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target or ()

    @property
    def lone_text(self) -> str | None:
        """The column of text or of token ids, if the model reads nothing else."""
        found = self.named("text", "tokens")
        return found[0] if found and len(self.features) == 1 else None

    def named(self, *kinds: str) -> list[str]:
        """The features of these kinds."""
        return [name for name, kind in self.features.items() if kind in kinds]

    def conform(self, inputs: Inputs, format: Format = AS_FOUND) -> Inputs:
        """Take the features from new rows, in the order and with the types of training."""
        if self.shape is None:
            if (numbers := self._by_position(inputs)) is not None:
                return numbers
            frame = self._named(inputs)
            format = format._replace(decimal=self.decimal_in(frame, format))
            found = {name: self._feature(frame, name, format) for name in self.features}
            return pd.DataFrame(found, copy=False)
        if isinstance(inputs, pd.DataFrame) and len(self.shape) > 1:
            raise InputError(
                f"The model reads {'images' if self.kind == 'images' else 'arrays'} of shape "
                f"{self.shape}, not a table or text. Give an array, or image files alone."
            )
        if isinstance(inputs, pd.DataFrame):
            frame = named(inputs)
            inputs = frame.apply(as_numbers, decimal=self.decimal_in(frame, format)).to_numpy(
                np.float64
            )
        if (
            self.kind == "images"
            and inputs.ndim > 2
            and _sides(inputs.shape[1:]) == _sides(self.shape)
        ):
            inputs = reshaped(inputs, self.shape)
        if inputs.shape[1:] != self.shape:
            raise InputError(
                f"These rows have shape {inputs.shape[1:]}, but the model was trained on rows of "
                f"shape {self.shape}. Give the same features, in the same order."
            )
        if self.named("sparse"):
            return finite(as_sparse(inputs))
        return finite(inputs.toarray() if is_sparse(inputs) else inputs)  # type: ignore[union-attr]

    def decimal_in(self, frame: pd.DataFrame, format: Format) -> str | None:
        """The mark of new rows. Columns that the model does not read have no say."""
        names = {name.lower() for name in (*self.named("number"), *self.targets)}
        read = frame.loc[
            :,
            [
                not self.has_names or str(c).strip().lower() in names or not isinstance(c, str)
                for c in frame.columns
            ],
        ]
        usual = self.decimal if format.separator in (None, self.separator) else None
        return format.decimal or decimal_of(read, format.separator, usual)

    def labels(self, inputs: Inputs) -> pd.DataFrame:
        """The target columns of new rows."""
        if self.target is not None and self.shape is None:
            frame = self._named(inputs)
            if {name.lower() for name in self.targets} <= set(map(str.lower, frame.columns)):
                return frame[[find_column(name, frame.columns) for name in self.targets]]
        where = "" if self.target is None else f", or include the column {self.target!r}"
        raise InputError(f"These rows come without labels. Pass them as `y`{where}.")

    def names_for(self, width: int) -> list[str]:
        """What unnamed columns must be: all of them, all but the target, or the features."""
        without_target = [name for name in self.columns if name not in self.targets]
        choices = (list(self.columns), without_target, list(self.features))
        return next((names for names in choices if len(names) == width), [])

    def is_header(self, cells: list[str]) -> bool:
        """Whether a row of a text file names most of the features."""
        given = {cell.strip().lower() for cell in cells}
        found = sum(name.lower() in given for name in self.features)
        return self.has_names and 2 * found > len(self.features)

    def _by_position(self, inputs: Inputs) -> np.ndarray | None:
        """The features from an array, if all are numbers. A frame would cost a millisecond."""
        is_array = isinstance(inputs, np.ndarray) and inputs.ndim == 2
        if (
            is_array
            and {*self.features.values()} == {"number"}
            and (names := self.names_for(inputs.shape[1]))
        ):
            place = {name: i for i, name in enumerate(names)}
            return finite(inputs[:, [place[name] for name in self.features]])
        return None

    def _named(self, inputs: Inputs) -> pd.DataFrame:
        if inputs.ndim != 2:
            raise InputError(
                f"The model reads a table, but these inputs have shape {inputs.shape}."
            )
        frame = as_frame(inputs)
        if self.named("tokens") == list(self.features) and not has_names(frame):
            is_lists = frame.shape[1] == 1 and holds_lists(frame[0])
            frame = pd.DataFrame({0: frame[0] if is_lists else list(frame.to_numpy())})
        if self.lone_text and frame.shape[1] == 1:  # it needs no name, but must hold words
            name, cells = next(frame.items())
            if name not in self.targets and not pd.api.types.is_numeric_dtype(cells):
                return frame.set_axis([self.lone_text], axis=1).reset_index(drop=True)
            if not has_names(frame):
                raise InputError("The model reads text, but these rows hold numbers. Give strings.")
        by_number = self.has_names and self.features.keys() <= set(map(str, frame.columns))
        if has_names(frame) or (by_number and isinstance(inputs, pd.DataFrame)):
            return named(frame)
        if names := self.names_for(frame.shape[1]):
            return frame.set_axis(names, axis=1).reset_index(drop=True)
        raise InputError(
            f"These rows have {frame.shape[1]} unnamed columns, but the model reads "
            f"{len(self.features)}: {listing(self.features)}. Add a header, or give just those."
        )

    def _feature(self, frame: pd.DataFrame, name: str, format: Format) -> pd.Series:
        if name not in frame.columns:
            alike = [column for column in frame.columns if column.lower() == name.lower()]
            if len(alike) != 1:
                raise InputError(
                    f"The model reads the column {name!r}, but these rows have only "
                    f"{listing(frame.columns)}. Add it; its cells may be empty."
                )
        cells = frame[name if name in frame.columns else alike[0]]
        if self.features[name] == "number":
            return as_numbers(cells, format.decimal)
        if self.features[name] == "date":
            return as_times(
                cells, self.day_first.get(name) if format.day_first is None else format.day_first
            )
        return READERS[self.features[name]](cells)


READERS = {"category": as_categories, "text": as_text, "tokens": as_tokens}


def _sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, 1)[:3] if len(shape) == 2 else shape


def has_names(frame: pd.DataFrame) -> bool:
    return list(frame.columns) != list(range(frame.shape[1]))


def named(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with rows numbered from 0, and a distinct text name for every column."""
    names = pd.Index(
        [
            unicodedata.normalize("NFC", str(name)).strip() or f"Unnamed: {i}"
            for i, name in enumerate(frame.columns)
        ]
    )
    if names.has_duplicates:
        raise InputError(
            f"More than one column is called {listing(names[names.duplicated()].unique())}. "
            "Give each its own name."
        )
    return frame.set_axis(names, axis=1).reset_index(drop=True)
