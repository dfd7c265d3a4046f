"""One score for a row of columns in different units, and the columns that are to blame.

Each column is standardised by its long-run centre and spread. Four measures join the columns' own
scores: the strain, which grows with the number of columns that are far out; the break, which is
the largest distance of a column from what the others predict; and a short average of each.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.alarms import correlation, rarity
from clipsgd_jax.adaptive.alarms.correlation import MEMORY, Correlation
from clipsgd_jax.adaptive.alarms.detector import CENTER_SPAN, LARGEST, Detector, ratio, toward
from clipsgd_jax.adaptive.alarms.rarity import Rarity
from clipsgd_jax.core.pytree import Scalar, component, select

MEASURES = STRAIN, LASTING_STRAIN, BREAK, LASTING_BREAK = range(4)
SEASONED = 16  # Rows before a column's spread is trusted.
WINSOR = 6.0
MOVED = 8.0  # In spreads: a shift this large moves the centres at once.
KNEE = 5.0  # In spreads: a column's strain is quadratic below this, and logarithmic above.
MOST_STRAIN, MOST_BREAK = 6.0, 5.0  # What one row can bring to an average.
STRAIN_SPAN, BREAK_SPAN = 10, 20
PERSISTENT = 0.3  # From this autocorrelation on, common rows are ranked by the averaged strain.
DISCOUNT = 0.35  # A record counts for less in a row that is otherwise ordinary.
PLAIN = 4.5  # In spreads: a column this far out is to blame, whatever the others do.
SHARE_OF_BLAME = (0.4, 0.4, 0.8, 0.7)  # By measure: of the leading column's evidence.
BLAMED = 3.5  # A score from which a column is named even if another scores higher.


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
        center, spread: each column's winsorised mean, and its root mean square about that.
        strains, breaks: each column's short averages of its strain and its squared break.
        side: that of the last row.
    """

    rarity: Rarity
    correlation: Correlation
    center: jax.Array
    spread: jax.Array
    strains: jax.Array
    breaks: jax.Array
    habit: Habit
    side: jax.Array


class Observed(NamedTuple):
    """What each column's own tracker and detector made of a row."""

    before: Detector
    after: Detector
    score: jax.Array
    level: jax.Array
    shift: jax.Array

    @property
    def present(self) -> jax.Array:
        return self.after.rarity.rows > self.before.rarity.rows


class Verdict(NamedTuple):
    score: jax.Array
    suspects: jax.Array


def init(columns: int) -> Joint:
    zero, zeros = jnp.zeros(()), jnp.zeros(columns)
    records, habit = rarity.init(len(MEASURES)), Habit(zero, zero, zero, zero)
    return Joint(records, correlation.init(columns), zeros, zeros, zeros, zeros, habit, zero)


def start(summary: dict[str, jax.Array]) -> Joint:
    """Keep a stored summary's centres and spreads. The columns' own scores serve meanwhile."""
    return replace(init(len(summary["center"])), center=summary["center"], spread=summary["spread"])


def _leaders(evidence: jax.Array, share: Scalar, enough: float = math.inf) -> jax.Array:
    return (evidence > 0) & (evidence >= jnp.minimum(share * jnp.max(evidence), enough))


def _suspects(far: jax.Array, evidence: jax.Array, excess: jax.Array) -> jax.Array:
    """The columns that are far out; failing that, those behind the measure that is highest."""
    highest = jnp.argmax(excess)
    subtle = _leaders(evidence[highest], jnp.array(SHARE_OF_BLAME)[highest])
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


def _follow(
    state: Joint, columns: Observed, center: jax.Array, standard: jax.Array, known: jax.Array
) -> Joint:
    """Move the centres and spreads. The centres jump together, or columns would seem to part."""
    rows, bounded = columns.after.rarity.rows + 1, jnp.clip(standard, -WINSOR, WINSOR)
    drift = toward(0.0, bounded * state.spread, CENTER_SPAN, rows) * columns.present
    moved = jnp.any(columns.shift & (jnp.abs(columns.level - center) > MOVED * state.spread))
    spread = state.spread * jnp.sqrt(toward(1.0, bounded**2, MEMORY, rows))
    spread = jnp.where(state.spread > 0, spread, jnp.abs(columns.after.offset) / 2)
    return replace(
        state,
        center=jnp.where(moved & known, columns.level, center + drift),
        spread=jnp.where(columns.present, spread, state.spread),
    )


def step(state: Joint, columns: Observed) -> tuple[Joint, Verdict]:
    """Score a row, then learn from it."""
    past, rows, present = state.rarity, state.rarity.rows + 1, columns.present
    known = (state.spread > 0) & (columns.before.rarity.rows >= SEASONED)
    center = jnp.where(known, state.center, columns.before.center)
    offsets = jnp.clip(columns.after.value - center, -LARGEST, LARGEST)
    standard = jnp.clip(ratio(offsets, state.spread), -1e9, 1e9)
    scores = jnp.where(present & known, standard, 0)

    related, misses = correlation.step(state.correlation, scores, present, known, rows)
    strain = jnp.where(present, jnp.log1p((scores / KNEE) ** 2), state.strains)
    strains = toward(state.strains, jnp.minimum(strain, MOST_STRAIN), STRAIN_SPAN, rows)
    squares = jnp.where(present, jnp.minimum(misses, MOST_BREAK) ** 2, state.breaks)
    breaks = toward(state.breaks, squares, BREAK_SPAN, rows)
    measures = jnp.stack([jnp.mean(strain), jnp.mean(strains), jnp.max(misses), jnp.max(breaks)])
    common, habit, side = _common(state, measures[STRAIN], measures[LASTING_STRAIN])

    active = jnp.any(present & known)
    excess = rarity.excess(past, measures) * (past.usual > 0)
    usual = rarity.common_score(past, common)
    discount = DISCOUNT * (rarity.MOST_COMMON - usual)
    shared = jnp.maximum(usual, rarity.rare_score(past, jnp.max(excess)) - discount) * active
    own = columns.score - math.log10(len(scores)) - discount  # The union bound over the columns.
    own = jnp.where(columns.score > rarity.MOST_COMMON, own, 0)
    score = jnp.maximum(shared, jnp.max(own))
    enough = jnp.minimum(score, BLAMED)
    suspects = _suspects(jnp.abs(scores), jnp.stack([strain, strains, misses, breaks]), excess)
    suspects = (suspects & (shared >= enough)) | (own >= enough)

    bounded = jnp.where(past.usual > 0, jnp.minimum(measures, past.ceiling), measures)
    records = rarity.learn(past, bounded, common, active)
    learned = Joint(records, related, state.center, state.spread, strains, breaks, habit, side)
    state = _follow(select(active, learned, state), columns, center, standard, known)
    return state, Verdict(score, suspects)
