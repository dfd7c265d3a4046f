"""One score for a row of columns in different units, and the columns that are to blame.

Each column is standardised by its long-run centre and spread. Three measures join the columns'
own scores: the strain, which grows with the number of columns that are far out; its short average;
and the largest distance of a column from what the others predict for it.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive import rarity
from clipsgd_jax.adaptive.detector import LARGEST, Detector, ratio, toward
from clipsgd_jax.adaptive.features import invert
from clipsgd_jax.adaptive.rarity import Rarity
from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import component, select

MEASURES = STRAIN, LASTING, BREAK = range(3)
MOST_CORRELATED = 256  # With more columns the n×n matrices cost too much, and are left out.
MEMORY = 5000
WINSOR = 6.0
KNEE = 5.0  # In spreads: a column's strain is quadratic below this, and logarithmic above.
MOST_STRAIN = 6.0
SPAN = 10
PERSISTENT = 0.3  # From this autocorrelation on, common rows are ranked by the averaged strain.
REFRESH = 64
RIDGE = 1e-4
FILL_STEPS = 8
DISCOUNT = 0.4  # A record counts for less in a row that is otherwise ordinary.
BLAMED = 3.5  # A score from which a column is named even if another scores higher.
PLAIN = 4.5  # In spreads: a column this far out is to blame, whatever the others do.


class Habit(NamedTuple):
    """Running means that describe the strain. A row's side is its sign about the mean."""

    mean: jax.Array
    deviation: jax.Array
    side: jax.Array
    same_side: jax.Array


@component
class Joint:
    """
    Attributes:
        spread: each column's winsorised root mean square.
        strains: each column's short average of its strain.
        side: that of the last row.
    """

    rarity: Rarity
    spread: jax.Array
    strains: jax.Array
    correlation: jax.Array
    inverse: jax.Array
    habit: Habit
    side: jax.Array


class Verdict(NamedTuple):
    score: jax.Array
    suspects: jax.Array


def init(columns: int) -> Joint:
    zero, zeros = jnp.zeros(()), jnp.zeros(columns)
    identity = jnp.eye(columns if columns <= MOST_CORRELATED else 0)
    habit = Habit(zero, zero, zero, zero)
    return Joint(rarity.init(len(MEASURES)), zeros, zeros, identity, identity, habit, zero)


def _times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    return jnp.sum(matrix * vector[:, None], axis=0)


