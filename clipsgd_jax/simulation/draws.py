"""The random numbers behind the built-in streams.

Number i of a key is a hash of the two, which XLA vectorises. On a CPU,
``jax.random`` runs each Threefry call as a loop of its own, which takes most of a sweep's time.
Keys are ordinary JAX keys, so a user's own drift or noise can call ``jax.random`` with them.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.sums import total

Shape = tuple[int, ...]

_GOLDEN = np.uint32(0x9E3779B9)
_WORD_SALTS = np.array([0x243F6A88, 0xB7E15162], np.uint32)  # The digits of π and e.
_FRACTION_BITS = 23  # Of a float32.
_ROOT_OF_A_HALF = np.float32(0.5**0.5).view(np.int32)


def _mix(word: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which each bit flips every other half of the time."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def _hash(first: jax.Array, second: jax.Array, counter: jax.Array) -> jax.Array:
    return _mix(_mix(first + counter * _GOLDEN) ^ second)


def key_from(seed: int | jax.Array) -> jax.Array:
    return jax.random.key(seed, impl="threefry2x32")


def fold_in(key: jax.Array, number: int | jax.Array) -> jax.Array:
    """A new key for each number."""
    words = jax.random.key_data(key)
    folded = _hash(words + _WORD_SALTS, words[::-1], jnp.asarray(number).astype(jnp.uint32))
    return jax.random.wrap_key_data(computed_once(folded), impl="threefry2x32")


def _bits(key: jax.Array, shape: Shape, start: int = 0) -> jax.Array:
    first, second = jax.random.key_data(key)
    counters = jax.lax.iota(jnp.uint32, math.prod(shape)) + start
    return _hash(first, second, counters.reshape(shape))


def uniform(key: jax.Array, shape: Shape) -> jax.Array:
    """Uniform on (0, 1]. Small values, which make the tails, go down to 2⁻³²."""
    return ((_bits(key, shape) >> 1).astype(jnp.int32).astype(float) + 0.5) * 2.0**-31


def log_uniform(key: jax.Array, shape: Shape) -> jax.Array:
    """The logarithm of ``uniform``, to float32's precision, in a third of ``jnp.log``'s operations.

    With u = m·2ᵉ and m within a factor of √2 of one, it is e·ln 2 + 2·artanh((m − 1)/(m + 1)).
    """
    word = jax.lax.bitcast_convert_type(
        computed_once(uniform(key, shape)).astype(jnp.float32), jnp.int32
    )
    exponent = (word - _ROOT_OF_A_HALF) >> _FRACTION_BITS
    mantissa = jax.lax.bitcast_convert_type(word - (exponent << _FRACTION_BITS), jnp.float32)
    x = computed_once((mantissa - 1) / (mantissa + 1)).astype(float)
    series = jnp.full_like(x, 2 / 9)
    for power in range(7, 0, -2):
        series = series * (x * x) + 2 / power
    return computed_once(exponent.astype(float) * math.log(2) + x * series)


def _cosine(angle: jax.Array) -> jax.Array:
    """The cosine of a uint32 in which 2³² is a full turn. Unlike ``jnp.cos``, it is vectorised."""
    signed = jax.lax.bitcast_convert_type(angle, jnp.int32).astype(float)
    x = math.pi / 2 - jnp.abs(signed) * (math.pi / 2**31)
    series = jnp.zeros_like(x)
    for power in range(11, 0, -2):
        series = series * (x * x) + (-1) ** (power // 2) / math.factorial(power)
    return x * series


def polar(key: jax.Array, shape: Shape, radius: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """One coordinate of each of many points at a uniform angle and at ``radius(uniform)``."""
    return radius(uniform(key, shape)) * _cosine(_bits(key, shape, start=math.prod(shape)))


def normal(key: jax.Array, shape: Shape) -> jax.Array:
    """Standard normal numbers, by Box and Muller's method."""
    size = math.prod(shape)
    pairs = (size + 1) // 2
    radius = computed_once(jnp.sqrt(-2 * log_uniform(key, (1, pairs))))
    angle = computed_once(_bits(key, (1, pairs), start=pairs))
    quarter_turn = jax.lax.broadcasted_iota(jnp.uint32, (2, 1), 0) << 30
    return computed_once(radius * _cosine(angle + quarter_turn)).ravel()[:size].reshape(shape)


def direction(key: jax.Array, shape: Shape) -> jax.Array:
    """Uniform on the unit sphere."""
    vector = normal(key, shape)
    squares = total(vector * vector)
    return jnp.where(squares > 0, vector * jax.lax.rsqrt(squares), vector.size**-0.5)
