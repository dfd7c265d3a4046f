"""The noise scale, and the verdict on each row: learn it, drop it, or start again.

Sizes below are in scales, and the scale is the mean size of a residual (0.8σ for a Gaussian).
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.checks import require
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats import window

PATIENCE = 20
FAR = 4.6  # Rows beyond this are learned when they come alone, and held back in a run.
STILL_FAR = 2.7  # Enough to continue a run, for a row that stays near the one before.
HIGH_RATE, WANDER = 0.4, 8.0  # Both limits rise by WANDER times the rate's excess.
QUIET = 0.12  # A run of rows this close together means that the scale is out of date.
SCALE_RATE = 0.015
LEAST_REACH, MOST_REACH = 8.1, 60.0
TAIL_SHARE = 0.002
MOST_BURDEN = 12.0  # A Pareto(2.5) tail has about 4.
TIE_RATE = 0.002
SPARKS = 3  # So many lone departures from a constant stream are its noise.
LONE, BRIEF = 2.0, 4.0  # A departure has fewer rows than the first; in counts, than the second.
YOUNG = 20  # Until this age a scale may be far too small, so dropped rows pull harder.


@component
class Gate:
    """
    Attributes:
        scale: zero while the stream has been constant.
        reach: a lone row beyond this is dropped. It grows while the tail below it is populated,
            so it takes in a Pareto tail, and leaves out a separate cluster of outliers.
        burden: the mean square of the lone rows that the reach could take in. A tail with a
            finite variance adds little, so a large burden means outliers, and the reach shrinks.
        seen: rows so far, up to the end of the warm-up.
        age: rows behind the scale.
        doubt: about the length of the current run of far rows.
        calm: the same for quiet rows.
        novelty: the share of rows that differ from the one before.
        sparks, spark_size: the brief departures from a constant stream, and the least of them.
    """

    scale: jax.Array
    reach: jax.Array
    burden: jax.Array
    seen: jax.Array
    age: jax.Array
    doubt: jax.Array
    calm: jax.Array
    novelty: jax.Array
    sparks: jax.Array
    spark_size: jax.Array


class Verdict(NamedTuple):
    learn: jax.Array
    restart: jax.Array
    persisted: jax.Array  # The restart is due to a run of far rows.
    rows: jax.Array  # How many rows of the window to restart from.


def require_patience(patience: Scalar) -> None:
    require("patience", patience, lambda rows: rows >= 1, "at least 1")


def init(dtype: jnp.dtype) -> Gate:
    values = (0, LEAST_REACH, 0, 0, 0, 0, 0, 1, 0, jnp.inf)
    return Gate(*(jnp.asarray(value, dtype) for value in values))


def warming(gate: Gate) -> jax.Array:
    """Until the window is full, every row starts again from it."""
    return gate.seen < window.ROWS


def in_scales(gate: Gate, size: jax.Array) -> jax.Array:
    """Divide by the scale. The result is finite, also where the scale is zero."""
    ratio = size / jnp.where(gate.scale > 0, gate.scale, 1)
    return jnp.where((gate.scale > 0) | (size == 0), jnp.clip(ratio, -1e9, 1e9), 1e9)


def judge(
    gate: Gate,
    size: jax.Array,
    change: jax.Array,
    patience: Scalar,
    rate: Scalar = 0.0,
    counts: jax.Array | bool = False,
) -> tuple[Gate, Verdict]:
    """Judge a row by the size of its residual, and of its change from the row before.

    At a high learning ``rate`` the level is known to wander, so a run is less suspect.
    ``counts`` says that the stream rests at zero, where events may well come a few at a time.
    """
    z = in_scales(gate, size)
    settled, tied, noisy = ~warming(gate), change == 0, gate.scale > 0
    alone = gate.doubt < 1
    continues = ~alone & (change < size)
    far = z > jnp.where(continues, STILL_FAR, FAR) + WANDER * jnp.maximum(rate - HIGH_RATE, 0)
    far = computed_once(far)
    learn = settled & (~far | (alone & (z <= gate.reach)))
    doubt = jnp.where(far, gate.doubt + 1, jnp.maximum(gate.doubt / 2 - 0.1, 0))

    # Ties are normal in counts, so they are only as calming as they are unusual.
    quiet = noisy & ~far & (jnp.minimum(size, change) < QUIET * gate.scale)
    calm = jnp.where(quiet, gate.calm + jnp.where(tied, gate.novelty, 1), gate.calm / 4)
    novelty = gate.novelty + jnp.maximum(TIE_RATE, 1 / (gate.age + 4)) * settled * (
        ~tied - gate.novelty
    )

    # Ties leave the scale alone, or mostly-zero data would shrink it to nothing; so does the body
    # of a burst. Other dropped rows count as two scales: they take over only as the majority.
    informative = ~tied & settled & ~(far & (gate.doubt > 3))
    age = jnp.minimum(gate.age + informative, 1 / TIE_RATE)
    pull = jnp.where(learn, jnp.minimum(z, FAR), jnp.where(age < YOUNG, FAR, 2)) - 1
    scale = gate.scale * (1 + informative * jnp.maximum(SCALE_RATE, 1 / (age + 1)) * pull)

    in_tail = learn & (z > gate.reach / 4 + 1.9)
    reach = gate.reach * jnp.where(in_tail, 1.2, 1 - 0.18 * TAIL_SHARE * informative)
    doubtful = alone & (z > LEAST_REACH) & (z < MOST_REACH)
    burden = gate.burden + TAIL_SHARE * informative * (doubtful * z * z - gate.burden)
    reach = jnp.where(burden > MOST_BURDEN, 0.98 * gate.reach, reach)

    brief = gate.doubt < jnp.where(counts, BRIEF, LONE)
    spark = ~noisy & settled & ~far & ~tied & ~alone & brief  # A departure has ended.
    sparks = gate.sparks + spark
    spark_size = jnp.where(spark, jnp.minimum(gate.spark_size, change), gate.spark_size)
    scale = jnp.where(spark & (sparks >= SPARKS), spark_size, scale)

    persisted = settled & (doubt > patience)
    restart = ~settled | persisted | (calm > jnp.maximum(patience, 1.5 * window.ROWS))
    rows = jnp.where(persisted, jnp.minimum(patience + 1, window.ROWS), window.ROWS)
    seen = jnp.minimum(gate.seen + 1, window.ROWS)
    reach = jnp.clip(reach, LEAST_REACH, MOST_REACH)
    after = Gate(scale, reach, burden, seen, age, doubt, calm, novelty, sparks, spark_size)
    return after, Verdict(learn, restart, persisted, rows)


def restarted(gate: Gate, scale: jax.Array) -> Gate:
    """Start again from a window's scale. What is known of the tail's shape carries over."""
    zero = jnp.zeros_like(scale)
    return dataclasses.replace(
        gate,
        scale=scale,
        age=zero + 6,
        doubt=zero,
        calm=zero,
        sparks=zero,
        spark_size=zero + jnp.inf,
    )
