"""Where a user's functions go, what they are given, and whose line it was when one fails."""

import contextlib
import inspect
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fitjax.errors import InputError

# The fields of a recipe that take functions, with the arguments that those always get.
POINTS = {
    "loss": ("outputs", "targets"),
    "penalty": ("params",),
    "activity_penalty": ("activations",),
    "layer_noise": ("key", "x"),
    "gradient": ("gradients", "params", "gradient_at"),
    "gradient_transform": (),
    "update_transform": (),
    "average": (),
    "stop_rule": ("record",),
    "augment": ("key", "example"),
}
RESERVED = (
    "key",
    "epoch",
    "layer",
    "fold",
    "repeat",
    "status",
    "setting",
    "members",
    "bias",
    "variance",
    "difference",
    "outcome",
    "trial",
    "variant",
    "remedy",
)
EXTRA = "extra."  # of a grid key that sets one of a user's hyperparameters


def is_transform(value: Any) -> bool:
    """Whether it is optax's pair of functions, which is a tuple."""
    return isinstance(value, tuple) and hasattr(value, "init") and hasattr(value, "update")


def functions_in(value: Any) -> tuple[Any, ...]:
    """Those that a field holds: none, one or several."""
    if callable(value) or is_transform(value):
        return (value,)
    each = value.values() if isinstance(value, Mapping) else value if type(value) is tuple else ()
    return tuple(one for one in each if callable(one) or is_transform(one))


def positional(point: str, function: Any) -> int:
    """How many arguments a function gets by position. A stopping rule's class gets none."""
    return 0 if isinstance(function, type) and point == "stop_rule" else len(POINTS[point])


def named_parameters(
    function: Any, positional: int, extra: Mapping[str, Any], known: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """The values that a function names after its positional arguments. `**` gets all of `extra`."""
    if is_transform(function):
        return {}
    parameters = list(inspect.signature(function).parameters.values())[positional:]
    given = {**extra, **known}
    found = {p.name: given[p.name] for p in parameters if p.name in given}
    return {**extra, **found} if any(p.kind == p.VAR_KEYWORD for p in parameters) else found


@contextlib.contextmanager
def explained(rule: str) -> Iterator[None]:
    """Turn a failure in tracing a user's function into a message with the rule and their line."""
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise InputError(f"{rule} This happened{_users_line(error)}: {cause}") from error


def _users_line(error: BaseException) -> str:
    theirs = (
        *map(sysconfig.get_path, ("stdlib", "purelib")),
        f"{Path(__file__).parent}/",
        "<frozen",
    )
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(theirs)]
    return f" in {own[-1].filename}, line {own[-1].lineno}, `{own[-1].line}`" if own else ""
