"""The ways to write `Recipe.augment`, and the one form in which it is kept."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from fitjax.errors import InputError, unknown

# Each one's usual strength, and its greatest.
AUGMENTATIONS = {
    "flip": (0.5, 1),
    "vertical_flip": (0.5, 1),
    "rotation": (0.1, 0.5),
    "zoom": (0.1, 0.9),
    "shift": (0.1, 1),
    "crop": (0.2, 0.9),
    "brightness": (0.2, 1),
    "contrast": (0.2, 1),
    "noise": (0.05, 1),
    "cutout": (0.5, 1),
    "mixup": (0.2, 100),
    "cutmix": (1.0, 100),
}
PREFIX = "augment."  # of a grid key that sets one of them
Augment = Mapping[str, float | Callable[..., Any]]


def read_augment(asked: Any) -> Augment | None:
    """A strength or a user's function for each name, less those that are off.

    >>> read_augment(["flip", "rotation=0.05", {"zoom": 0}])
    {'flip': 0.5, 'rotation': 0.05}
    """
    found = {name: _checked(name, value) for name, value in _entries(asked).items()}
    return {name: value for name, value in found.items() if value} or None


def _entries(asked: Any) -> dict[str, Any]:
    if isinstance(asked, Mapping):
        return dict(asked)
    if callable(asked):
        return {"function": asked}
    if isinstance(asked, bool | None):
        return {"flip": asked, "shift": asked}
    if isinstance(asked, str):
        pairs = (word.partition("=") for word in asked.replace(",", " ").split())
        return {name: value or True for name, _, value in pairs}
    if not isinstance(asked, list | tuple) or sum(map(callable, asked)) > 1:
        raise InputError(
            "`augment` must map names to strengths or to functions, as in {'flip': True, "
            f"'rotation': 0.1}}; or list names; or be one function. It is {asked!r:.80}."
        )
    return {name: value for each in asked for name, value in _entries(each).items()}


def _checked(name: Any, value: Any) -> Any:
    if callable(value) and isinstance(value, Hashable) and name not in AUGMENTATIONS:
        return value
    if isinstance(value, bool | None) and not value:
        return None
    if name not in AUGMENTATIONS:
        raise unknown("augmentation", name, AUGMENTATIONS)
    usual, most = AUGMENTATIONS[name]
    try:
        strength = usual if value is True else float(value)
    except (TypeError, ValueError):
        strength = math.nan
    if not 0 <= strength <= most:
        hint = " It is a share of a turn: 0.1 is 36 degrees." * (name == "rotation")
        raise InputError(f"`augment.{name}` must be from 0 to {most}, not {value!r:.80}.{hint}")
    return strength
