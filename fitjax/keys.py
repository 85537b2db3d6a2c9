"""Randomness that depends on (seed, split, purpose, step), and on nothing else.

The keys are ordinary typed JAX keys, but their bits come from an integer hash in place of
Threefry. XLA's CPU back end runs Threefry as a loop that fuses with nothing: every derived key
costs compile time, and a small network's dropout masks cost more than its matrix products.
"""

import enum
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jax.typing import ArrayLike

SHUFFLE_ROUNDS = 16


class Purpose(enum.IntEnum):
    INIT = 0
    ORDER = 1
    STEP = 2
    EVALUATE = 3


def derive(seed: ArrayLike, split: ArrayLike, purpose: Purpose, *counters: ArrayLike) -> jax.Array:
    """The key for one purpose of one member, at the epoch or step that `counters` name."""
    key = jax.random.key(seed, impl=_HASH)
    for part in (split, int(purpose), *counters):
        key = jax.random.fold_in(key, part)
    return key


def abstract_key() -> jax.ShapeDtypeStruct:
    """The shape and type of a key, for tracing."""
    return jax.eval_shape(lambda: jax.random.key(0, impl=_HASH))


def permute(key: jax.Array, positions: jax.Array, count: ArrayLike) -> jax.Array:
    """Where a random permutation of `range(count)` sends each of `positions`.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012). It needs no sort and no
    array of length `count`, so `count` may be traced and any slice of an epoch can be computed
    by itself. Each round pairs x with (pivot - x) mod count, and swaps a pair on a coin toss.
    """
    pivots, salts = jax.random.bits(key, (2, SHUFFLE_ROUNDS), jnp.uint32)
    size = jnp.uint32(count)

    def swap_or_not(x: jax.Array, round_: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        pivot, salt = round_
        partner = jnp.where(x <= pivot, pivot, pivot + size) - x
        heads = _mix(jnp.maximum(x, partner) ^ salt) >> 31
        return jnp.where(heads == 1, partner, x), None

    shuffled, _ = jax.lax.scan(swap_or_not, positions.astype(jnp.uint32), (pivots % size, salts))
    return shuffled.astype(positions.dtype)


@jax.jit
def _mix(x: jax.Array) -> jax.Array:
    """A bijection of 32-bit words with full avalanche (the constants of Wellons' lowbias32)."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


@jax.jit
def _absorb(key: jax.Array, word: jax.Array) -> jax.Array:
    """Three Feistel rounds: a bijection of the key for each word."""
    left = key[0] ^ _mix((key[1] + np.uint32(0x9E3779B9)) ^ jnp.uint32(word))
    right = key[1] ^ _mix(left + np.uint32(0x3C6EF372))
    left ^= _mix(right + np.uint32(0xDAA66D2B))
    return jnp.stack([left, right], axis=-1)


def _counters(shape: tuple[int, ...]) -> jax.Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    if width == 64:
        return jax.lax.bitcast_convert_type(_bits(key, 32, (*shape, 2)), jnp.uint64)
    return _mix(_mix(_counters(shape) ^ key[0]) + key[1]).astype(f"uint{width}")


_HASH = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _absorb(jnp.zeros(2, jnp.uint32), seed),
    # Inverted, so that `split(key)[i]` is not `fold_in(key, i)`.
    split=lambda key, shape: _absorb(~key, _counters(tuple(shape))),
    fold_in=_absorb,
    random_bits=_bits,  # type: ignore[arg-type]
    name="fitjax_hash",
    tag="fj",
)
