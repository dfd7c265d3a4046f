"""Score a row of several columns: by how unusual they are together, and by how they disagree."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, select, static
from clipsgd_jax.estimators.alarms.detection import Detection
from clipsgd_jax.estimators.alarms.evidence import NOTABLE, Evidence, Onset, Reason, Shown, score_of
from clipsgd_jax.estimators.alarms.maxima import BlockMaxima, MaximaState
from clipsgd_jax.estimators.alarms.subspace import Subspace, SubspaceState
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.bulk import Bulk, BulkState, cube_root

# Past so many columns, the break says all the more. The columns' own ratios then count for less,
# and rank behind it unless they alarm.
WIDE = 64
_BAND = 1.96  # In spreads: 95% of Gaussian errors.


class JointState(NamedTuple):
    subspace: SubspaceState
    bulk: BulkState
    breaks: MaximaState


@component
class Joint:
    """The larger of two ratios.

    One is the root mean square of the columns' own. The other is the break: how far the row's
    distance from their subspace is above the bulk of such distances, over its usual peak.

    Attributes:
        knee: past this a column's ratio counts by its logarithm, so that many outweigh one.
        gain: the root mean square of many columns is steadier than one, and counts for this much
            more.
        break_columns, least_weight, most_weight: a break is a mean over the columns too, and
            counts by their number over the first, within those limits.
        blame: a column is named if its ratio reaches this, or ``share`` of the highest.
        break_share: likewise, of the largest distance from what the others predict.
    """

    columns: int = static()
    bulk: Bulk
    subspace: Subspace = Subspace()
    maxima: BlockMaxima = BlockMaxima()
    knee: Scalar = 2.2
    gain: Scalar = 1.6
    break_columns: Scalar = 28.0
    least_weight: Scalar = 0.55
    most_weight: Scalar = 1.4
    blame: Scalar = 2.0
    share: Scalar = 0.6
    break_share: Scalar = 0.8

    def init(self) -> JointState:
        return JointState(self.subspace.init(self.columns), self.bulk.init(), self.maxima.init(1))

    def _together(self, ratios: jax.Array, present: jax.Array) -> jax.Array:
        counted = jnp.minimum(ratios, self.knee) + self.knee * jnp.log(
            jnp.maximum(ratios / self.knee, 1)
        )
        count = jnp.maximum(jnp.sum(present), 1)
        weight = jnp.minimum(self.gain, count**0.2) * jnp.sqrt(jnp.minimum(WIDE / count, 1))
        ratio = weight * jnp.sqrt(jnp.sum(counted**2) / count)
        doublings = min(max(math.log2(self.columns / WIDE), 0), 2)
        return ratio * jnp.minimum(ratio / NOTABLE, 1) ** round(2 * doublings)

    def step(
        self, state: JointState, values: jax.Array, columns: Detection
    ) -> tuple[JointState, Evidence, jax.Array]:
        """Score a row, then learn from it. Also says whether it is an outlier."""
        each, ratios = columns.evidence, columns.ratio
        subspace, (distance, errors, spreads) = self.subspace.step(state.subspace, values)
        bulk, (outlier, excess) = self.bulk.step(state.bulk, cube_root(distance))
        weight = jnp.clip(self.columns / self.break_columns, self.least_weight, self.most_weight)
        broken = self.maxima.ratios(state.breaks, excess[None], bulk.spread, weight)[0]
        breaks = self.maxima.update(state.breaks, excess[None], bulk.spread)
        breaks = select(jnp.isnan(distance), state.breaks, breaks)
        together = self._together(ratios, each.present)

        highest, distances = jnp.max(ratios), per(jnp.abs(errors), spreads)
        apart = (broken > together) & (highest < self.blame)
        causes = jnp.where(
            apart,
            distances >= self.break_share * jnp.max(distances),
            ratios >= jnp.minimum(self.share * highest, self.blame),
        )
        column = jnp.argmax(jnp.where(apart, distances, ratios))
        given, reach = values - errors, _BAND * spreads
        shown = Shown(values, given, given - reach, given + reach)
        now = Onset(jnp.zeros_like(values), each.onset.instant, each.onset.level)
        reason = jnp.full_like(values, Reason.BROKEN_CORRELATION)
        by_others = reason, jnp.sign(errors), shown, jnp.abs(errors), now
        by_itself = each.reason, each.side, each.shown, each.change, each.onset
        reason, side, shown, change, onset = jax.tree.map(
            lambda a: a[column], select(apart, by_others, by_itself)
        )
        score, present = score_of(jnp.maximum(together, broken)), jnp.any(each.present)
        evidence = Evidence(
            score,
            present,
            reason,
            side,
            shown,
            change,
            onset,
            each.course,
            column.astype(float),
            causes,
        )
        return JointState(subspace, bulk, breaks), evidence, outlier
