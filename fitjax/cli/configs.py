"""YAML, in a config file or as a flag's value."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jsonargparse
import yaml

from fitjax.charsets import charset_of
from fitjax.errors import InputError, unknown

MOST_BYTES, MOST_VALUES, MOST_DEPTH = 2**18, 100_000, 20


def read_config(path: Path, known: Mapping[str, tuple[dict[str, Any], str]]) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the config {path}: {error.strerror}. Check the path."
        ) from error
    if len(raw) > MOST_BYTES or not (charset := charset_of(raw)):
        raise InputError(f"{path} is no config. Give YAML text of up to {MOST_BYTES >> 10} kB.")
    config = _parsed(raw.decode(charset).removeprefix("\ufeff"), str(path))
    if not isinstance(config, dict):
        raise InputError(f"{path} must map options to values, as in `l2: 1e-3`.")
    model = config.pop("model", {})
    fields = model if isinstance(model, dict) else {"name": model}
    config |= {f"model.{name}": value for name, value in fields.items()}
    options = {}
    for name, value in config.items():
        is_known = name in known or str(name).startswith(("model.", "augment.", "extra."))
        if name == "config" or not is_known:
            raise InputError(f"In {path}: {unknown('option', name, known.keys() - {'config'})}")
        kind = known[name][0].get("type") if name in known else None
        if value is not None or kind is value_of:  # else the key was left blank
            options[name] = (
                str(value) if kind is str else value if name == "target" else _nulls(value)
            )
    return options


def value_of(text: Any) -> Any:
    """Of a flag."""
    return _nulls(_parsed(text, text[:60]) if isinstance(text, str) else text)


def _parsed(text: str, source: str) -> Any:
    """YAML in which `1e-3` is a number."""
    try:
        _check_size(text, source)
        return jsonargparse.get_loader("yaml")(text)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        hint = " Put a path with backslashes in single quotes." * ("escape" in str(error))
        raise InputError(
            f"{source} is not valid YAML: {' '.join(str(error).split())}.{hint}"
        ) from error


def _check_size(text: str, source: str) -> None:
    """Before anything is built, since a few aliases can stand for billions of values."""
    values, sizes, opened = 0, dict[str, int](), list[tuple[Any, int, list[Any]]]()
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            start, before, items = opened.pop()
            sizes[start.anchor] = values - before
            keys = (
                [key for key in items[::2] if key]
                if isinstance(start, yaml.MappingStartEvent)
                else []
            )
            if len(set(keys)) < len(keys):
                twice = max(keys, key=keys.count)
                raise InputError(f"{source} sets {twice!r} twice. Leave one out.")
        elif isinstance(event, yaml.NodeEvent):
            is_alias = isinstance(event, yaml.AliasEvent)
            is_within_itself = is_alias and any(
                event.anchor == start.anchor for start, *_ in opened
            )
            values += (
                MOST_VALUES
                if is_within_itself
                else sizes.get(event.anchor or "", 1)
                if is_alias
                else 1
            )
            for *_, items in opened[-1:]:
                items.append(getattr(event, "value", None))
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event, values - 1, []))
        if values > MOST_VALUES or len(opened) > MOST_DEPTH:
            raise InputError(
                f"{source} expands to over {MOST_VALUES:,} values, or nests over {MOST_DEPTH} "
                "deep. Check its aliases and brackets."
            )


def _nulls(value: Any) -> Any:
    """`none` is how people spell YAML's `null`."""
    if isinstance(value, dict):
        return {key: _nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_nulls, value))
    return None if value in ("none", "None") else value
