"""`Source`: what a reader found, before its columns are given a meaning."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fitjax.data.inputs import Inputs


class Source(NamedTuple):
    """Rows, and whatever their source knows of them.

    Attributes:
        split: `train`, `validation` or `test` for each row.
        task: Where the source itself says that its labels are classes.
        text: Columns that it says are text.
        files: Each row's, for images.
        notes: What the user should know before training.
    """

    name: str
    inputs: Inputs
    labels: Any = None
    split: np.ndarray | None = None
    task: str | None = None
    text: Sequence[str] = ()
    files: Sequence[str] = ()
    notes: Sequence[str] = ()
