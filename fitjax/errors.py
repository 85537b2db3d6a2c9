"""How fitjax objects to its input, and says that training failed."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The data or a setting cannot be used. The message gives the cause and the cure."""


class MissingFileError(InputError, FileNotFoundError):
    """A file or a saved run is not where it was said to be."""


class TrainingError(RuntimeError):
    """Training ran, but left no model to hand over."""


class DataWarning(UserWarning):
    """The data can be used, but something about it limits what the result means."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    words = [text if len(text := str(name)) <= 300 else f"{text[:60]}..." for name in names]
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among the known ones, with the likeliest of them."""
    choices = [str(choice) for choice in known]
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"There is no {kind} {name!r}.{hint} Choose from: {listing(choices, 50)}.")


def reason_of(error: Exception) -> str:
    """Of a failed write. TensorStore raises a ValueError, with its details in brackets."""
    return getattr(error, "strerror", None) or str(error).split(" [")[0]
