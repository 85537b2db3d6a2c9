"""Where each array sits among the devices, and the way there and back."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from fitjax import hosts
from fitjax.config import COUNT
from fitjax.engine.state import State
from fitjax.errors import InputError
from fitjax.models.model import Weights
from fitjax.paths import PyTree


@dataclasses.dataclass(frozen=True)
class Devices:
    """A mesh with the axes `member` and `data`.

    Attributes:
        shards_weights: Whether `data` divides the weights and the optimiser's state too.
    """

    mesh: Mesh
    shards_weights: bool = False

    @classmethod
    def of_shape(cls, shape: tuple[int, int], shards_weights: bool) -> "Devices":
        devices = jax.devices()
        is_pair = np.shape(shape) == (2,) and all(map(COUNT.test, shape))
        fewest = len(devices) if hosts.count() > 1 else 1  # every host must take part
        if not is_pair or not fewest <= math.prod(shape) <= len(devices):
            raise InputError(
                "`mesh` must be two counts, for members and for data, whose product is "
                f"{'at most ' * (fewest == 1)}the {len(devices)} device(s) here, not {shape!r}."
            )
        if shards_weights and shape[1] == 1:
            raise InputError(
                "`shard_weights` divides them over the devices for data, and there is only one. "
                "Leave it out, or use more devices."
            )
        grid = np.array(devices[: math.prod(shape)]).reshape(shape)
        return cls(Mesh(grid, ("member", "data"), axis_types=(AxisType.Auto,) * 2), shards_weights)

    def along(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def by_member(self, tree: PyTree) -> PyTree:
        """A sharding for each array of a tree whose first axes are over members."""

        def of(node: Any) -> PyTree:
            if self.shards_weights and holds_weights(node):
                return jax.tree.map(lambda leaf: self._divided(leaf.shape), node)
            return jax.tree.map(lambda _: self.along("member"), node)

        def holds_weights(node: Any) -> bool:
            return isinstance(node, State | Weights)

        return jax.tree.map(of, tree, is_leaf=holds_weights)

    def by_row(self, shape: tuple[int, ...]) -> NamedSharding:
        """For an array over `(members, ..., rows)`, and any axes of a row after those."""
        is_even = shape[-1] % self.mesh.shape["data"] == 0
        return self.along("member", *[None] * (len(shape) - 2), "data" if is_even else None)

    def _divided(self, shape: tuple[int, ...]) -> NamedSharding:
        """Along the longest axis that divides evenly. With none, each device has a copy."""
        even = [axis for axis in range(1, len(shape)) if shape[axis] % self.mesh.shape["data"] == 0]
        if not even:
            return self.along("member")
        return self.along("member", *[None] * (max(even, key=shape.__getitem__) - 1), "data")

    def __str__(self) -> str:
        members, data = self.mesh.shape.values()
        parts = [f"members over {members}"] * (members > 1)
        parts += [f"each batch{' and the weights' * self.shards_weights} over {data}"] * (data > 1)
        where = f" on {hosts.count()} hosts" * (hosts.count() > 1)
        kind = self.mesh.devices.flat[0].device_kind
        return ", ".join([f"{self.mesh.size} x {kind}{where}", *parts])


def put(tree: PyTree, shardings: PyTree) -> PyTree:
    """Arrays that every host has, given a sharding for each or one for all."""
    if hosts.count() == 1:
        return jax.device_put(tree, shardings)
    return jax.tree.map(
        lambda leaf, sharding: read(np.asarray(leaf).__getitem__, np.shape(leaf), sharding),
        tree,
        jax.tree.broadcast(shardings, tree),
    )


def read(part: Callable[[Any], np.ndarray], shape: tuple[int, ...], sharding: Any) -> jax.Array:
    """An array of which this host reads only the parts that its own devices hold."""
    return jax.make_array_from_callback(shape, sharding, part)


def fetch(tree: PyTree) -> PyTree:
    """Whole arrays on every host. They pass through the devices one at a time."""
    if hosts.count() == 1:
        return jax.device_get(tree)
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(tree, tiled=True)
