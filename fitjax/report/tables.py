"""Tables as files."""

import re
from typing import Any

import pandas as pd

# What a spreadsheet would run. A signed number, or a lone sign, is not a formula.
FORMULA = re.compile(r"[=@\t\r].|[-+](?!\d*\.?\d+([eE][-+]?\d+)?$).", re.DOTALL)


def csv_bytes(table: pd.DataFrame) -> bytes:
    """CSV in UTF-8. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell

    safe = table.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else c.map(as_text))
    return safe.rename(columns=as_text).to_csv(index=False, lineterminator="\n").encode()
