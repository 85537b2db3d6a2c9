"""Numbers and settings as people read them."""

import math
import re
from collections.abc import Mapping
from typing import Any, TypeGuard

REFERENCE = "reference: "  # begins the name of a row that is no network


def is_number(value: Any) -> TypeGuard[float]:
    """JSON holds NaN and infinity as null."""
    return value is not None and math.isfinite(value)


def number(value: float | None, digits: int = 4) -> str:
    """To so many significant digits, and never shorter than a whole number.

    >>> number(0.5, 3), number(12345.6, 2), number(None)
    ('0.500', '12,346', 'n/a')
    """
    if not is_number(value):
        return "n/a"
    if value == 0 or 10 ** (digits - 1) <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".removesuffix(".")


def setting_text(value: Any) -> str:
    if isinstance(value, tuple) and hasattr(value, "update"):
        return value.update.__qualname__.partition(".")[0]  # what made this optax transformation
    if isinstance(value, list | tuple):
        return "-".join(map(setting_text, value))
    if isinstance(value, Mapping) and "python" in value:
        return str(value["python"])
    if isinstance(value, Mapping):
        return ",".join(f"{name}={setting_text(item)}" for name, item in value.items())
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return f"{value:g}" if isinstance(value, float) else str(value)


def labels_text(labels: Mapping[str, Any]) -> str:
    """A row of a study's summary, by name.

    >>> labels_text({"l2": 0.001, "model.hidden": (8, 8)})
    'l2=0.001 model.hidden=8-8'
    """
    for name in ("remedy", "variant"):
        if name in labels:
            return str(labels[name])
    if "trial" in labels:
        return f"trial {labels['trial']}"
    return settings_text(labels)


def settings_text(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={setting_text(value)}" for name, value in settings.items())


def printable(text: str) -> str:
    """On one line, and without the control codes that a terminal obeys and XML refuses."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]", " ", text)
