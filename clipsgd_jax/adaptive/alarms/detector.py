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
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.alarms import rarity
from clipsgd_jax.adaptive.alarms.rarity import Rarity
from clipsgd_jax.adaptive.blend import window
from clipsgd_jax.adaptive.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select

MEASURES = RANGE, RISE, FALL, LEVEL, SURPRISE, ROUGH, SMOOTH = range(7)
LARGEST = 1e300  # Sums of a few such numbers are still finite.
EARLY = 3.0  # In scales: where that tail begins.
STRETCH = 4.0  # Rows are learned up to this many recent distances, so a lasting change gets in.
SMOOTHEST = 10.0
LEAST_ROUGH, LEAST_SMOOTH = 2.0, 1.1  # Early on, short and long averages agree too well.
RESTLESS = 1.1  # Recent steps over long-run ones.
SURPRISE_REACH = 5.0  # In gaps. It is short, so that spikes are still seen after a few outliers.
LEAST_CHANGES = 50  # Until a series has changed this often, only its range is judged.
ASTRAY, SETTLE = 2.0, 128  # A level this many gaps past its record for this many rows is accepted.
MOVED = 1.5  # In usual levels: a smaller shift stays within what is normal already.


class Averages(NamedTuple):
    """Exponential averages. Those of steps are of their square roots."""

    run: Scalar
    level: Scalar
    short_steps: Scalar
    recent_steps: Scalar
    long_steps: Scalar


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
        steady: the rows since a level was last accepted.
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
    steady: jax.Array
    astray: jax.Array


def init() -> Detector:
    zero = jnp.zeros(())
    return Detector(rarity.init(len(MEASURES)), Averages(*[zero] * len(SPANS)), *[zero] * 10)


def start(summary: dict[str, jax.Array]) -> Detector:
    """Judge range and surprise at once, from a stored summary. The other measures join later."""
    rows, error = summary["rows"], summary["error"]
    usual = jnp.zeros(len(MEASURES)).at[RANGE].set(summary["usual_distance"])
    usual = usual.at[SURPRISE].set(summary["usual_surprise"])
    zero, stride = jnp.zeros(()), jnp.sqrt(error)
    return replace(
        init(),
        rarity=rarity.start(usual, rows),
        averages=Averages(zero, zero, stride, stride, stride),
        seen=jnp.where(rows > 0, window.ROWS, zero),
        center=summary["center"],
        value=summary["center"],
        distance=summary["distance"],
        residual=error,
        changes=rows,
        steady=rows,
    )


def toward(mean: Scalar, value: jax.Array, span: Scalar, rows: jax.Array) -> jax.Array:
    """One step of an exponential average, which is a plain one for its first ``span`` rows."""
    return mean + (value - mean) * jnp.maximum(1 / span, 1 / rows)


def ratio(size: Scalar, unit: Scalar) -> jax.Array:
    """A finite quotient; zero where there is no unit yet."""
    return jnp.where(unit > 0, jnp.clip(size / unit, -1e100, 1e100), 0)


class Clip(NamedTuple):
    """A row's distances, as they are and as they are learned."""

    raw: jax.Array  # From the centre, with its sign.
    offset: jax.Array
    miss: jax.Array  # From what was expected.
    learned_miss: jax.Array
    spark: jax.Array


def _clip(state: Detector, reading: Reading) -> Clip:
    """Limit what a row teaches. A constant series has no scale, so its earlier sparks serve."""
    past = state.rarity
    raw = jnp.clip(reading.value - state.center, -LARGEST, LARGEST)
    limit = jnp.maximum(past.ceiling[RANGE], STRETCH * state.distance)
    constant = limit == 0
    limit = jnp.minimum(jnp.where(constant, state.spark, limit), LARGEST)
    offset = computed_once(jnp.clip(raw, -limit, limit))
    miss = jnp.abs(reading.value - reading.expected)
    most = (past.usual + SURPRISE_REACH * past.gap)[SURPRISE] * state.residual
    learned_miss = jnp.minimum(miss, jnp.where(most > 0, jnp.minimum(most, limit), limit))
    spark = jnp.where(constant, jnp.maximum(state.spark, jnp.abs(raw)), 0)
    return Clip(raw, offset, miss, learned_miss, spark)


def _average(state: Detector, offset: jax.Array, tied: jax.Array) -> Averages:
    tame = jnp.maximum(state.rarity.usual[RANGE], STRETCH * state.distance)
    stride = jnp.where(tied, 0, jnp.sqrt(jnp.abs(offset - state.offset)))
    root = jnp.sign(offset) * jnp.sqrt(jnp.abs(offset))
    news = (root, jnp.clip(offset, -tame, tame), stride, stride, stride)
    triples = zip(state.averages, news, SPANS, strict=True)
    return Averages(*(toward(*each, state.rarity.rows + 1) for each in triples))


