"""Paths such as `Dense_0/kernel`, and the globs that give them strengths."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import jax

from fitjax.errors import InputError, listing

PyTree = Any


def path_name(path: jax.tree_util.KeyPath) -> str:
    # NNX keeps each array in a variable's `value`, which is no part of its name.
    return jax.tree_util.keystr(path, simple=True, separator="/").removesuffix("/value")


def by_path(tree: PyTree) -> dict[str, Any]:
    """The leaves of a tree, by name."""
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def match(globs: Mapping[str, Any], paths: Iterable[str]) -> dict[str, Any]:
    """Give each path the value of the last glob that matches it, and leave out the rest."""
    paths = list(paths)
    values: dict[str, Any] = {}
    for glob, value in globs.items():
        found = [glob] if glob in paths else [path for path in paths if fnmatchcase(path, glob)]
        if not found:
            raise InputError(
                f"The pattern {glob!r} matches nothing. Match some of: {listing(paths, 30)}."
            )
        values |= dict.fromkeys(found, value)
    return values


def strengths_by_path(strength: Any, params: PyTree) -> dict[str, Any]:
    """Spread a number over every `kernel` and `embedding`, or a mapping over what it matches."""
    paths = by_path(params)
    if isinstance(strength, Mapping):
        return match(strength, paths)
    return {path: strength for path in paths if path.rpartition("/")[2] in ("kernel", "embedding")}


def map_selected(
    function: Callable[..., Any], values: Mapping[str, Any], tree: PyTree, *rest: PyTree
) -> PyTree:
    """Replace each leaf that has a value by `function(value, leaf, *its peers in rest)`."""

    def visit(path: jax.tree_util.KeyPath, leaf: Any, *peers: Any) -> Any:
        name = path_name(path)
        return function(values[name], leaf, *peers) if name in values else leaf

    return jax.tree.map_with_path(visit, tree, *rest)
