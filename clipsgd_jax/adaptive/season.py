"""A repeating shape: one robust running mean for each row of the period."""

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.detector import LARGEST, Reading
from clipsgd_jax.core.pytree import component

CYCLES = 8  # A slot's memory.
CLIP, FAR = 2.5, 5.0  # In scales.
STREAK = 3  # A slot that is far off on one side for this many cycles starts again.
FOLLOW = 4.0  # Over the period: the baseline's rate.


@component
class Season:
    """
    Attributes:
        slots: (period, 3). Each has a mean, its number of cycles, and its signed streak.
        rows: all rows so far. A missing one still takes its place in the period.
        baseline: the level that slots are measured from. It is too slow to follow a missing peak.
        apart: for how many rows the tracked level has been far from the baseline.
    """

    slots: jax.Array
    rows: jax.Array
    baseline: jax.Array
    apart: jax.Array


def init(period: int) -> Season:
    return Season(jnp.zeros((period, 3)), jnp.zeros((), int), jnp.zeros(()), jnp.zeros(()))


def slot(season: Season) -> jax.Array:
    """The coming row's mean, cycles and streak."""
    return season.slots.at[season.rows % len(season.slots)].get(mode="promise_in_bounds")


def learn(season: Season, value: jax.Array, level: Reading) -> tuple[Season, jax.Array]:
    """Take in a row, given the level of the rows less their slots. Also returns the slot's mean."""
    period = len(season.slots)
    before = slot(season)
    mean, cycles, streak = before
    target = jnp.clip(value - season.baseline, -LARGEST, LARGEST)
    error, clip, reach = target - mean, CLIP * level.scale, FAR * level.scale
    side = jnp.sign(error) * (jnp.abs(error) > reach)
    streak = jnp.where(side * streak > 0, streak + side, side)
    afresh = jnp.abs(streak) >= jnp.minimum(cycles, STREAK)
    cycles = jnp.where(afresh, 1, jnp.minimum(cycles + 1, CYCLES))
    mean = jnp.where(afresh, target, mean + jnp.clip(error, -clip, clip) / cycles * (side == 0))
    after = jnp.where(jnp.isfinite(value), jnp.stack([mean, cycles, streak * ~afresh]), before)
    slots = season.slots.at[season.rows % period].set(after, mode="promise_in_bounds")

    lead = jnp.where(jnp.isfinite(level.value), level.estimate - season.baseline, 0)
    apart = jnp.where(jnp.abs(lead) > reach, season.apart + 1, season.apart * (lead == 0))
    pull = min(FOLLOW / period, 0.5) * jnp.clip(lead, -reach, reach)
    baseline = season.baseline + jnp.where(apart > period / 2, lead, pull)
    return Season(slots, season.rows + 1, baseline, apart), after[0]
