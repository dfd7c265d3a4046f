"""The predictor behind ``regress``: its experts, and what each of them is shown."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.estimators.models.additive import Additive, AdditiveState, Correction, Residual
from clipsgd_jax.estimators.models.gap_blend import Feedback, GapBlend, GapPrediction, GapState
from clipsgd_jax.estimators.models.least_squares import (
    LeastSquares,
    LeastSquaresState,
    Linear,
    Target,
)
from clipsgd_jax.estimators.models.past_targets import Outcome, Past, PastState, PastTargets
from clipsgd_jax.estimators.models.ranges import Ranges, RangesState, Sighting, bounded
from clipsgd_jax.estimators.models.relation import Coefficients, Related, Relation, RelationState
from clipsgd_jax.estimators.models.target_encoding import Encoded, EncoderState, TargetEncoder
from clipsgd_jax.estimators.models.vocabulary import Vocabulary
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import Limits, per
from clipsgd_jax.stats.ml_poly import MLPoly, weighted
from clipsgd_jax.stats.scale import Scale, ScaleState

MOST_DENSE = 64  # With more features, a cost of O(d²) a row is too much.
LAGS = 3


class Learned(NamedTuple):
    """All that is in the target's units, and so starts again when the target is renewed."""

    encoder: EncoderState
    relation: RelationState
    lagged: LeastSquaresState
    changes: LeastSquaresState
    curves: AdditiveState
    lagged_curves: AdditiveState
    blend: GapState
    scale: ScaleState


class RegressionState(NamedTuple):
    ranges: RangesState
    previous: jax.Array  # The features of the last row that had a target.
    past: PastState
    learned: Learned


class Regressed(NamedTuple):
    """A prediction, the mean size of its error, and the working behind them."""

    mean: jax.Array
    scale: jax.Array
    informed: jax.Array  # There has been an error to go by.
    settled: jax.Array  # There have been enough to judge a row by.
    numbers: jax.Array
    limits: Limits
    filled: jax.Array
    encoded: Encoded
    past: Past
    relation: Related
    lagged: Linear
    changes: Linear
    curves: Correction
    lagged_curves: Correction
    blend: GapPrediction


