"""What kind each input column is: numbers, categories, text or token ids."""

import dataclasses
from typing import Any

import pandas as pd

from fitjax.config import COUNT
from fitjax.data import columns
from fitjax.data import text as texts
from fitjax.data.schema import READERS, WORDY, Kind, Schema
from fitjax.errors import InputError, listing, unknown


def typed(
    frame: pd.DataFrame, schema: Schema, categorical: list[str], text: list[str]
) -> tuple[pd.DataFrame, Schema]:
    """Decide which columns are numbers, categories, texts or token ids."""
    settled: dict[str, Any] = {**schema.features, **dict.fromkeys(categorical, "category")}
    settled |= dict.fromkeys(text, "text")

    def read(name: str, cells: pd.Series) -> tuple[Kind, pd.Series]:
        kind: Kind = settled[name]
        if kind == "number" and texts.holds_lists(cells):
            kind = "tokens"
        elif kind == "number" and texts.is_text(cells):
            kind = "text"
        if kind != "number":
            return kind, READERS[kind](cells)
        values = columns.interpret(cells, schema.decimal)
        if pd.api.types.is_numeric_dtype(values):
            return kind, values
        # Short phrases are text too, where they are all that there is to read.
        phrases = values.str.contains(" ").mean() if frame.shape[1] == 1 else 0
        is_alone = phrases > 0.5 or (phrases > 0 and columns.is_id(values))
        return ("text", texts.as_text(cells)) if is_alone else ("category", values)

    found = {name: read(name, cells) for name, cells in frame.items()}
    schema = dataclasses.replace(schema, features={n: k for n, (k, _) in found.items()}, shape=None)
    if schema.named("tokens") and len(lists := schema.named(*WORDY)) > 1:
        raise InputError(
            f"Token ids cannot be joined with other words. Drop some of {listing(lists)}."
        )
    return pd.DataFrame({name: cells for name, (_, cells) in found.items()}), schema


def with_encoding(
    schema: Schema, encoding: str | None, max_words: int | None, max_length: int | None
) -> Schema:
    asked: dict[str, Any] = {"encoding": encoding, "max_words": max_words, "max_length": max_length}
    asked = {name: value for name, value in asked.items() if value is not None}
    if asked and schema.kind != "text":
        raise InputError(
            f"`{next(iter(asked))}` is for text, and no column was read as text. Name one under "
            "`text`."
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
