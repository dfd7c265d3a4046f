"""A repeating shape: one robust running mean for each row of the period."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.alarms.detector import LARGEST, Reading
from clipsgd_jax.core.pytree import component

CYCLES = 8  # A slot's memory.
CLIP, FAR = 2.5, 5.0  # In scales.
REPEATS = 2  # A slot starts again when a far value has been repeated in this many cycles.
AGREE = 0.4871  # Of the error. No simple fraction, which counts would meet exactly.
ROUNDING, SLIGHT = 2e-15, 1e-3  # Of the value and of the scale: smaller differences are ties.
FOLLOW = 4.0  # Over the period: the baseline's rate.


@component
class Season:
    """
    Attributes:
        slots: (period, 4). Each has a mean, its number of cycles, its last value, and how often
            a far value has been repeated.
        rows: all rows so far. A missing one still takes its place in the period.
        baseline: the level that slots are measured from. It is too slow to follow a missing peak.
        apart: for how many rows the tracked level has been far from the baseline.
        scale: the tracked size of the noise.
        rest: the last row less its slot.
    """

    slots: jax.Array
    rows: jax.Array
    baseline: jax.Array
    apart: jax.Array
    scale: jax.Array
    rest: jax.Array


class Match(NamedTuple):
    """A row beside its slot."""

    rest: jax.Array  # The row less its slot; NaN where the slot is empty.
    repeated: jax.Array  # The row is far from its slot, as it was a cycle ago.
    slot: jax.Array  # After the row.


def init(period: int) -> Season:
    zero = jnp.zeros(())
    return Season(jnp.zeros((period, 4)), jnp.zeros((), int), zero, zero, zero, zero)


def start(summary: dict[str, jax.Array]) -> Season:
    """Carry on from a stored summary's shape and phase."""
    shape, scale, zero = summary["shape"], summary["scale"], jnp.zeros(())
    slots = jnp.stack([shape, jnp.minimum(summary["visits"], CYCLES), shape, 0 * shape], axis=1)
    return Season(slots, summary["position"].astype(int), summary["baseline"], zero, scale, zero)


def next_slot(season: Season) -> jax.Array:
    return season.slots.at[season.rows % len(season.slots)].get(mode="promise_in_bounds")


def match(season: Season, value: jax.Array) -> Match:
    before = next_slot(season)
    mean, cycles, last, repeats = before
    target = jnp.clip(value - season.baseline, -LARGEST, LARGEST)
    error, clip = target - mean, CLIP * season.scale
    rounding = ROUNDING * jnp.abs(value) + ROUNDING * jnp.abs(mean) + SLIGHT * season.scale
    far = jnp.abs(error) > FAR * season.scale + rounding
    repeated = far & (jnp.abs(target - last) < AGREE * jnp.abs(error))
    repeats = (repeats + 1) * repeated
    # Two cycles that agree outvote a slot that has only the first cycle behind it.
    replaced = repeated & ((repeats >= REPEATS) | (cycles == 1))
    afresh = replaced | (cycles == 0)
    count = jnp.where(afresh, 1 + replaced, jnp.minimum(cycles + ~far, CYCLES))
    moved = jnp.where(afresh, target, mean + jnp.clip(error, -clip, clip) / count * ~far)
    after = jnp.stack([moved, count, target, repeats * ~afresh])
    expected = jnp.where(cycles > 0, mean, jnp.nan)
    rest = value - jnp.where(replaced, last, expected)
    rest = jnp.where(jnp.abs(rest - season.rest) < rounding, season.rest, rest)  # Ties stay ties.
    return Match(rest, repeated, jnp.where(jnp.isfinite(value), after, before))


def learn(season: Season, slot: jax.Array, level: Reading) -> Season:
    """Store a row's slot, and follow the level of the rows less their slots."""
    period, present = len(season.slots), jnp.isfinite(level.value)
    slots = season.slots.at[season.rows % period].set(slot, mode="promise_in_bounds")
    scale = jnp.where(present & (level.scale > 0), level.scale, season.scale)
    lead, reach = jnp.where(present, level.estimate - season.baseline, 0), FAR * scale
    apart = jnp.where(present & (jnp.abs(lead) <= reach), 0, season.apart + 1)
    pull = min(FOLLOW / period, 0.5) * jnp.clip(lead, -reach, reach)
    baseline = season.baseline + jnp.where(apart > period / 2, lead, pull)
    return Season(
        slots, season.rows + 1, baseline, apart, scale, jnp.where(present, level.value, season.rest)
    )
