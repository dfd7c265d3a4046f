"""The usual rivals of clipped SGD, as estimators for ``run``, ``simulate`` and ``sweep``."""

from clipsgd_jax.simulation.baselines.ader import Ader
from clipsgd_jax.simulation.baselines.gradients import Catoni, NormalizedSGD, SignSGD
from clipsgd_jax.simulation.baselines.kalman import RobustKalman
from clipsgd_jax.simulation.baselines.windows import MedianOfMeans, RollingMedian

__all__ = [
    "Ader",
    "Catoni",
    "MedianOfMeans",
    "NormalizedSGD",
    "RobustKalman",
    "RollingMedian",
    "SignSGD",
]