@component
class RegressionModel:
    """Blends seven experts. docs/models.md describes them.

    The inputs are the numeric features, then the hashes of the text ones. A far feature is taken
    for missing, until a target confirms it.

    Attributes:
        confirmation: a far value is real if it leaves less than this share of the error.
    """

    ranges: Ranges
    past: PastTargets
    encoder: TargetEncoder
    relation: Relation
    lagged: LeastSquares
    changes: LeastSquares
    curves: Additive
    blend: GapBlend
    scale: Scale
    confirmation: Scalar = 0.25

    @classmethod
    def default(cls, numbers: int, texts: int, patience: float, spare: int = 0) -> Self:
        """The inputs have ``spare`` NaNs after the numbers."""
        numbers += spare
        width, scale, vocabulary = numbers + texts, Scale(patience), Vocabulary(texts)
        dense, memories = width - spare <= MOST_DENSE, (12.0, 40.0, 150.0, 600.0, 1e4)
        fits = LeastSquares(width, memories, scale, dense, outlying=6.0, spare=float(spare))
        # These predict a change, so a ridge pulls them toward repeating the last target.
        firm: dict[str, Any] = {"ridge": 2.0, "least_ridge": 1.0}
        return cls(
            Ranges(numbers, patience, chance_leaps=2.0),
            PastTargets(Ranges(1, patience, chance_leaps=0.0)),
            TargetEncoder(vocabulary),
            Relation(fits, MLPoly(len(memories))),
            LeastSquares(2 * width + LAGS, (300.0, 1e4), scale, dense, spare=2.0 * spare, **firm),
            LeastSquares(width, (300.0,), scale, dense, spare=float(spare), **firm),
            Additive(numbers, vocabulary),
            GapBlend(MLPoly(7), MLPoly(2)),
            scale,
        )

    def _unlearned(self, level: jax.Array) -> Learned:
        parts = self.lagged, self.changes, self.curves, self.curves, self.blend, self.scale
        firsts = [part.init() for part in parts]
        return Learned(self.encoder.init(), self.relation.around(level), *firsts)  # type: ignore[arg-type]

    def init(self) -> RegressionState:
        previous = jnp.zeros(self.changes.features)
        learned = self._unlearned(jnp.zeros(()))
        return RegressionState(self.ranges.init(), previous, self.past.init(), learned)

    def start(self, summary: dict[str, jax.Array]) -> RegressionState:
        """Carry on from a stored summary's linear model. The other experts learn afresh."""
        rows, scale = summary["rows"], summary["scale"]
        center, spread = summary["feature_center"], summary["feature_spread"]
        slopes, centers, spreads = map(self._with_text, (summary["params"][:-1], center, spread))
        fits = self.relation.experts.start(
            slopes, summary["params"][-1], centers, spreads, scale, rows
        )
        known = self.scale.start(scale, rows)
        learned = self._unlearned(summary["target_center"])
        relation = learned.relation._replace(experts=fits, scale=known)
        step = window.median(jnp.abs(jnp.diff(summary["recent_targets"])))
        blend = self.blend.start(rows, per(jnp.nan_to_num(step), scale))
        learned = learned._replace(relation=relation, blend=blend, scale=known)
        past = self.past.start(summary)
        return RegressionState(self.ranges.start(center, spread, rows), centers, past, learned)

    def _with_text(self, numeric: jax.Array) -> jax.Array:
        return jnp.pad(numeric, (0, self.encoder.vocabulary.columns))

    def predict(self, state: RegressionState, inputs: jax.Array) -> Regressed:
        learned, count = state.learned, self.ranges.columns
        numbers, limits = bounded(inputs[:count]), self.ranges.predict(state.ranges)
        encoded = self.encoder.predict(learned.encoder, inputs[count:])
        trusted = jnp.where(limits.exclude(numbers), jnp.nan, numbers)
        features = jnp.append(trusted, encoded.offsets[:, 0])
        filled = jnp.where(jnp.isnan(features), state.previous, features)
        moves, past = filled - state.previous, self.past.predict(state.past)

        relation = self.relation.predict(learned.relation, (features, learned.blend.absent))
        lagged = self.lagged.predict(learned.lagged, jnp.concatenate([filled, moves, past.lags]))
        changes = self.changes.predict(learned.changes, moves)
        scores = self.ranges.standardise(state.ranges, numbers), encoded.slots
        curves = self.curves.predict(learned.curves, scores)
        lagged_curves = self.curves.predict(learned.lagged_curves, scores)

        now = relation.blended.mean + jnp.append(0, curves.mean)
        steps = [jnp.zeros(1), lagged.mean, changes.mean, lagged.mean[-1] + lagged_curves.mean]
        experts = jnp.append(now, state.past.last + jnp.concatenate(steps))
        blend = self.blend.predict(learned.blend, jnp.clip(experts, *past.allowed))
        stale = jnp.maximum(relation.scale - learned.scale.size, 0)
        scale = learned.scale.size + (1 - blend.freshness) * stale
        rows = learned.relation.experts.moments.rows[-1]  # Since the fits last started.
        return Regressed(
            mean=blend.mean,
            scale=scale,
            informed=(state.past.ranges.age[0] > 1) & ((scale > 0) | (rows > 0)),
            settled=rows >= window.ROWS / 2,
            numbers=numbers,
            limits=limits,
            filled=filled,
            encoded=encoded,
            past=past,
            relation=relation,
            lagged=lagged,
            changes=changes,
            curves=curves,
            lagged_curves=lagged_curves,
            blend=blend,
        )

    def _confirm(
        self, state: RegressionState, made: Regressed, target: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Which far features the target confirms, and whether the features explain the target."""
        far, count = made.limits.exclude(made.numbers), self.ranges.columns
        slopes = weighted(made.relation.blended.weights, state.learned.relation.experts.slopes)
        effect = jnp.sum(jnp.where(far, slopes[:count] * (made.numbers - state.ranges.center), 0))
        miss = jnp.abs(target - made.relation.blended.mean - effect)
        least = jnp.maximum(miss, state.learned.relation.scale.size)
        confirmed = far & (least < self.confirmation * jnp.abs(effect))
        return confirmed, miss < self.confirmation * jnp.abs(target - state.past.ranges.center[0])

    def _learn(self, state: RegressionState, made: Regressed, target: jax.Array) -> Learned:
        before, usual, last = state.learned, made.past.usual, state.past.last
        moved = target != state.past.raw
        step = Target(target - last, ~usual.exclude(target) & ~usual.exclude(last), moved)
        units = before.relation.scale.size, before.scale.size
        errors = target - made.blend.memoryless.mean, target - made.blend.everyone.mean

        def corrected(
            state: AdditiveState, by: Correction, error: jax.Array, unit: jax.Array
        ) -> AdditiveState:
            most = self.scale.clip * unit
            residual = Residual(jnp.clip(error - by.mean, -most, most), jnp.ones(1))
            return self.curves.update(state, by, residual)[0]

        feedback = Feedback(
            -per(jnp.sign(errors[1]), units[1]),
            -per(jnp.sign(errors[0]), units[0]),
            jnp.clip(per(errors[0], units[0]), -self.scale.clip, self.scale.clip),
        )
        return Learned(
            self.encoder.update(before.encoder, made.encoded, jnp.clip(target, *usual)[None])[0],
            self.relation.update(
                before.relation, made.relation, Target(target, jnp.array(True), moved)
            )[0],
            self.lagged.update(before.lagged, made.lagged, step)[0],
            self.changes.update(before.changes, made.changes, step)[0],
            corrected(before.curves, made.curves, target - made.relation.blended.mean, units[0]),
            corrected(
                before.lagged_curves,
                made.lagged_curves,
                step.value - made.lagged.mean[-1],
                units[1],
            ),
            self.blend.update(before.blend, made.blend, feedback)[0],
            self.scale.update(before.scale, errors[1], moved)[0],
        )

    def _forget(self, learned: Learned, stale: jax.Array, center: jax.Array) -> Learned:
        """Drop what the experts know of the features that were renewed."""
        zeros, lags = jnp.zeros_like(center), jnp.zeros(LAGS)
        fits = self.relation.experts.forget(learned.relation.experts, stale, center)
        twice = jnp.concatenate([stale, stale, lags > 0]), jnp.concatenate([center, zeros, lags])
        return learned._replace(
            relation=learned.relation._replace(experts=fits),
            lagged=self.lagged.forget(learned.lagged, *twice),
            changes=self.changes.forget(learned.changes, stale, zeros),
        )

    def update(
        self, state: RegressionState, made: Regressed, target: jax.Array
    ) -> tuple[RegressionState, Coefficients]:
        """Learn a row, and return the linear model of its numeric features after it."""
        target, count = bounded(target), self.ranges.columns
        present = ~jnp.isnan(target)
        confirmed, explained = self._confirm(state, made, target)
        ranges, stale = self.ranges.update(
            state.ranges, made.limits, Sighting(made.numbers, confirmed)
        )
        outcome = Outcome(target, made.mean, made.scale, explained)
        past, renewed = self.past.update(state.past, made.past, outcome)
        filled = jnp.where(self._with_text(confirmed), self._with_text(made.numbers), made.filled)

        waiting = state.learned._replace(blend=self.blend.skip(state.learned.blend))
        previous, past, learned = select(
            present,
            (filled, past, self._learn(state, made, target)),
            (state.previous, state.past, waiting),
        )
        stale, center = self._with_text(stale), self._with_text(ranges.center)

        def renew() -> Learned:
            kept = select(renewed, self._unlearned(past.ranges.center[0]), learned)
            return self._forget(kept, stale, center)

        learned = rarely(renewed | jnp.any(stale), renew, learned)
        after = RegressionState(ranges, jnp.where(stale, center, previous), past, learned)
        model = self.relation.coefficients(learned.relation)
        # The intercept takes in what the text adds on average.
        means = learned.relation.experts.moments.feature_means[-1, count:]
        intercept = model.intercept + jnp.sum(model.slopes[count:] * means)
        return after, Coefficients(model.slopes[:count], intercept, model.memory)
