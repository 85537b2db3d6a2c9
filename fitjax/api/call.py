"""How a command was called, so that advice can be a call to paste."""

import ast
import dataclasses
import functools
import json
import re
import shlex
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeVar, cast

from fitjax.config import DEFAULTS, Recipe

Function = TypeVar("Function", bound=Callable[..., Any])
# What only some commands take, and so cannot be carried over to another.
PARTICULAR = (
    "checkpoint_every", "grid", "ingredients", "over", "repeats", "resamples", "seeds", "ship",
    "space", "trials", "values", "wave",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Call:
    """A command with its options, in the language that the user spoke.

    Attributes:
        command: As the command line names it.
        options: By their names in Python.
        data: The path that was typed, or the names that stand for the arguments in Python.
        in_shell: Whether it came from the command line.
        model: What stands for the model in Python.

    >>> print(Call("fit", {"l2": 0.1, "patience": None}, "my table.csv", True).then("cv", cv=10))
    fitjax cv 'my table.csv' --l2 0.1 --patience none --cv 10
    """

    command: str
    options: Mapping[str, Any]
    data: str = "data"
    in_shell: bool = False
    model: str = "model"

    def then(self, command: str | None = None, /, **changes: Any) -> "Call":
        """This call, or another command on the same data and model, with some options changed."""
        command = command or self.command

        def carries(name: str, value: Any) -> bool:
            if name == "cv":  # a splitter of the user's own may be all that prevents a leak
                return not isinstance(value, int)
            if name == "validation":  # a study has no use for rows of the user's own
                return isinstance(value, float | None)
            return name not in PARTICULAR

        kept = {k: v for k, v in self.options.items() if command == self.command or carries(k, v)}
        return dataclasses.replace(self, command=command, options=kept | changes)

    def without(self, *names: str) -> "Call":
        options = {name: value for name, value in self.options.items() if name not in names}
        return dataclasses.replace(self, options=options)

    def __str__(self) -> str:
        if self.in_shell:
            flags = [word for item in self.options.items() for word in _flag(*item)]
            data = f"./{self.data}" if self.data.startswith("-") else self.data
            return shlex.join(["fitjax", self.command, data, *flags])
        keywords = [_keyword(*item) for item in self.options.items()]
        function = "cross_validate" if self.command == "cv" else self.command
        return f"fj.{function}({', '.join([self.model, self.data, *keywords])})"


def recorded(command: str) -> Callable[[Function], Function]:
    """Pass a function its own `call`, unless it was given one."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def with_call(*args: Any, **keywords: Any) -> Any:
            given = {k: v for k, v in keywords.items() if k not in ("model", "data", "y", "out")}
            recipe = given.pop("recipe", None)
            given = (recipe.changes() if isinstance(recipe, Recipe) else {}) | given
            labels = args[2] if len(args) > 2 else keywords.get("y")
            call = Call(command, given, "data" if labels is None else "X, y")
            return function(*args, **{"call": call} | keywords)

        return cast(Function, with_call)

    return decorate


def _flag(name: str, value: Any) -> list[str]:
    def word(value: Any) -> str:
        if isinstance(value, str):
            return value
        return "none" if value is None else json.dumps(value, ensure_ascii=False)

    def entry(key: str, values: Any) -> str:
        listed = values if isinstance(values, list | tuple) else [values]
        return f"{key}={','.join(word(one).replace(', ', ',') for one in listed)}"

    flag = "--model" if name == "model.name" else f"--{name}"
    if name in ("grid", "space") and isinstance(value, Mapping):
        words = [entry(*item) for item in value.items()]
    elif name in ("seeds", "values") and isinstance(value, list | tuple):
        words = [word(value)]
    elif isinstance(value, list | tuple) and (name == "freeze" or name not in (*DEFAULTS, "grid")):
        words = list(map(word, value))
    else:
        words = [word(value)]
    if any(re.match(r"-(?![\d.]+$)", one) for one in words):  # else it would be read as a flag
        return [f"{flag}={one}" for one in words]
    return [flag, *words] if words else []


def _keyword(name: str, value: Any) -> str:
    """A value that cannot be written out, such as an array, is called by its keyword's name."""
    is_named = isinstance(value, FunctionType) and value.__name__.isidentifier()
    text = repr(value) if isinstance(value, str | int | float | dict | list | tuple | None) else "?"
    try:
        ast.literal_eval(text if len(text) < 400 else "?")
    except (SyntaxError, ValueError):
        text = value.__name__ if is_named else name.rpartition(".")[2]
    return f"**{{{name!r}: {text}}}" if "." in name else f"{name}={text}"