def _measure(state: Detector, clip: Clip, means: Averages) -> tuple[jax.Array, jax.Array]:
    """The measures to score, and those to learn."""
    unit = state.residual * (state.rarity.rows >= 4)
    scored = computed_once(
        [
            jnp.abs(clip.raw),
            jnp.maximum(means.run, 0) ** 2,
            jnp.minimum(means.run, 0) ** 2,
            jnp.abs(means.level),
            ratio(clip.miss, unit),
            ratio(means.short_steps, means.long_steps) ** 2,
            ratio(means.long_steps, means.recent_steps + means.long_steps / SMOOTHEST),
        ]
    )
    learned = list(scored)
    learned[RANGE], learned[SURPRISE] = jnp.abs(clip.offset), ratio(clip.learned_miss, unit)
    learned[ROUGH] = jnp.maximum(scored[ROUGH], LEAST_ROUGH)
    learned[SMOOTH] = jnp.maximum(scored[SMOOTH], LEAST_SMOOTH)
    return jnp.stack(scored), jnp.stack(learned)


def step(state: Detector, reading: Reading) -> tuple[Detector, jax.Array]:
    """Score a row, then learn from it. A missing row scores zero and changes nothing."""
    past, present = state.rarity, jnp.isfinite(reading.value)
    active, tied = present & (state.seen >= window.ROWS), reading.value == state.value
    clip = _clip(state, reading)
    means = _average(state, clip.offset, tied)
    scored, learned = _measure(state, clip, means)

    excess = rarity.excess(past, scored)
    others = [jnp.where(past.usual[each] > 0, excess[each], 0) for each in MEASURES[1:]]
    other = functools.reduce(jnp.maximum, others) * (state.changes >= LEAST_CHANGES)
    score = rarity.score(past, jnp.maximum(excess[RANGE], other), scored[SURPRISE])
    # Frequent outliers can hide a shift from the records. It is as rare as shifts have been.
    odds = 1 + 2 * jnp.minimum(state.steady, rarity.MEMORY) * reading.shift
    # Before there are records, a residual is judged by the heaviest tail that has a variance.
    early = ratio(jnp.abs(reading.value - reading.expected), reading.scale) * (past.entry == 0)
    score = jnp.maximum(score, jnp.log10(jnp.maximum(odds, jnp.minimum(early / EARLY, 1e9) ** 2)))

    astray = jnp.where(excess[LEVEL] > ASTRAY, state.astray + 1, 0)
    apart = jnp.abs(reading.estimate - state.center) > MOVED * past.usual[LEVEL]
    moved = (reading.shift & apart) | (astray > SETTLE)
    drift = toward(0.0, clip.offset, CENTER_SPAN, past.rows + 1) * (past.usual[RANGE] > 0)
    # Ties leave the residuals' size alone, or it would vanish between the events of sparse data.
    residual = toward(state.residual, clip.learned_miss, RESIDUAL_SPAN, past.rows + 1)
    news = {
        "averages": means._replace(run=means.run * ~moved, level=means.level * ~moved),
        "center": jnp.where(moved, reading.estimate, state.center + drift),
        "distance": state.distance + (jnp.abs(clip.offset) - state.distance) / DISTANCE_SPAN,
        "residual": jnp.where(tied, state.residual, residual),
        "offset": jnp.where(moved, 0, clip.offset - drift),
        "spark": clip.spark,
        "changes": state.changes + ~tied,
        "steady": jnp.where(moved | reading.shift, 0, state.steady + 1),
        "astray": astray,
    }
    # Until the estimator has settled, the centre and the scale are copied from it.
    copied = {"center": reading.estimate, "distance": jnp.minimum(STRETCH * reading.scale, LARGEST)}
    waiting = _update(state, present, copied | {"value": reading.value, "seen": state.seen + 1})
    records = rarity.learn(past, learned, scored[SURPRISE], active)
    return replace(_update(waiting, active, news), rarity=records), jnp.where(active, score, 0)


def _update(state: Detector, condition: jax.Array, news: dict[str, Any]) -> Detector:
    olds = {name: getattr(state, name) for name in news}
    return replace(state, **select(condition, news, olds))


def calm(state: Detector, reading: Reading) -> jax.Array:
    """Whether a row counts toward an incident's end: not while the spread is still raised."""
    steps = state.averages
    return jnp.isfinite(reading.value) & (steps.recent_steps <= RESTLESS * steps.long_steps)


def of_residual(target: jax.Array, prediction: jax.Array, scale: jax.Array) -> Reading:
    """A model's residual in scales, so that its early, large errors do not hide later ones."""
    error, zero = target - prediction, jnp.zeros_like(scale)
    size = jnp.where(scale > 0, ratio(error, scale), jnp.sign(error) * 1e9)
    return Reading(jnp.where(jnp.isfinite(target), size, jnp.nan), zero, zero, zero + 1, zero > 0)
