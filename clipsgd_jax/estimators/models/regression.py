"""The predictor behind ``regress``: its experts, and what they are shown."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import Scalar, component, select, static
from clipsgd_jax.estimators.models.additive import Additive
from clipsgd_jax.estimators.models.curves import RegressionCurves
from clipsgd_jax.estimators.models.experts import ByName, Expert, ExpertDict, Issued, Opinion
from clipsgd_jax.estimators.models.gap_blend import Feedback, GapBlend, GapPrediction
from clipsgd_jax.estimators.models.lagged import Differences, DistributedLag, LastTarget
from clipsgd_jax.estimators.models.least_squares import MOST_DENSE, HuberRidge
from clipsgd_jax.estimators.models.losses import absolute_gradient
from clipsgd_jax.estimators.models.past_targets import PastState, PastTargets, PredictedTarget
from clipsgd_jax.estimators.models.ranges import Ranges, RangesState, bounded
from clipsgd_jax.estimators.models.relation import Relation
from clipsgd_jax.estimators.models.target_encoding import Encoded, TargetEncoder
from clipsgd_jax.estimators.models.views import LAGS, Coefficients, RegressionRow, RegressionTarget
from clipsgd_jax.estimators.models.vocabulary import Vocabulary
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.ml_poly import MLPoly, weighted
from clipsgd_jax.stats.scale import Scale


def regression_experts(
    numbers: int, vocabulary: Vocabulary, scale: Scale, spare: int
) -> dict[str, Expert]:
    """The experts of ``regress``. Their keys name their stored arrays, and so must not change."""
    width = numbers + vocabulary.columns
    dense = width - spare <= MOST_DENSE

    def of_a_change(features: int, memories: tuple[float, ...], spare: float) -> HuberRidge:
        """A firm ridge pulls these fits toward repeating the last target."""
        return HuberRidge(features, memories, scale, dense, ridge=2.0, least_ridge=1.0, spare=spare)

    memories = (12.0, 40.0, 150.0, 600.0, 1e4)
    linear = HuberRidge(width, memories, scale, dense, outlying=6.0, spare=float(spare))
    additive = Additive(numbers, vocabulary.shape)
    return {
        "relation": Relation(linear, MLPoly(len(memories)), looks_back=False),
        "curves": RegressionCurves(additive, builds_on="relation", looks_back=False),
        "last": LastTarget(),
        "lagged": DistributedLag(of_a_change(2 * width + LAGS, (300.0, 1e4), 2.0 * spare), count=2),
        "changes": Differences(of_a_change(width, (300.0,), float(spare))),
        "lagged_curves": RegressionCurves(additive, builds_on="lagged"),
    }


class RegressionState(NamedTuple):
    ranges: RangesState
    previous: jax.Array  # The features of the last row that had a target.
    past: PastState
    learned: ByName  # All that is in the target's units, and so restarts when the target does.
    age: jax.Array | None = None  # With a delay: the rows since then.


class RegressionPrediction(NamedTuple):
    mean: jax.Array
    scale: jax.Array  # The mean size of its error.
    informed: jax.Array  # There has been an error to go by.
    settled: jax.Array  # There have been enough to judge a row by.
    numbers: jax.Array  # The numeric features, with the far ones.
    encoded: Encoded
    row: RegressionRow
    opinions: dict[str, Opinion]
    blend: GapPrediction
    is_current: Any = True  # It was not made before the target's latest restart.


@component
class RegressionModel:
    """Blends experts by their absolute error. docs/models.md describes them.

    The inputs are the numeric features, then the hashes of the text ones. A far feature is taken
    for missing, until a target confirms it.

    Attributes:
        experts: the first is "relation", which also gives the coefficients.
        confirmation: a far value is real if it leaves less than this share of the error.
        settling: in rows since the fits started. With fewer, a row's error is not judged.
        delay: by how many rows the targets are late.
    """

    ranges: Ranges
    past: PastTargets
    encoder: TargetEncoder
    experts: ExpertDict
    blend: GapBlend
    scale: Scale
    confirmation: Scalar = 0.25
    settling: Scalar = window.ROWS / 2
    delay: int = static(default=0)

    @classmethod
    def default(
        cls,
        numbers: int,
        texts: int,
        patience: float,
        spare: int = 0,
        extra: Mapping[str, Expert] | None = None,
    ) -> Self:
        """The inputs have ``spare`` NaNs after the numbers. ``extra`` experts join the others."""
        numbers += spare
        scale, vocabulary = Scale(patience), Vocabulary(texts)
        experts = ExpertDict(regression_experts(numbers, vocabulary, scale, spare), **extra or {})
        everyone, memoryless = experts.counts()
        return cls(
            ranges=Ranges(numbers, patience, chance_leaps=2.0),
            past=PastTargets(Ranges(1, patience, chance_leaps=0.0)),
            encoder=TargetEncoder(vocabulary),
            experts=experts,
            blend=GapBlend(MLPoly(everyone), MLPoly(memoryless)),
            scale=scale,
        )

    @property
    def _relation(self) -> Relation:
        return self.experts["relation"]

    def _with_text(self, numeric: jax.Array) -> jax.Array:
        """Add a zero for each text feature."""
        return jnp.pad(numeric, (0, self.encoder.vocabulary.columns))

    def _unlearned(self, level: Scalar) -> ByName:
        learned = self.experts.init(
            encoder=self.encoder.init(), blend=self.blend.init(), scale=self.scale.init()
        )
        return learned | {"relation": self._relation.init(level)}

    def init(self) -> RegressionState:
        previous = self._with_text(jnp.zeros(self.ranges.columns))
        learned, age = self._unlearned(0.0), jnp.zeros(()) if self.delay else None
        return RegressionState(self.ranges.init(), previous, self.past.init(), learned, age)

    def start(self, summary: dict[str, jax.Array]) -> RegressionState:
        """Carry on from a stored summary's linear model. The other experts learn afresh."""
        rows, size, params = summary["rows"], summary["scale"], summary["params"]
        center, spread = summary["feature_center"], summary["feature_spread"]
        slopes, centers, spreads = map(self._with_text, (params[:-1], center, spread))
        fits = self._relation.fits.start(slopes, params[-1], centers, spreads, size, rows)
        scale = self.scale.start(size, rows)
        step = window.median(jnp.abs(jnp.diff(summary["recent_targets"])))
        learned = self._unlearned(summary["target_center"])
        learned |= {
            "relation": learned["relation"]._replace(experts=fits, scale=scale),
            "blend": self.blend.start(rows, per(jnp.nan_to_num(step), size)),
            "scale": scale,
        }
        ranges, past = self.ranges.start(center, spread, rows), self.past.start(summary)
        return RegressionState(ranges, centers, past, learned, self.init().age)

    def _row(self, state: RegressionState, numbers: jax.Array, encoded: Encoded) -> RegressionRow:
        far = self.ranges.limits(state.ranges).exclude(numbers)
        features = jnp.append(jnp.where(far, jnp.nan, numbers), encoded.offsets[:, 0])
        filled = jnp.where(jnp.isnan(features), state.previous, features)
        return RegressionRow(
            features=features,
            filled=filled,
            changes=filled - state.previous,
            standardised=self.ranges.standardise(state.ranges, numbers),
            slots=encoded.slots,
            last=state.past.last,
            lags=state.past.lags,
            overdue=state.learned["blend"].overdue,
        )

    def predict(
        self, state: RegressionState, inputs: jax.Array, earlier: Issued | None = None
    ) -> RegressionPrediction:
        """With what was issued ``earlier`` for this row, the result is only for ``update``."""
        learned, count = state.learned, self.ranges.columns
        numbers = bounded(inputs[:count])
        encoded = self.encoder.predict(learned["encoder"], inputs[count:])
        row = self._row(state, numbers, encoded)
        row = row._replace(**earlier.looking_back) if earlier else row
        opinions = self.experts.predict(learned, row)
        values = jnp.clip(self.experts.stack(opinions), *self.past.allowed(state.past))
        blend = self.blend.predict(learned["blend"], values)

        # As the prediction fades toward the linear expert's, so does the size of its error.
        size = learned["scale"].size
        excess = jnp.maximum(opinions["relation"].details.scale - size, 0)
        scale = size + (1 - blend.freshness) * excess
        rows = learned["relation"].experts.moments.rows[-1]
        informed = (state.past.ranges.age[0] > 1) & ((scale > 0) | (rows > 0))
        settled = rows >= self.settling
        if self.delay:  # The fits have rows long before a late prediction has an error.
            is_flat = state.past.low == state.past.high
            informed &= (size > 0) | is_flat
            settled &= (learned["scale"].rows >= self.settling) | is_flat
        made = RegressionPrediction(
            blend.mean, scale, informed, settled, numbers, encoded, row, opinions, blend
        )
        return self._as_issued(made, earlier, state.age) if earlier else made

    def issued(self, made: RegressionPrediction) -> Issued:
        return Issued.of(made, ("changes", "last", "lags"), made.scale)

    def _as_issued(
        self, made: RegressionPrediction, earlier: Issued, age: Any
    ) -> RegressionPrediction:
        """A prediction from before a restart is of another target, so only the fits learn then."""
        is_current = age >= self.delay
        earlier = select(is_current, earlier, self.issued(made))
        return made._replace(
            mean=jnp.where(is_current, earlier.mean, made.opinions["relation"].values[0]),
            scale=is_current * earlier.scale,
            opinions=earlier.among(made.opinions),
            blend=earlier.blend,
            is_current=is_current,
        )

    def _confirm(
        self, state: RegressionState, made: RegressionPrediction, target: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Which far features the target confirms, and whether the features explain the target."""
        relation, blended = state.learned["relation"], made.opinions["relation"].details.blended
        far = self.ranges.limits(state.ranges).exclude(made.numbers)
        slopes = weighted(blended.weights, relation.experts.slopes)[: self.ranges.columns]
        effect = jnp.sum(jnp.where(far, slopes * (made.numbers - state.ranges.center), 0))
        miss = jnp.abs(target - blended.mean - effect)
        least = jnp.maximum(miss, relation.scale.size)
        confirmed = far & (least < self.confirmation * jnp.abs(effect))
        return confirmed, miss < self.confirmation * jnp.abs(target - state.past.ranges.center[0])

    def _feedback(self, blend: GapPrediction, target: RegressionTarget) -> Feedback:
        error = target.value - blend.memoryless.mean
        return Feedback(
            everyone=absolute_gradient(target.value - blend.everyone.mean, target.scale),
            memoryless=absolute_gradient(error, target.linear_scale),
            error=jnp.clip(per(error, target.linear_scale), -self.scale.clip, self.scale.clip),
        )

    def _learn(
        self, state: RegressionState, made: RegressionPrediction, value: jax.Array
    ) -> ByName:
        before, usual = state.learned, self.past.usual(state.past.ranges)
        target = RegressionTarget(
            value=value,
            moved=value != state.past.raw,
            ordinary=~usual.exclude(value) & ~usual.exclude(made.row.last) & made.is_current,
            scale=before["scale"].size,
            linear_scale=before["relation"].scale.size,
        )
        clipped, error = jnp.clip(value, *usual), value - made.blend.everyone.mean
        feedback = self._feedback(made.blend, target)
        return self.experts.learn(before, made.row, made.opinions, target) | {
            "encoder": self.encoder.update(before["encoder"], made.encoded, clipped[None]),
            "blend": self.blend.update(before["blend"], made.blend, feedback),
            "scale": self.scale.update(before["scale"], error, target.moved & made.is_current)[0],
        }

    def _forget(
        self, state: RegressionState, stale_target: jax.Array, stale_numbers: jax.Array
    ) -> RegressionState:
        """Drop what is known of the features that have restarted, and all if the target has."""
        stale, center = self._with_text(stale_numbers), self._with_text(state.ranges.center)

        def forgotten() -> ByName:
            kept = select(stale_target, self._unlearned(state.past.ranges.center[0]), state.learned)
            return kept | self.experts.forget(kept, stale, center)

        return state._replace(
            previous=jnp.where(stale, center, state.previous),
            learned=rarely(stale_target | jnp.any(stale), forgotten, state.learned),
        )

    def _coefficients(self, learned: ByName) -> Coefficients:
        """Those of the numeric features. The intercept takes in what the text adds on average."""
        count, model = self.ranges.columns, self._relation.coefficients(learned["relation"])
        text_means = learned["relation"].experts.moments.feature_means[-1, count:]
        intercept = model.intercept + jnp.sum(model.slopes[count:] * text_means)
        return Coefficients(model.slopes[:count], intercept, model.memory)

    def update(
        self, state: RegressionState, made: RegressionPrediction, target: jax.Array
    ) -> tuple[RegressionState, Coefficients]:
        """Learn a row, and return the linear model of its numeric features after it."""
        target = bounded(target)
        confirmed, explained = self._confirm(state, made, target)
        ranges, stale_numbers = self.ranges.update(state.ranges, made.numbers, confirmed)
        predicted = PredictedTarget(target, made.mean, made.scale, explained)
        past, stale_target = self.past.update(state.past, predicted)
        real, numbers = self._with_text(confirmed), self._with_text(made.numbers)
        filled = jnp.where(real, numbers, made.row.filled)

        # Without a target, only the features' ranges and the count of idle rows move on.
        waiting = state.learned | {"blend": self.blend.skip(state.learned["blend"])}
        # A branch lets XLA update the large arrays in place, where a select would copy them.
        is_absent = jnp.isnan(target)
        learned = jax.lax.cond(is_absent, lambda: waiting, lambda: self._learn(state, made, target))
        previous, past = select(is_absent, (state.previous, state.past), (filled, past))
        age = None
        if state.age is not None:
            age = jnp.where(stale_target | jnp.isnan(past.raw), 0, state.age + 1)
        after = RegressionState(ranges, previous, past, learned, age)
        after = self._forget(after, stale_target, stale_numbers)
        return after, self._coefficients(after.learned)
