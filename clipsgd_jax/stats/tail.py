"""How far out a lone row may lie, and still belong to the noise."""

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats.running import ema


@component
class TailReach:
    """A limit, the *reach*, that takes in a heavy tail but not a separate cluster of outliers.

    The rule is our own. It is a multiplicative quantile tracker: the reach grows when a learned
    row falls in its upper part, and shrinks a little on every other row. So it keeps growing only
    while the tail below it is populated. Sizes are in scales.

    Attributes:
        least, most: the limits of the reach.
        upper_share, upper_offset: the upper part begins at share · reach + offset.
        growth: the factor for a row in the upper part.
        rate: per row, for the tail's power: the mean over all rows of z², counting only the lone
            rows between ``least`` and ``most``.
        decay: any other row takes decay · rate off the reach. As this is about ln(growth), the
            reach rests where a share ``rate`` of the rows falls in its upper part.
        most_power: a tail with a finite variance has little power (a Pareto(2.5) has about 4), so
            more than this means outliers.
        retreat: the factor for each row while that is so.
    """

    least: Scalar = 8.1
    most: Scalar = 60.0
    upper_share: Scalar = 0.25
    upper_offset: Scalar = 1.9
    growth: Scalar = 1.2
    rate: Scalar = 0.002
    decay: Scalar = 0.18
    most_power: Scalar = 12.0
    retreat: Scalar = 0.98

    def update(
        self,
        reach: jax.Array,
        power: jax.Array,
        z: jax.Array,
        *,
        learned: jax.Array,
        alone: jax.Array,
        informative: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """The reach and the power after a row of size z."""
        in_upper_part = learned & (z > reach * self.upper_share + self.upper_offset)
        factor = jnp.where(in_upper_part, self.growth, 1 - self.decay * self.rate * informative)
        in_tail = alone & (z > self.least) & (z < self.most)
        power = ema(power, in_tail * z * z, self.rate * informative)
        reach = jnp.where(power > self.most_power, self.retreat * reach, reach * factor)
        return jnp.clip(reach, self.least, self.most), power
