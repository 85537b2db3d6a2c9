"""Augmentation of one image, `(height, width, channels)` from 0 to 1, and mixing within a batch.

Each strength may be traced, and 0 is the identity. Use `jax.vmap` for a key an image.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fitjax.regularize.noise import gaussian_noise

MOVES = ("rotation", "zoom", "shift", "crop")


def flip(key: jax.Array, image: jax.Array, chance: ArrayLike = 0.5, axis: int = 1) -> jax.Array:
    """Mirror left and right with this chance, or top and bottom along `axis` 0."""
    return jnp.where(jax.random.uniform(key) < chance, jnp.flip(image, axis), image)


def warp(
    key: jax.Array,
    image: jax.Array,
    *,
    rotation: ArrayLike = 0.0,
    zoom: ArrayLike = 0.0,
    shift: ArrayLike = 0.0,
    crop: ArrayLike = 0.0,
) -> jax.Array:
    """Turn, scale and move an image, with one bilinear resampling and reflected edges.

    Args:
        key: Each amount is drawn uniformly.
        image: Its shape is kept.
        rotation: Up to this share of a turn each way, as in Keras: 0.1 is 36 degrees.
        zoom: The view grows or shrinks by up to this share.
        shift: It moves by up to this share of each side, in whole pixels.
        crop: Up to this share of each side is cut away, and the rest enlarged.
    """
    turn, grow, cut, *moves = jax.random.uniform(key, (7,), minval=-1, maxval=1)
    angle, kept = 2 * jnp.pi * rotation * turn, 1 - crop * jnp.abs(cut)
    scale, (height, width) = (1 + zoom * grow) * kept, image.shape[:2]
    y = jnp.arange(height)[:, None] - (height - 1) / 2
    x = jnp.arange(width)[None, :] - (width - 1) / 2
    cos, sin = scale * jnp.cos(angle), scale * jnp.sin(angle)

    def center(side: int, move: jax.Array, corner: jax.Array) -> jax.Array:
        return (side - 1) / 2 + jnp.round(side * shift * move) + side * (1 - kept) / 2 * corner

    rows = cos * y - sin * x + center(height, *moves[:2])
    columns = sin * y + cos * x + center(width, *moves[2:])
    pixels = image.reshape(height * width, -1)
    return sum(
        pixels.at[row * width + column].get(mode="promise_in_bounds") * (a * b)[:, :, None]
        for row, a in _neighbours(rows, height)
        for column, b in _neighbours(columns, width)
    )  # type: ignore[return-value]


def brightness(key: jax.Array, image: jax.Array, amount: ArrayLike) -> jax.Array:
    """Add one number between `-amount` and `amount` to every pixel."""
    return image + amount * jax.random.uniform(key, minval=-1, maxval=1)


def contrast(key: jax.Array, image: jax.Array, amount: ArrayLike) -> jax.Array:
    """Scale each channel about its mean, by a factor between `1 - amount` and `1 + amount`."""
    change = amount * jax.random.uniform(key, minval=-1, maxval=1)
    return image + change * (image - image.mean(axis=(0, 1), keepdims=True))


def cutout(key: jax.Array, image: jax.Array, side: ArrayLike) -> jax.Array:
    """Fill a box, this share of each side, with the mean colour (DeVries and Taylor, 2017)."""
    return jnp.where(_box(key, image, side), image.mean(axis=(0, 1), keepdims=True), image)


def mixup(
    key: jax.Array, own: jax.Array, other: jax.Array, alpha: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Blend two examples in shares from Beta(alpha, alpha) (Zhang et al., 2018).

    Also returns the share of `other`, the smaller one, with which its label enters the loss.
    """
    share = _smaller_beta(key, alpha)
    return own + share * (other - own), share


def cutmix(
    key: jax.Array, own: jax.Array, other: jax.Array, alpha: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Paste a box of `other`, its area drawn as in `mixup` (Yun et al., 2019).

    Also returns the share of the pixels that were replaced.
    """
    area_key, box_key = jax.random.split(key)
    box = _box(box_key, own, jnp.sqrt(_smaller_beta(area_key, alpha)))
    return jnp.where(box, other, own), box.mean()


def augment_image(
    key: jax.Array, image: jax.Array, strengths: Mapping[str, ArrayLike]
) -> jax.Array:
    """Apply those that `strengths` names. Each has its own key, whichever others are on.

    >>> image = jnp.arange(4.0).reshape(2, 2, 1)
    >>> augment_image(jax.random.key(0), image, {"flip": 1.0, "rotation": 0.0})[..., 0].tolist()
    [[1.0, 0.0], [3.0, 2.0]]
    """
    steps = {
        "flip": flip,
        "vertical_flip": lambda key, image, chance: flip(key, image, chance, axis=0),
        "moves": lambda key, image, moves: warp(key, image, **moves),
        "brightness": brightness,
        "contrast": contrast,
        "noise": gaussian_noise,
        "cutout": cutout,
    }
    moves = {name: strengths[name] for name in MOVES if name in strengths}
    asked = {**strengths, **({"moves": moves} if moves else {})}
    for number, (name, step) in enumerate(steps.items()):
        if name in asked:
            image = step(jax.random.fold_in(key, number), image, asked[name])  # type: ignore[operator]
    return image


def _neighbours(position: jax.Array, length: int) -> list[tuple[jax.Array, jax.Array]]:
    """The pixel on either side of each position, with its weight."""
    below = jnp.floor(position)

    def reflected(index: jax.Array) -> jax.Array:
        index = index - 2 * length * jnp.floor((index + 0.5) / (2 * length))
        return jnp.minimum(index, 2 * length - 1 - index).astype(jnp.uint32)

    return [(reflected(below), 1 + below - position), (reflected(below + 1), position - below)]


def _box(key: jax.Array, image: jax.Array, side: ArrayLike) -> jax.Array:
    """Its centre is anywhere in the image, so that the edges may cut it."""
    height, width = image.shape[:2]
    y, x = jax.random.uniform(key, (2,))
    in_rows = jnp.abs((jnp.arange(height) + 0.5) / height - y) < side / 2
    in_columns = jnp.abs((jnp.arange(width) + 0.5) / width - x) < side / 2
    return in_rows[:, None, None] & in_columns[None, :, None]


def _smaller_beta(key: jax.Array, alpha: ArrayLike) -> jax.Array:
    """min(B, 1 - B) for B from Beta(alpha, alpha), by the polar method, which needs no loop."""
    u, v = jax.random.uniform(key, (2,))
    radius = u ** (1 / jnp.maximum(alpha, 1e-6))
    along = (1 - radius) * jnp.cos(jnp.pi * v) ** 2
    return jnp.where(jnp.greater(alpha, 0), (1 - jnp.sqrt(along / (along + radius + 1e-30))) / 2, 0)