def _filled(inverse: jax.Array, scores: jax.Array, missing: jax.Array) -> jax.Array:
    """Give missing cells their mean given the others, by conjugate gradients."""

    def iterate(_: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        filled, residual, direction = carry
        image, size = _times(inverse, direction) * missing, jnp.sum(residual**2)
        length = ratio(size, jnp.sum(direction * image))
        residual = residual - length * image
        turn = ratio(jnp.sum(residual**2), size)
        return filled + length * direction, residual, residual + turn * direction

    first = -_times(inverse, scores) * missing
    return jax.lax.fori_loop(0, FILL_STEPS, iterate, (scores, first, first))[0]


def _correlate(
    state: Joint, scores: jax.Array, missing: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each column's distance from what the others predict, and the matrices after the row."""
    if not state.inverse.size:
        return jnp.abs(scores), state.correlation, state.inverse
    columns, rows = len(scores), state.rarity.rows + 1
    scores = rarely(jnp.any(missing), lambda: _filled(state.inverse, scores, missing), scores)
    pull = _times(state.inverse, scores)
    breaks = jnp.abs(pull) / jnp.sqrt(jnp.diagonal(state.inverse)) * ~missing
    # The row is shortened as a whole: clipping single columns would weaken their correlation.
    weight = 1 / jnp.maximum(jnp.sum(pull * scores) / (2 * columns + 16), 1)
    correlation = toward(state.correlation, weight * scores[:, None] * scores[None], MEMORY, rows)
    ridge = (RIDGE + columns / rows / jnp.sqrt(rows)) * jnp.eye(columns)
    due = (rows % REFRESH == 0) | ((rows < 2 * REFRESH) & (rows % 8 == 0))
    return breaks, correlation, rarely(due, lambda: invert(correlation + ridge), state.inverse)


def _leaders(evidence: jax.Array, share: float, enough: float = math.inf) -> jax.Array:
    return (evidence > 0) & (evidence >= jnp.minimum(share * jnp.max(evidence), enough))


def _suspects(
    far: jax.Array, breaks: jax.Array, strains: jax.Array, excess: jax.Array
) -> jax.Array:
    """The columns that are far out; failing that, those behind the measure that is highest."""
    broken = excess[BREAK] >= jnp.max(excess)
    subtle = jnp.where(broken, _leaders(breaks, 0.8), _leaders(strains, 0.5))
    return jnp.where(jnp.max(far) > PLAIN, _leaders(far, 0.5, 1.5 * PLAIN), subtle)


def _common(state: Joint, now: jax.Array, lasting: jax.Array) -> tuple[jax.Array, Habit, jax.Array]:
    """The strain in mean deviations. Averaging it helps only where rows resemble the last one."""
    habit = state.habit
    blend = jnp.clip((habit.same_side - habit.side**2) / PERSISTENT, 0, 1)
    above, side = now + blend * (lasting - now) - habit.mean, jnp.sign(now - habit.mean)
    news = (now, jnp.abs(above), side, side * state.side)
    rows, span = state.rarity.rows + 1, rarity.QUANTILE_MEMORY
    learned = Habit(*(toward(*each, span, rows) for each in zip(habit, news, strict=True)))
    return jnp.maximum(ratio(above, habit.deviation), 0), learned, side


def step(
    state: Joint, before: Detector, after: Detector, own_scores: jax.Array
) -> tuple[Joint, Verdict]:
    """Score a row, given each column's detector before and after it, and its score."""
    past, present = state.rarity, after.rarity.rows > before.rarity.rows
    offsets = jnp.clip(after.value - before.center, -LARGEST, LARGEST)
    scores = jnp.clip(ratio(offsets, state.spread), -1e9, 1e9) * present
    far = jnp.abs(scores)
    breaks, correlation, inverse = _correlate(state, scores, ~present & (state.spread > 0))
    strain = jnp.where(present, jnp.log1p((scores / KNEE) ** 2), state.strains)
    strains = toward(state.strains, jnp.minimum(strain, MOST_STRAIN), SPAN, past.rows + 1)
    measures = jnp.stack([jnp.mean(strain), jnp.mean(strains), jnp.max(breaks)])
    common, habit, side = _common(state, measures[STRAIN], measures[LASTING])

    excess = rarity.excess(past, measures) * (past.usual > 0)
    shared = rarity.rare_score(past, jnp.max(excess))
    own = (own_scores - math.log10(len(scores))) * (own_scores > rarity.MOST_COMMON)
    rare, usual = jnp.maximum(shared, jnp.max(own)), rarity.common_score(past, common)
    score = jnp.maximum(usual, rare - DISCOUNT * (rarity.MOST_COMMON - usual))
    enough = jnp.minimum(rare, BLAMED)
    suspects = _suspects(far, breaks, strains, excess) & (shared >= enough)
    suspects |= (own > 0) & (own >= enough)

    growth = toward(1.0, jnp.minimum(far, WINSOR) ** 2, MEMORY, after.rarity.rows + 1)
    spread = jnp.where(state.spread > 0, state.spread * jnp.sqrt(growth), jnp.abs(after.offset) / 2)
    spread = jnp.where(present, spread, state.spread)
    bounded = jnp.where(past.usual > 0, jnp.minimum(measures, past.ceiling), measures)
    active = jnp.any(present)
    records = rarity.learn(past, bounded, common, active)
    learned = Joint(records, spread, strains, correlation, inverse, habit, side)
    return select(active, learned, state), Verdict(score * active, suspects)
