"""The built-in models for images. In each, `hidden` gives the channels of every stage."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from fitjax.config import COUNT, RATE, SWITCH, WHOLE
from fitjax.errors import InputError
from fitjax.models.dense import dense, read_widths
from fitjax.models.layers import BatchNorm, Conv, Depthwise, Maps

GLOROT, HE = nn.initializers.glorot_uniform(), nn.initializers.he_normal()
USUAL_CHANNELS = (32, 64, 128, 128, 128, 128)
LAST_MAP = 8  # pixels on its longer side, at most


class CNN(nn.Module):
    """A 3x3 convolution, 2x2 max-pooling and ReLU for each width, then a dense head.

    The recipe sets the rates of `Dropout_0`, before the head, and of `Dropout_1`, after it.

    Attributes:
        hidden: Unset, 32 and 64, then 128 until the map is at most 8 pixels wide.
        head: The width of the dense layer; 0 for none.
        batch_norm: Normalise after each convolution.
        outputs: Set from the task when left out.
    """

    hidden: Sequence[int] | None = None
    head: int = 128
    batch_norm: bool = False
    outputs: int | None = None

    def __post_init__(self) -> None:
        self.hidden = None if self.hidden is None else read_widths(self.hidden)
        WHOLE.check("head", self.head)
        SWITCH.check("batch_norm", self.batch_norm)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = _as_images(x)
        for width in usual_channels(x.shape[1:]) if self.hidden is None else self.hidden:
            x = Conv(width, fixed_bias=self.batch_norm, pooled=not self.batch_norm)(x)
            x = nn.relu(BatchNorm(pool=2)(x, not train) if self.batch_norm else x)
            x = Maps(deterministic=not train)(x)
        x = nn.Dropout(0.0, deterministic=not train)(x.reshape(len(x), -1))
        if self.head:
            x = nn.relu(dense(self.head, GLOROT)(x))
            x = nn.Dropout(0.0, deterministic=not train)(x)
        return dense(self.outputs or 1, GLOROT)(x)


class ResNet(nn.Module):
    """The residual network of He et al. (2016) for small images. The default is their ResNet-20.

    Each stage after the first halves the map, with a 1x1 convolution on its shortcut.

    Attributes:
        blocks: Residual blocks in each stage.
        outputs: Set from the task when left out.
    """

    hidden: Sequence[int] = (16, 32, 64)
    blocks: int = 3
    outputs: int | None = None

    def __post_init__(self) -> None:
        self.hidden = read_widths(self.hidden, fewest=1)
        COUNT.check("blocks", self.blocks)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def layer(x: jax.Array, width: int, size: int = 3, stride: int = 1) -> jax.Array:
            return BatchNorm()(Conv(width, size, stride, HE, fixed_bias=True)(x), not train)

        x = nn.relu(layer(_as_images(x), self.hidden[0]))
        for stage, width in enumerate(self.hidden):
            for block in range(self.blocks):
                stride = 2 if stage and not block else 1
                residual = layer(nn.relu(layer(x, width, stride=stride)), width)
                x = nn.relu(residual + (x if stride == 1 else layer(x, width, 1, stride)))
            x = Maps(deterministic=not train)(x)
        x = nn.Dropout(0.0, deterministic=not train)(x.mean(axis=(1, 2)))
        return dense(self.outputs or 1, GLOROT)(x)


class MiniXception(nn.Module):
    """The small Xception of Keras' "Image classification from scratch".

    A strided entry, residual blocks of two separable convolutions, a separable head, global
    pooling, and dropout, which is 0.5 unless the recipe sets it.

    Attributes:
        hidden: The entry's channels, each block's, and the head's.
        momentum: Of the batch statistics. With Keras' 0.99 they lag for many hundred steps.
        outputs: Set from the task when left out.
    """

    hidden: Sequence[int] = (128, 256, 512, 728, 1024)
    momentum: float = 0.9
    outputs: int | None = None

    def __post_init__(self) -> None:
        self.hidden = read_widths(self.hidden, fewest=1)
        RATE.check("momentum", self.momentum)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def separable(x: jax.Array, width: int, pool: int = 0) -> jax.Array:
            x = Conv(width, size=1, fixed_bias=True)(Depthwise()(x))
            return BatchNorm(momentum=self.momentum, pool=pool)(x, not train)

        x = Conv(self.hidden[0], stride=2, fixed_bias=True)(_as_images(x))
        x = nn.relu(BatchNorm(momentum=self.momentum)(x, not train))
        for width in self.hidden[1:-1]:
            residual = separable(nn.relu(separable(nn.relu(x), width)), width, pool=3)
            x = residual + Conv(width, size=1, stride=2)(x)
            x = Maps(deterministic=not train)(x)
        x = nn.relu(separable(x, self.hidden[-1])).mean(axis=(1, 2))
        return dense(self.outputs or 1, GLOROT)(nn.Dropout(0.5, deterministic=not train)(x))


def usual_channels(image: tuple[int, ...]) -> tuple[int, ...]:
    halvings = ((max(image[:2]) - 1) // LAST_MAP).bit_length()
    return USUAL_CHANNELS[: max(halvings, 2)]


def _as_images(x: jax.Array) -> jax.Array:
    if x.ndim not in (3, 4) or (x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4):
        raise InputError(
            f"This model reads images as (height, width) or (height, width, channels), but a row "
            f"has shape {x.shape[1:]}. Reshape or transpose the rows, or use `MLP`."
        )
    return x if x.ndim == 4 else x[..., None]
