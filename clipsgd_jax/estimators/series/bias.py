"""How far a series' mean lies from its typical value, so that forecasts add up.

The blends are judged by absolute errors, so they predict a median. The mean is that plus the
expected error, which is learned by running regressions of the errors.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.stats.arithmetic import per, ramp
from clipsgd_jax.stats.running import ema, running_mean


class Means(NamedTuple):
    """Each has an entry for each memory."""

    error: jax.Array
    size: jax.Array  # Of the errors.
    median: jax.Array


class BiasState(NamedTuple):
    """The regressors are the median, and then each cycle's shape. They have the longest memory."""

    means: Means
    variances: jax.Array  # Of the errors, for each memory.
    centers: jax.Array  # Each regressor's mean.
    rows: jax.Array  # The rows on which each was known.
    covariances: jax.Array  # (4, regressors): with itself, the error, its size and the median.
    unit: jax.Array  # The largest recent departure. Second moments are in it, so none overflows.
    lead: jax.Array  # The mean of the near blend's prediction less the far one's.
    lead_rows: jax.Array  # The rows that had both.


def _span(rows: jax.Array) -> jax.Array:
    """The memory that weighs each row so far by its number.

    A plain mean would never forget the first errors, which the blend made while still learning.
    """
    return (rows + 1) / 2


