"""The experts that add curves to a linear expert, by an additive model of its errors."""

from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.estimators.models.additive import Additive, AdditiveState
from clipsgd_jax.estimators.models.experts import Expert, Opinion
from clipsgd_jax.estimators.models.losses import Residual, link, log_loss_residual
from clipsgd_jax.estimators.models.views import ClassificationRow, RegressionRow, RegressionTarget


@component
class RegressionCurves(Expert):
    """Corrects the last prediction of the expert that it builds on, under Huber's loss.

    Attributes:
        clip: in scales. A larger error is learned as one of this size.
    """

    additive: Additive
    clip: Scalar = 3.0

    def init(self) -> AdditiveState:
        return self.additive.init()

    def predict(self, state: AdditiveState, row: RegressionRow) -> Opinion:
        assert row.base is not None
        correction = self.additive.predict(state, row.standardised, row.slots)
        return Opinion(row.base.values[-1] + correction.mean, correction)

    def update(
        self, state: AdditiveState, row: Any, opinion: Opinion, target: RegressionTarget
    ) -> AdditiveState:
        most = self.clip * (target.scale if self.looks_back else target.linear_scale)
        error = jnp.clip(target.value - opinion.values, -most, most)
        return self.additive.update(state, opinion.details, Residual(error, jnp.ones(1)))


@component
class LogisticCurves(Expert):
    """Corrects the logits of one filter of the expert that it builds on, under the log loss.

    Attributes:
        which: the index of that filter among the expert's drifts.
    """

    additive: Additive
    which: int = static(default=0)

    def init(self) -> AdditiveState:
        return self.additive.init()

    def predict(self, state: AdditiveState, row: ClassificationRow) -> Opinion:
        assert row.base is not None
        correction = self.additive.predict(state, row.standardised, row.slots)
        logits = row.base.details.mean[:, self.which] + correction.mean
        return Opinion(link(logits)[None], correction)

    def update(
        self, state: AdditiveState, row: Any, opinion: Opinion, target: jax.Array
    ) -> AdditiveState:
        residual = log_loss_residual(opinion.values[0], target)
        return self.additive.update(state, opinion.details, residual)
