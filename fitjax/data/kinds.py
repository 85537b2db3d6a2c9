"""What kind each input column is: numbers, categories, dates, text or token ids."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import pandas as pd

from fitjax.config import COUNT
from fitjax.data import columns, dates
from fitjax.data import text as texts
from fitjax.data.schema import READERS, WORDY, Kind, Schema
from fitjax.errors import InputError, listing, unknown


def typed(
    frame: pd.DataFrame, schema: Schema, asked: Mapping[str, Kind], day_first: bool | None
) -> tuple[pd.DataFrame, Schema]:
    """Decide which columns are numbers, categories, dates, texts or token ids."""
    settled, orders = {**schema.features, **asked}, dict(schema.day_first)

    def read(name: str, cells: pd.Series) -> tuple[Kind, pd.Series]:
        kind: Kind = settled[name]
        if kind == "number" and not pd.api.types.is_numeric_dtype(cells):
            tests: dict[Kind, Any] = {
                "tokens": texts.holds_lists,
                "date": dates.are_dates,
                "text": texts.is_text,
            }
            kind = next((found for found, test in tests.items() if test(cells)), kind)
        if kind == "date":
            if name not in orders:
                shown = dates.day_first_in(cells)
                orders[name] = usual_order() if shown is None else shown
            return kind, dates.as_times(cells, orders[name])
        if kind != "number":
            return kind, READERS[kind](cells)
        values = columns.interpret(cells, schema.decimal)
        if pd.api.types.is_numeric_dtype(values):
            # All that a column of ticks and blanks says is which are blank.
            is_ticks = values.hasnans and values.min() == values.max()
            return ("category", columns.as_categories(cells)) if is_ticks else (kind, values)
        # Short phrases are text too, where they are all that there is to read.
        phrases = values.str.contains(" ").mean() if frame.shape[1] == 1 else 0
        is_alone = phrases > 0.5 or (phrases > 0 and columns.is_id(values))
        return ("text", texts.as_text(cells)) if is_alone else ("category", values)

    @functools.cache
    def usual_order() -> bool | None:
        """The user's, or else that of the other columns."""
        shown = {dates.day_first_in(c) for _, c in frame.items() if dates.are_dates(c)} - {None}
        return shown.pop() if day_first is None and len(shown) == 1 else day_first

    found = {name: read(name, cells) for name, cells in frame.items()}
    schema = dataclasses.replace(schema, day_first=orders)
    schema = dataclasses.replace(schema, features={n: k for n, (k, _) in found.items()}, shape=None)
    if schema.named("tokens") and len(lists := schema.named(*WORDY)) > 1:
        raise InputError(
            f"Token ids cannot be joined with other words. Drop some of {listing(lists)}."
        )
    return pd.DataFrame({name: cells for name, (_, cells) in found.items()}, copy=False), schema


def with_encoding(
    schema: Schema, encoding: str | None, max_words: int | None, max_length: int | None
) -> Schema:
    asked: dict[str, Any] = {"encoding": encoding, "max_words": max_words, "max_length": max_length}
    asked = {name: value for name, value in asked.items() if value is not None}
    if asked and schema.kind != "text":
        raise InputError(
            f"`{next(iter(asked))}` is for text, and no column was read as text. Name one under "
            f"`text`.{' That of a file is its `charset`.' * ('encoding' in asked)}"
        )
    if encoding not in (None, *texts.ENCODINGS):
        raise unknown("encoding", encoding, texts.ENCODINGS)
    for name in asked.keys() - {"encoding"}:
        COUNT.check(name, asked[name])
        asked[name] = int(asked[name])
    schema = dataclasses.replace(schema, **asked)
    if schema.max_length and schema.encoding != "sequence":
        raise InputError("`max_length` has no effect without the `encoding` sequence.")
    if schema.encoding == "sequence" and (schema.named("sparse") or (schema.max_words or 3) < 3):
        raise InputError("A sequence needs texts or token ids, and `max_words` of at least 3.")
    return schema
