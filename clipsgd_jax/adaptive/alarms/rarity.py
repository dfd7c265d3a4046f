"""Turn measures of a stream into one score: −log10 of a tail probability, given the past.

Rare values are judged against each measure's own records. Time is cut into blocks, so that an
incident counts once however many rows it lasts, and the highest few block maxima are kept. Of n
exchangeable rows, about 2/n exceed the second highest, whatever their distribution. Beyond it the
tail is taken to be generalised Pareto, with a scale read from the gaps between the records.

Common values are judged by two running quantiles of one more measure.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import component

RECORDS = 7
FIRST_BLOCK, BLOCK = 8, 200  # In rows. Once the records are filled, blocks double up to BLOCK.
WARM_UP = 3 * FIRST_BLOCK
MEMORY = 6500
SINK = 0.3  # In gaps per MEMORY: how fast the lowest record falls.
LEAST_GAP = 0.04  # Of the lowest record, for when all the records tie.
GAUSSIAN_GAP = 0.15  # Of the second record.
TAIL_INDEX, TAIL_SCALE = 2.2, 1.85  # Heavy enough for Pareto(2.5), though gaps are noisy.
REACH = 15.0  # In gaps above the second record: the most that one row should teach.
CREDITED_ROWS = 1200  # Real streams drift, so a longer history makes a record no more surprising.
OVERLAP = 3.2  # The union bound's factor. Measures rise together, so it is less than their number.
SHARES = (0.1, 0.005)  # Of rows above the quantiles that score 1 and 2; records add to the second.
QUANTILE_MEMORY = 20_000
MOST_COMMON = 2.25
TIE = 0.01  # In gaps. Rounding must not decide whether a repeated value is a record.


@component
class Rarity:
    """
    Attributes:
        records: (RECORDS, measures), the highest block maxima, in falling order.
        gap: the scale of each measure's tail.
        peak: each measure's maximum in the open block.
        entry: the score of a value that just beats the second record.
        rows, due: the rows so far, and the count at which the open block closes.
        high, higher: the quantiles at SHARES.
    """

    records: jax.Array
    gap: jax.Array
    peak: jax.Array
    entry: jax.Array
    rows: jax.Array
    due: jax.Array
    high: jax.Array
    higher: jax.Array

    @property
    def usual(self) -> jax.Array:
        """The most that each measure has reached twice; zero until it has."""
        return self.records[1]

    @property
    def ceiling(self) -> jax.Array:
        """Learning no more than this from a row keeps an outlier from hiding later ones."""
        return self.usual + REACH * self.gap


def init(measures: int) -> Rarity:
    zeros = jnp.zeros(measures)
    numbers = (jnp.asarray(value, float) for value in (0, 0, FIRST_BLOCK, 2.1, 3.7))
    return Rarity(jnp.zeros((RECORDS, measures)), zeros, zeros, *numbers)


def _entry(rows: jax.Array) -> jax.Array:
    return jnp.log10(jnp.minimum(rows, CREDITED_ROWS) / (2 * OVERLAP)) * (rows >= WARM_UP)


def start(usual: jax.Array, rows: jax.Array) -> Rarity:
    """Records that end at ``usual``, with a Gaussian's gaps. A measure at zero finds its own."""
    gap = GAUSSIAN_GAP * usual
    records = usual[None] + gap[None] * jnp.log(2 / jnp.arange(1, RECORDS + 1))[:, None]
    known = {"records": records, "gap": gap, "entry": _entry(jnp.maximum(rows, 1))}
    return dataclasses.replace(
        init(len(usual)), **known, rows=rows, due=rows + jnp.minimum(rows, BLOCK)
    )


def excess(rarity: Rarity, measures: jax.Array) -> jax.Array:
    """How many gaps each measure lies above its usual range; zero within it."""
    above = measures - rarity.usual
    return jnp.where(above > 0, jnp.minimum(above / rarity.gap, 1e12), 0)


def rare_score(rarity: Rarity, most_excess: jax.Array) -> jax.Array:
    """Score a row by the largest excess of its measures; zero if there is none."""
    score = rarity.entry + TAIL_INDEX / math.log(10) * jnp.log(1 + most_excess / TAIL_SCALE)
    return jnp.where((most_excess > TIE) & (rarity.entry > 0), score, 0)


def common_score(rarity: Rarity, common: jax.Array) -> jax.Array:
    """Score a row by a measure that is about 1 in size. The score stays below any record's."""
    steps = (common - rarity.high) / (rarity.higher - rarity.high)
    score = jnp.where(steps < 1, 1 + steps, MOST_COMMON - (MOST_COMMON - 2) / steps)
    return jnp.minimum(jnp.where(steps < 0, common / rarity.high, score), rarity.entry)


def score(rarity: Rarity, most_excess: jax.Array, common: jax.Array) -> jax.Array:
    return jnp.maximum(rare_score(rarity, most_excess), common_score(rarity, common))


def _close_block(rarity: Rarity) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """Let the records fade, and enter the block's maxima among them."""
    rows, lowest = rarity.rows, rarity.records[-1:]
    fading = jnp.minimum(rows / 2, BLOCK) / MEMORY
    faded = rarity.records - fading * (rarity.records - lowest + SINK * rarity.gap[None])
    above = jnp.concatenate([jnp.full_like(lowest, jnp.inf), faded[:-1]])
    records = jnp.maximum(faded, jnp.minimum(above, rarity.peak[None]))
    gap = sum(record - records[-1] for record in records) / (RECORDS + 1) + LEAST_GAP * records[-1]
    length = jnp.where(rows < RECORDS * FIRST_BLOCK, FIRST_BLOCK, jnp.minimum(rows, BLOCK))
    return records, gap, _entry(rows), rows + length


def learn(rarity: Rarity, measures: jax.Array, common: jax.Array, present: jax.Array) -> Rarity:
    """Take in one row's measures, which are finite and not negative, if it is present."""
    rows = rarity.rows + present
    rate = present / jnp.minimum(rows + 200, QUANTILE_MEMORY)
    high, higher = (
        quantile * (1 + rate * gain * ((common > quantile) / share - 1))
        for quantile, share, gain in zip(
            (rarity.high, rarity.higher), SHARES, (1.0, 0.4), strict=True
        )
    )
    high = jnp.maximum(high, 0.01)
    peak = jnp.maximum(rarity.peak, jnp.where(present, measures, 0))
    rarity = dataclasses.replace(rarity, rows=rows, peak=peak)
    closing = rows >= rarity.due
    records, gap, entry, due = rarely(
        closing,
        lambda: _close_block(rarity),
        (rarity.records, rarity.gap, rarity.entry, rarity.due),
    )
    peak = jnp.where(closing, 0, peak)
    return Rarity(records, gap, peak, entry, rows, due, high, jnp.maximum(higher, 1.05 * high))