@component
class Bias:
    """The mean error of the rows that are not corrupt, and how it is shared among the rows.

    Each effect is a least-squares slope, cov(x, error) / var(x), from exponentially weighted
    moments, and counts as far as its t statistic allows. The choice of effects is our own:

    - As far as the errors' size grows with the median, the error is a share of the median. That
      serves series whose logarithms have even noise.
    - As far as the errors undo the median's own moves, those are noise, and are taken out. The
      median of small counts flips between whole numbers, where their mean is steady.
    - What remains follows the repeating shapes. That serves sparse counts, whose median is zero
      at every hour.

    Attributes:
        memories: in rows. Each corrects the longer one before it, where they differ beyond chance.
        lead_memory: in rows, for the difference between the two blends.
        chance, sure: in standard errors. An effect counts from the first, and is whole at the
            second. So where the noise is symmetric, the mean is the median.
        leaning, one_sided: the same for the mean error as a share of the errors' mean size. A few
            rare events are never significant, but all their errors have one sign.
        least_rows: that share counts only after this many rows.
        least_noise: a smaller share of the median's moves is not worth taking out.
        fading: of the unit, per row.
    """

    cycles: int = static()
    memories: tuple[Scalar, ...] = (2048.0, 256.0, 32.0)
    lead_memory: Scalar = 256.0
    chance: Scalar = 2.0
    sure: Scalar = 3.0
    leaning: Scalar = 0.3
    one_sided: Scalar = 0.5
    least_rows: Scalar = 20.0
    least_noise: Scalar = 0.2
    fading: Scalar = 1e-3

    def init(self) -> BiasState:
        zero, each = jnp.zeros(()), jnp.zeros(1 + self.cycles)
        memories = jnp.zeros(len(self.memories))
        means, covariances = Means(memories, memories, memories), jnp.zeros((4, len(each)))
        return BiasState(means, memories, each, each, covariances, zero, zero, zero)

    def _departures(self, state: BiasState, regressors: jax.Array) -> jax.Array:
        return jnp.where(jnp.isnan(regressors) | (state.rows == 0), 0, regressors - state.centers)

    def update(self, state: BiasState, regressors: jax.Array, error: jax.Array) -> BiasState:
        """A shape that is not known at the row is NaN."""
        known = ~jnp.isnan(regressors)
        rows, departures = state.rows + known, self._departures(state, regressors)
        rates = 1 / jnp.minimum(_span(rows[0]), jnp.array(self.memories))
        own_rates = per(known, jnp.minimum(_span(rows), self.memories[0]))
        latest = Means(error, jnp.abs(error), regressors[0])
        means = jax.tree.map(lambda old, new: ema(old, new, rates), state.means, latest)
        changes = jax.tree.map(jnp.subtract, latest, state.means)
        centers = jnp.where(known & (rows == 1), regressors, state.centers + own_rates * departures)

        largest = jnp.maximum(jnp.max(jnp.abs(departures)), jnp.max(jnp.abs(changes.error)))
        unit = jnp.maximum((1 - self.fading) * state.unit, largest)
        kept, departures = per(state.unit, unit) ** 2, per(departures, unit)
        errors, size = per(changes.error, unit), per(changes.size[0], unit)
        partners = departures, errors[0], size, departures[0]
        products = jnp.stack([departures * each for each in partners])
        covariances = kept * state.covariances + own_rates[None] * products
        return state._replace(
            means=means,
            variances=(1 - rates) * (kept * state.variances + rates * errors**2),
            centers=centers,
            rows=rows,
            covariances=(1 - own_rates[None]) * covariances,
            unit=unit,
        )

    def compared(self, state: BiasState, lead: jax.Array) -> BiasState:
        """Note by how much the near blend's prediction of a row was above the far one's."""
        rows = state.lead_rows + 1
        span = jnp.minimum(_span(rows), self.lead_memory)
        return state._replace(lead=running_mean(state.lead, lead, span), lead_rows=rows)

    def _significance(self, effect: jax.Array, variance: jax.Array, rows: jax.Array) -> jax.Array:
        """From 0 to 1, for the mean of some rows with that variance."""
        return ramp(per(effect, jnp.sqrt(per(variance, rows))), self.chance, self.sure)

    def _is_skewed(self, state: BiasState, rows: jax.Array) -> jax.Array:
        """How surely the mean error is not zero. The shortest memory has no say."""
        error, size, _ = state.means
        significant = self._significance(per(jnp.abs(error), state.unit), state.variances, rows)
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
        # An exponential average is as precise as a plain one of twice its memory.
        rows = jnp.minimum(state.rows[0], 2 * jnp.array(self.memories))
        slopes, noise = self._slopes_on_median(state, rows[0], positive)
        by_shape = self._slopes_on_shapes(state, rows[0], slopes[0])
        shaped = jnp.sum((by_shape * self._departures(state, regressors))[1:])
        # The far blend is first brought level with the near one, whose errors these are.
        median = regressors[0] + far * state.lead
        errors = state.means.error + slopes * (median - state.means.median)
        differs = jnp.maximum(self._is_skewed(state, rows), noise > 0)
        return differs * (far * state.lead + self._across_memories(state, rows, errors) + shaped)

    def _slopes_on_median(
        self, state: BiasState, rows: jax.Array, positive: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The error's slope for each memory, and the share of the median's moves that is noise."""
        means, (variance, with_error, with_size, _) = state.means, state.covariances[:, 0]
        product = variance * state.variances[0]
        noise = jnp.clip(-per(with_error, variance), 0, 1)
        noise *= self._significance(-with_error, product, rows) * (noise > self.least_noise)
        elasticity = per(per(with_size, variance) * means.median[0], means.size[0])
        grows = positive * self._significance(with_size, product, rows)
        share = grows * jnp.clip(elasticity, 0, 1) * per(means.error, means.median)
        return (1 - noise) * share - noise, noise

    def _slopes_on_shapes(self, state: BiasState, rows: jax.Array, slope: jax.Array) -> jax.Array:
        """The slope on each regressor, of the error that a slope on the median leaves."""
        variances, with_error, _, with_median = state.covariances
        left, rows = with_error - slope * with_median, jnp.minimum(state.rows, rows)
        significance = self._significance(left, variances * state.variances[0], rows)
        return jnp.minimum(per(left, variances), 1) * significance

    def _across_memories(self, state: BiasState, rows: jax.Array, errors: jax.Array) -> jax.Array:
        """The longest memory's error, moved to each shorter one's as far as that is significant."""
        error = errors[0]
        for k in range(1, len(self.memories)):
            variance, change = jnp.max(state.variances[k - 1 : k + 1]), errors[k] - error
            error += change * self._significance(
                per(jnp.abs(change), state.unit), variance, rows[k]
            )
        return error
