"""`Source`: what a reader found, before its columns are given a meaning."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fitjax.charsets import read_charset
from fitjax.config import SWITCH
from fitjax.data.inputs import Inputs
from fitjax.errors import InputError


class Format(NamedTuple):
    """What the user says about a file. None leaves it to be found out."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    charset: str | None = None
    sheet: str | int | None = None
    day_first: bool | None = None
    as_text: bool = False  # where spelling matters, as in codes, of which 1.10 is not 1.1


AS_FOUND = Format()


class Source(NamedTuple):
    """Rows, and whatever their source knows of them.

    Attributes:
        split: `train`, `validation` or `test` for each row.
        task: Where the source itself says that its labels are classes.
        text: Columns that it says are text.
        files: Each row's, for images.
        notes: What the user should know before training.
        format: Of its file, with the separator and the charset that were found.
    """

    name: str
    inputs: Inputs
    labels: Any = None
    split: np.ndarray | None = None
    task: str | None = None
    text: Sequence[str] = ()
    files: Sequence[str] = ()
    notes: Sequence[str] = ()
    format: Format = AS_FOUND


def read_format(
    header: Any = None,
    separator: Any = None,
    decimal: Any = None,
    charset: Any = None,
    sheet: Any = None,
    day_first: Any = None,
) -> Format:
    SWITCH.or_none().check("header", header)
    SWITCH.or_none().check("day_first", day_first)
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(separator), separator)
    if separator is not None and not re.fullmatch(r"[\t ,;|:~#@!]", str(separator)):
        raise InputError(
            f"`separator` must be tab, space, or one of ,;|:~#@! and not {separator!r}."
        )
    if decimal not in (None, ".", ","):
        raise InputError(f"`decimal` must be '.' or ',', not {decimal!r}.")
    return Format(header, separator, decimal, charset and read_charset(charset), sheet, day_first)
