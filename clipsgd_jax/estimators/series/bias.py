"""How far a series' mean lies from its typical value, so that forecasts add up.

The blends are judged by absolute errors, so they predict a median. The mean is that plus the
expected error, which is learned by running regressions of the errors.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.stats.arithmetic import per, ramp

MEMORIES = np.array([2048.0, 256.0, 32.0])  # In rows. Each corrects the longer one before it.


class Means(NamedTuple):
    """Each has an entry for each memory."""

    error: jax.Array
    size: jax.Array  # Of the errors.
    median: jax.Array


class BiasState(NamedTuple):
    """The regressors are the median, and then each cycle's shape. They have the longest memory."""

    means: Means
    variances: jax.Array  # Of the errors, for each memory.
    centers: jax.Array  # Each regressor's mean,
    rows: jax.Array  # and the rows on which it was known.
    covariances: jax.Array  # (4, regressors): with itself, the error, its size and the median.
    unit: jax.Array  # The largest recent departure. Second moments are in it, so none overflows.
    lead: jax.Array  # The mean of the near blend's prediction less the far one's,
    lead_rows: jax.Array  # over the rows that had both.


@component
class Bias:
    """The mean error of the rows that are not corrupt, and how it is shared among the rows.

    - As far as the errors' size grows with the median, the error is a share of the median. That
      serves series whose logarithms have even noise.
    - As far as the errors undo the median's own moves, those are noise, and are taken out. The
      median of small counts flips between whole numbers, where their mean is steady.
    - What remains follows the repeating shapes. That serves sparse counts, whose median is zero
      at every hour.

    Attributes:
        chance, sure: in standard errors. An effect counts from the first, and is whole at the
            second. So where the noise is symmetric, the mean is the median.
        leaning, one_sided: the same for the mean error as a share of the errors' mean size. A few
            rare events are never significant, but all their errors have one sign.
        least_rows: that share counts only after this many rows.
        least_noise: a smaller share of the median's moves is not worth taking out.
        fading: of the unit, per row.
    """

    cycles: int = static()
    chance: Scalar = 2.0
    sure: Scalar = 3.0
    leaning: Scalar = 0.3
    one_sided: Scalar = 0.5
    least_rows: Scalar = 20.0
    least_noise: Scalar = 0.2
    fading: Scalar = 1e-3

    def init(self) -> BiasState:
        zero, memories, each = jnp.zeros(()), jnp.zeros(len(MEMORIES)), jnp.zeros(1 + self.cycles)
        means, covariances = Means(memories, memories, memories), jnp.zeros((4, len(each)))
        return BiasState(means, memories, each, each, covariances, zero, zero, zero)

    def _departures(self, state: BiasState, regressors: jax.Array) -> jax.Array:
        return jnp.where(jnp.isnan(regressors) | (state.rows == 0), 0, regressors - state.centers)

    def update(self, state: BiasState, regressors: jax.Array, error: jax.Array) -> BiasState:
        """A shape that is not known at the row is NaN."""
        known = ~jnp.isnan(regressors)
        rows, departures = state.rows + known, self._departures(state, regressors)
        rates, own_rates = (
            1 / jnp.minimum(rows[0], MEMORIES),
            per(known, jnp.minimum(rows, MEMORIES[0])),
        )
        news = Means(error, jnp.abs(error), regressors[0])
        surprises = Means(*(new - old for new, old in zip(news, state.means, strict=True)))
        means = Means(*(old + rates * new for new, old in zip(surprises, state.means, strict=True)))
        centers = jnp.where(known & (rows == 1), regressors, state.centers + own_rates * departures)

        largest = jnp.maximum(jnp.max(jnp.abs(departures)), jnp.max(jnp.abs(surprises.error)))
        unit = jnp.maximum((1 - self.fading) * state.unit, largest)
        kept, departures = per(state.unit, unit) ** 2, per(departures, unit)
        errors, size = per(surprises.error, unit), per(surprises.size[0], unit)
        partners = departures, errors[0], size, departures[0]
        products = jnp.stack([departures * each for each in partners])
        return state._replace(
            means=means,
            variances=(1 - rates) * (kept * state.variances + rates * errors**2),
            centers=centers,
            rows=rows,
            covariances=(1 - own_rates[None])
            * (kept * state.covariances + own_rates[None] * products),
            unit=unit,
        )

    def compared(self, state: BiasState, lead: jax.Array) -> BiasState:
        """Note by how much the near blend's prediction of a row was above the far one's."""
        rows = jnp.minimum(state.lead_rows + 1, MEMORIES[1])
        return state._replace(lead=state.lead + (lead - state.lead) / rows, lead_rows=rows)

    def _belief(self, effect: jax.Array, variance: jax.Array, rows: jax.Array) -> jax.Array:
        """From 0 to 1, for the mean of some rows with that variance."""
        return ramp(per(effect, jnp.sqrt(per(variance, rows))), self.chance, self.sure)

    def _skew(self, state: BiasState, rows: jax.Array) -> jax.Array:
        """How surely the mean error is not zero. The shortest memory has no say."""
        error, size, _ = state.means
        significant = self._belief(per(jnp.abs(error), state.unit), state.variances, rows)
        lopsided = ramp(per(jnp.abs(error[0]), size[0]), self.leaning, self.one_sided)
        return jnp.maximum(jnp.max(significant[:-1]), lopsided * (rows[0] >= self.least_rows))

    def predict(
        self, state: BiasState, regressors: jax.Array, far: jax.Array, positive: jax.Array
    ) -> jax.Array:
        """The mean less the median.

        Args:
            far: how much of the median is the far blend's, from 0 to 1.
            positive: the series has never been negative.
        """
        means, (variances, with_error, with_size, with_median) = state.means, state.covariances
        # An exponential average is as precise as a plain one of twice its memory.
        rows = jnp.minimum(state.rows[0], 2 * MEMORIES)
        own_rows, products = jnp.minimum(state.rows, rows[0]), variances * state.variances[0]

        noise = jnp.clip(-per(with_error[0], variances[0]), 0, 1)
        noise *= self._belief(-with_error[0], products[0], rows[0]) * (noise > self.least_noise)
        elasticity = per(per(with_size[0], variances[0]) * means.median[0], means.size[0])
        grows = positive * self._belief(with_size[0], products[0], rows[0])
        share = grows * jnp.clip(elasticity, 0, 1) * per(means.error, means.median)
        slopes = (1 - noise) * share - noise

        left = with_error - slopes[0] * with_median
        by_shape = jnp.minimum(per(left, variances), 1) * self._belief(left, products, own_rows)
        shaped = jnp.sum((by_shape * self._departures(state, regressors))[1:])

        # The far blend is first brought level with the near one, whose errors these are.
        median = regressors[0] + far * state.lead
        each = means.error + slopes * (median - means.median)
        error = each[0]
        for k in range(1, len(MEMORIES)):
            variance, change = jnp.max(state.variances[k - 1 : k + 1]), each[k] - error
            error += change * self._belief(per(jnp.abs(change), state.unit), variance, rows[k])
        differs = jnp.maximum(self._skew(state, rows), noise > 0)
        return differs * (far * state.lead + error + shaped)
