"""Score a row of several columns: by how unusual they are together, and by how they disagree."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select, static
from clipsgd_jax.estimators.alarms.correlation import Correlation, CorrelationState
from clipsgd_jax.estimators.alarms.detection import Detection
from clipsgd_jax.estimators.alarms.evidence import NOTABLE, Evidence, Reason, Shown, score_of
from clipsgd_jax.estimators.alarms.maxima import BlockMaxima, MaximaState

_BAND = 1.96  # In spreads: 95% of Gaussian errors.


class JointState(NamedTuple):
    correlation: CorrelationState
    breaks: MaximaState


@component
class Joint:
    """The larger of two ratios.

    One is the root mean square of the columns' own. The other is the break: the largest distance
    of a column's error from what the other errors predict for it, over its usual peak.

    Attributes:
        knee: past this a column's ratio counts by its logarithm, so that many outweigh one.
        gain: the root mean square of many columns is steadier than one, and counts for this much
            more.
        break_weight: a break mostly sees what the columns do, so the two do not count alike.
        blame: a column is named if its ratio reaches this, or ``share`` of the highest.
        break_share: likewise, of the largest distance.
    """

    columns: int = static()
    correlation: Correlation = Correlation()
    maxima: BlockMaxima = BlockMaxima()
    knee: Scalar = 2.8
    gain: Scalar = 1.6
    break_weight: Scalar = 0.7
    blame: Scalar = 2.0
    share: Scalar = 0.6
    break_share: Scalar = 0.8

    def init(self) -> JointState:
        return JointState(self.correlation.init(self.columns), self.maxima.init())

    def _together(self, ratios: jax.Array, present: jax.Array) -> jax.Array:
        counted = jnp.minimum(ratios, self.knee) + self.knee * jnp.log(
            jnp.maximum(ratios / self.knee, 1)
        )
        count = jnp.maximum(jnp.sum(present), 1)
        return jnp.sqrt(jnp.sum(counted**2) / count) * jnp.minimum(self.gain, count**0.2)

    def step(self, state: JointState, columns: Detection) -> tuple[JointState, Evidence]:
        """Score a row, then learn from it. ``columns`` has an entry for each."""
        each, ratios = columns
        errors = jnp.where(each.present, each.shown.value - each.shown.expected, jnp.nan)
        related, (signed, spreads) = self.correlation.step(state.correlation, errors)
        distances = jnp.abs(signed)
        largest = computed_once(jnp.max(distances))
        breaks = self.maxima.update(state.breaks, largest[None], largest > 0)
        broken = self.maxima.ratios(state.breaks, largest[None])[0] * self.break_weight
        broken = jnp.minimum(broken, NOTABLE)
        together = self._together(ratios, each.present)

        highest = jnp.max(ratios)
        apart = (broken > together) & (highest < self.blame)
        causes = jnp.where(
            apart,
            distances >= self.break_share * largest,
            ratios >= jnp.minimum(self.share * highest, self.blame),
        )
        column = jnp.argmax(jnp.where(apart, distances, ratios))
        given, reach = each.shown.value - signed * spreads, _BAND * spreads
        by_others = jnp.sign(signed), Shown(each.shown.value, given, given - reach, given + reach)
        chosen = each.reason, *select(apart, by_others, (each.side, each.shown))
        reason, side, shown = jax.tree.map(lambda a: a[column], chosen)
        evidence = Evidence(
            score_of(jnp.maximum(together, broken)),
            jnp.any(each.present),
            jnp.where(apart, Reason.BROKEN_CORRELATION, reason),
            side,
            shown,
            each.course,
            column.astype(float),
            causes,
        )
        return JointState(related, breaks), evidence
