"""Score one series by seven measures, each of which rises in a different kind of incident.

======== =====================================================================================
range    distance from the long-run centre: spikes and drops
rise     a short average of signed square roots, which one spike barely moves: runs above
fall     the same, below. It has its own records, so that tall peaks do not hide an outage.
level    a long average: small, lasting shifts
surprise the residual over the recent size of residuals: spikes within a moving series' range
rough    the size of the last few steps over their long-run size: a wider spread
smooth   the reverse, over more rows: a narrower spread, or a series gone flat
======== =====================================================================================
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive import rarity, window
from clipsgd_jax.adaptive.rarity import Rarity
from clipsgd_jax.core.pytree import component, select

MEASURES = RANGE, RISE, FALL, LEVEL, SURPRISE, ROUGH, SMOOTH = range(7)
LARGEST = 1e300  # Sums of a few such numbers are still finite.
STRETCH = 4.0  # Rows are learned up to this many recent distances, so a lasting change gets in.
SMOOTHEST = 10.0
RESTLESS = 1.1
SURPRISE_REACH = 5.0  # In gaps. It is short, so that spikes are still seen after a few outliers.
LEAST_CHANGES = 30  # Until a series has changed this often, only its range is judged.
ASTRAY, SETTLE = 2.0, 128  # A level this many gaps past its record for this many rows is accepted.
MOVED = 1.5  # In usual levels: a smaller shift stays within what is normal already.


class Averages(NamedTuple):
    """Exponential averages. Those of steps are of their square roots."""

    run: jax.Array | float
    level: jax.Array | float
    short_steps: jax.Array | float
    recent_steps: jax.Array | float
    long_steps: jax.Array | float


SPANS = Averages(run=4, level=64, short_steps=3, recent_steps=32, long_steps=200)
CENTER_SPAN, DISTANCE_SPAN, RESIDUAL_SPAN = 2500, 64, 50


class Reading(NamedTuple):
    """A row, and what an estimator made of it."""

    value: jax.Array
    expected: jax.Array
    estimate: jax.Array
    scale: jax.Array
    shift: jax.Array


@component
class Detector:
    """
    Attributes:
        center: the long-run mean. It jumps to a new level that has been accepted.
        distance, residual: recent mean distances from the centre and from what was expected.
        value, offset: the last row, and its clipped distance from the centre, with its sign.
        changes: the rows that differed from the one before.
        astray: for how many rows the level has been a record.
        spark: the largest departure of a series that has otherwise been constant.
    """

    rarity: Rarity
    averages: Averages
    seen: jax.Array
    center: jax.Array
    distance: jax.Array
    residual: jax.Array
    value: jax.Array
    offset: jax.Array
    spark: jax.Array
    changes: jax.Array
    astray: jax.Array


def init() -> Detector:
    zero = jnp.zeros(())
    return Detector(rarity.init(len(MEASURES)), Averages(*[zero] * len(SPANS)), *[zero] * 9)


def toward(mean: jax.Array, value: jax.Array, span: float, rows: jax.Array) -> jax.Array:
    """One step of an exponential average, which is a plain one for its first ``span`` rows."""
    return mean + (value - mean) * jnp.maximum(1 / span, 1 / rows)


def ratio(size: jax.Array, unit: jax.Array) -> jax.Array:
    """A finite quotient; zero where there is no unit yet."""
    return jnp.where(unit > 0, jnp.clip(size / unit, -1e100, 1e100), 0)


def step(
    state: Detector, reading: Reading, teach: jax.Array | bool = True
) -> tuple[Detector, jax.Array]:
    """Score a row, then learn from it. A missing row scores zero and changes nothing."""
    value, past = reading.value, state.rarity
    present = jnp.isfinite(value)
    active = present & (state.seen >= window.ROWS)
    rows, usual, ceiling = past.rows + 1, past.usual, past.ceiling

    # A constant series has no scale to clip at. Its departures are clipped at the earlier ones.
    raw = jnp.clip(value - state.center, -LARGEST, LARGEST)
    stretch = STRETCH * state.distance
    limit = jnp.maximum(ceiling[RANGE], stretch)
    constant = limit == 0
    limit = jnp.minimum(jnp.where(constant, state.spark, limit), LARGEST)
    offset = jnp.clip(raw, -limit, limit)
    tame = jnp.maximum(usual[RANGE], stretch)

    tied = value == state.value
    stride = jnp.where(tied, 0, jnp.sqrt(jnp.abs(offset - state.offset)))
    root = jnp.sign(offset) * jnp.sqrt(jnp.abs(offset))
    news = (root, jnp.clip(offset, -tame, tame), stride, stride, stride)
    means = Averages(
        *(toward(*each, rows) for each in zip(state.averages, news, SPANS, strict=True))
    )

    # Ties leave the residuals' size alone, or it would vanish between the events of sparse data.
    unit = state.residual * (rows > 4)
    miss = jnp.abs(value - reading.expected)
    most = jnp.where(
        usual[SURPRISE] * unit > 0, (usual + SURPRISE_REACH * past.gap)[SURPRISE] * unit, limit
    )
    learned_miss = jnp.minimum(miss, jnp.minimum(limit, most))
    residual = toward(state.residual, learned_miss, RESIDUAL_SPAN, rows)

    surprise = ratio(miss, unit)
    measures = [
        jnp.abs(raw),
        jnp.maximum(means.run, 0) ** 2,
        jnp.minimum(means.run, 0) ** 2,
        jnp.abs(means.level),
        surprise,
        ratio(means.short_steps, means.long_steps) ** 2,
        ratio(means.long_steps, means.recent_steps + means.long_steps / SMOOTHEST),
    ]
    excess = rarity.excess(past, jnp.stack(measures))
    varied = state.changes >= LEAST_CHANGES
    others = [
        jnp.where(varied & (usual[measure] > 0), excess[measure], 0) for measure in MEASURES[1:]
    ]
    most_excess = functools.reduce(jnp.maximum, others, excess[RANGE])
    score = jnp.where(active, rarity.score(past, most_excess, surprise), 0)
    measures[RANGE], measures[SURPRISE] = jnp.abs(offset), ratio(learned_miss, unit)

    drift = jnp.where(usual[RANGE] > 0, toward(0.0, offset, CENTER_SPAN, rows), 0)
    moved = reading.shift & (jnp.abs(reading.estimate - state.center) > MOVED * usual[LEVEL])
    astray = jnp.where(excess[LEVEL] > ASTRAY, state.astray + 1, 0)
    moved |= astray > SETTLE
    means = means._replace(run=means.run * ~moved, level=means.level * ~moved)
    learned = (
        means,
        jnp.where(moved, reading.estimate, state.center + drift),
        state.distance + (jnp.abs(offset) - state.distance) / DISTANCE_SPAN,
        jnp.where(tied, state.residual, residual),
        jnp.where(moved, 0, offset - drift),
        jnp.where(constant, jnp.maximum(state.spark, jnp.abs(raw)), 0),
    )
    # Until the estimator has settled, the centre and the scale are copied from it.
    center, distance = select(
        present,
        (reading.estimate, jnp.minimum(STRETCH * reading.scale, LARGEST)),
        (state.center, state.distance),
    )
    waiting = (state.averages, center, distance, state.residual, state.offset, state.spark)
    means, center, distance, residual, offset, spark = select(active, learned, waiting)
    after = Detector(
        rarity.learn(past, jnp.stack(measures) * teach, surprise, active),
        means,
        state.seen + present,
        center,
        distance,
        residual,
        jnp.where(present, value, state.value),
        offset,
        spark,
        state.changes + (active & ~tied),
        jnp.where(active, astray, state.astray),
    )
    return after, score


def calm(state: Detector, reading: Reading) -> jax.Array:
    """Whether a row counts toward an incident's end: not while the spread is still raised."""
    steps = state.averages
    return jnp.isfinite(reading.value) & (steps.recent_steps <= RESTLESS * steps.long_steps)


def of_residual(target: jax.Array, prediction: jax.Array, scale: jax.Array) -> Reading:
    """A model's residual in scales, so that its early, large errors do not hide later ones."""
    error, zero = target - prediction, jnp.zeros_like(scale)
    size = jnp.where(scale > 0, ratio(error, scale), jnp.sign(error) * 1e9)
    return Reading(jnp.where(jnp.isfinite(target), size, jnp.nan), zero, zero, zero + 1, zero > 0)
