"""The predictor behind ``classify``: its experts, and what each of them is shown."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.estimators.models.additive import Additive, AdditiveState, Correction, Residual
from clipsgd_jax.estimators.models.calibration import Calibration, Offsets
from clipsgd_jax.estimators.models.gap_blend import Feedback, GapBlend, GapPrediction, GapState
from clipsgd_jax.estimators.models.logistic import FilterState, LogisticFilter, Logits
from clipsgd_jax.estimators.models.persistence import Persistence, Transitions
from clipsgd_jax.estimators.models.ranges import Ranges, RangesState, Sighting, bounded
from clipsgd_jax.estimators.models.regression import LAGS, MOST_DENSE
from clipsgd_jax.estimators.models.relation import Coefficients
from clipsgd_jax.estimators.models.target_encoding import Encoded, EncoderState, TargetEncoder
from clipsgd_jax.estimators.models.vocabulary import Vocabulary
from clipsgd_jax.stats.arithmetic import Limits, per
from clipsgd_jax.stats.ml_poly import Blended, MLPoly, Regrets, weighted

MOST_DENSE_CLASSES = 16  # At MOST_DENSE features; with fewer features, more.


class Learned(NamedTuple):
    """All that needs a label. The filters have one copy for each output."""

    encoder: EncoderState
    linear: FilterState
    lagged: FilterState
    curves: AdditiveState
    lagged_curves: AdditiveState
    regrets: Regrets
    blend: GapState
    calibration: Offsets
    previous: jax.Array  # The standardised features of the last row that had a label.
    labels: jax.Array  # (LAGS, outputs): the last, the one before, and their recent mean.
    rows: jax.Array
    transitions: Transitions


class ClassificationState(NamedTuple):
    ranges: RangesState
    learned: Learned


class Classified(NamedTuple):
    """Each output's probability, and the working behind it."""

    mean: jax.Array
    numbers: jax.Array
    limits: Limits
    scores: jax.Array
    encoded: Encoded
    linear: Logits
    lagged: Logits
    curves: Correction
    lagged_curves: Correction
    corrected: jax.Array
    relation: Blended
    blend: GapPrediction


def _link(logits: jax.Array) -> jax.Array:
    """Probabilities from (outputs, experts) logits."""
    return jax.nn.softmax(logits, axis=0) if len(logits) > 1 else jax.nn.sigmoid(logits)


def _residual(chances: jax.Array, label: jax.Array) -> Residual:
    return Residual(label - chances, chances * (1 - chances))


@component
class ClassificationModel:
    """Blends five experts by their Brier score. docs/models.md describes them.

    Two classes have one output. More have one each, under a softmax. The
    inputs are the numeric features, then the hashes of the text ones. A row in which most
    numbers, and at least two, are far is taken for corrupt, and is not learned.

    Attributes:
        absurd: in spreads. A far feature is clipped, and beyond this it is taken for missing.
        level_rate: of the running mean of the labels.
        least_share: added to both sides of a text value's odds.
        surest: no probability comes closer than this to 0 or 1.
    """

    ranges: Ranges
    encoder: TargetEncoder
    linear: LogisticFilter
    lagged: LogisticFilter
    curves: Additive
    relation: MLPoly
    blend: GapBlend
    calibration: Calibration
    persistence: Persistence
    absurd: Scalar = 30.0
    level_rate: Scalar = 0.05
    least_share: Scalar = 0.01
    surest: Scalar = 1e-6

    @classmethod
    def default(
        cls, numbers: int, texts: int, outputs: int, patience: float, spare: int = 0
    ) -> "ClassificationModel":
        """The inputs have ``spare`` NaNs after the numbers."""
        numbers += spare
        width, vocabulary = numbers + texts, Vocabulary(texts)
        dense = max(outputs / MOST_DENSE_CLASSES, 1) * (width - spare) ** 2 <= MOST_DENSE**2
        # A label says little, so its blends need a longer memory than a quantity's.
        relation, everyone, memoryless = (MLPoly(count, discount=0.9999) for count in (3, 5, 2))
        most_step = 10.0 if outputs > 1 else jnp.inf  # Two classes gain by leaping.
        return cls(
            Ranges(numbers, patience),
            TargetEncoder(vocabulary, outputs),
            LogisticFilter(
                width, (0.0, 1e-3, 1e-1), dense, most_step=most_step, spare=float(spare)
            ),
            LogisticFilter(
                width + numbers + LAGS, (0.0, 1e-3), dense, most_step=most_step, spare=2.0 * spare
            ),
            Additive(numbers, vocabulary, outputs, knots=25, memory=200.0),
            relation,
            GapBlend(everyone, memoryless),
            Calibration(outputs),
            Persistence(outputs),
        )

    def init(self) -> ClassificationState:
        outputs = self.encoder.outputs
        learned = Learned(
            self.encoder.init(),
            jax.vmap(self.linear.init, axis_size=outputs)(),
            jax.vmap(self.lagged.init, axis_size=outputs)(),
            self.curves.init(),
            self.curves.init(),
            self.relation.init(),
            self.blend.init((outputs,)),
            self.calibration.init(),
            jnp.zeros(self.ranges.columns),
            jnp.full((LAGS, outputs), 1 / max(outputs, 2)),
            jnp.zeros(()),
            self.persistence.init(),
        )
        return ClassificationState(self.ranges.init(), learned)

    def start(self, summary: dict[str, jax.Array]) -> ClassificationState:
        """Carry on from a stored summary's linear model. The other experts learn afresh."""
        center, spread, rows = summary["feature_center"], summary["feature_spread"], summary["rows"]
        params = summary["params"].reshape(len(center) + 1, -1)
        texts = jnp.zeros((self.encoder.vocabulary.columns, params.shape[1]))
        intercept = params[-1] + weighted(center, params[:-1])
        weights = jnp.concatenate([params[:-1] * spread[:, None], texts, intercept[None]])
        # A row of a useful model has a curvature of about a tenth.
        linear = jax.vmap(self.linear.start, (1, None))(weights, jnp.minimum(rows, 1000) / 10)
        learned = self.init().learned._replace(
            linear=linear,
            regrets=self.relation.favouring(1, rows),
            blend=self.blend.start(rows, 1.0, intercept.shape),
            rows=rows,
        )
        return ClassificationState(self.ranges.start(center, spread, rows), learned)

    def _log_odds(self, share: jax.Array) -> jax.Array:
        share = jnp.clip(share, 0, 1)
        return jnp.log((share + self.least_share) / (1 - share + self.least_share))

    def _probabilities(self, chances: jax.Array) -> jax.Array:
        """Keep (experts, outputs) chances from 0 and 1, and make each expert's add up."""
        chances = jnp.clip(chances, self.surest, 1 - self.surest)
        return chances / jnp.sum(chances, 1, keepdims=True) if chances.shape[1] > 1 else chances

    def predict(self, state: ClassificationState, inputs: jax.Array) -> Classified:
        learned, count, reach = state.learned, self.ranges.columns, self.ranges.reach
        numbers, limits = bounded(inputs[:count]), self.ranges.predict(state.ranges)
        standard = self.ranges.standardise(state.ranges, numbers)
        scores = jnp.where(jnp.abs(standard) < self.absurd, jnp.clip(standard, -reach, reach), 0)
        encoded = self.encoder.predict(learned.encoder, inputs[count:])
        usual = jnp.where(learned.encoder.rows > 0, learned.encoder.usual, learned.labels[0])[None]
        texts = self._log_odds(usual + encoded.offsets) - self._log_odds(usual)

        def for_each_output(values: jax.Array) -> jax.Array:
            return jnp.broadcast_to(values[:, None], (count, self.encoder.outputs))

        features = jnp.concatenate([for_each_output(scores), texts])
        moves = for_each_output(jnp.clip(scores - learned.previous, -reach, reach))
        history = jnp.concatenate([features, moves, 2 * (learned.labels - usual)])
        linear = jax.vmap(self.linear.predict, (0, 1))(learned.linear, features)
        lagged = jax.vmap(self.lagged.predict, (0, 1))(learned.lagged, history)
        linear_chances, lagged_chances = _link(linear.mean), _link(lagged.mean)
        curves = self.curves.predict(learned.curves, (standard, encoded.slots))
        lagged_curves = self.curves.predict(learned.lagged_curves, (standard, encoded.slots))

        chances = self._probabilities(linear_chances.T)
        relation = self.relation.predict(learned.regrets, chances)
        logits = [linear.mean[:, 0] + curves.mean, lagged.mean[:, -1] + lagged_curves.mean]
        corrected = _link(jnp.stack(logits, axis=1)).T
        repeated = self.persistence.predict(
            learned.transitions, learned.labels[0], usual[0], learned.rows
        )
        others = [corrected, lagged_chances.T[:1], repeated[None]]
        experts = jnp.concatenate(
            [relation.mean[None], self._probabilities(jnp.concatenate(others))]
        )
        blend = self.blend.predict(learned.blend, experts)
        working = linear, lagged, curves, lagged_curves, corrected, relation, blend
        mean = self._probabilities(self.calibration.predict(learned.calibration, blend.mean)[None])
        return Classified(mean[0], numbers, limits, scores, encoded, *working)

    def _learn(self, before: Learned, made: Classified, label: jax.Array) -> Learned:
        def gradient(blended: Blended) -> jax.Array:
            """Of the Brier score, in units of a coin's: a quarter."""
            return 8 * (blended.mean - label)

        residuals = [_residual(chances, label) for chances in made.corrected]
        everyone, memoryless = made.blend.everyone, made.blend.memoryless
        feedback = Feedback(gradient(everyone), gradient(memoryless), label - memoryless.mean)
        last, _, level = before.labels
        return Learned(
            self.encoder.update(before.encoder, made.encoded, label)[0],
            jax.vmap(self.linear.update)(
                before.linear, made.linear, _residual(_link(made.linear.mean), label[:, None])
            )[0],
            jax.vmap(self.lagged.update)(
                before.lagged, made.lagged, _residual(_link(made.lagged.mean), label[:, None])
            )[0],
            self.curves.update(before.curves, made.curves, residuals[0])[0],
            self.curves.update(before.lagged_curves, made.lagged_curves, residuals[1])[0],
            self.relation.update(before.regrets, made.relation, gradient(made.relation))[0],
            self.blend.update(before.blend, made.blend, feedback)[0],
            self.calibration.update(before.calibration, made.mean, label)[0],
            made.scores,
            jnp.stack([label, last, level + self.level_rate * (label - level)]),
            before.rows + 1,
            self.persistence.update(
                before.transitions, (last, label), (before.previous, made.scores)
            ),
        )

    def update(
        self, state: ClassificationState, made: Classified, target: jax.Array
    ) -> tuple[ClassificationState, Coefficients]:
        """Learn a class's number, or NaN. The coefficients have the outputs on their last axis."""
        outputs, count = self.encoder.outputs, self.ranges.columns
        label = (target == (jnp.arange(outputs) if outputs > 1 else jnp.ones(1))).astype(float)
        seen = Sighting(made.numbers, jnp.zeros(count, bool))
        # The weights are in spreads, so they outlast a feature's change of units.
        ranges, _ = self.ranges.update(state.ranges, made.limits, seen)
        waiting = state.learned._replace(blend=self.blend.skip(state.learned.blend))
        far = made.limits.exclude(made.numbers) & (state.ranges.spread > 0)
        given = jnp.maximum(count - self.linear.spare, 2)
        sound = jnp.isfinite(target) & (2 * jnp.sum(far) <= given)
        learned = select(sound, self._learn(state.learned, made, label), waiting)

        weights = self.relation.weights(learned.regrets)
        blended = weighted(weights, learned.linear.mean.transpose(1, 2, 0))
        slopes = per(blended[:count], ranges.spread[:, None])
        # A Kalman filter with drift q and curvature h, here a tenth, averages 1/√(qh) rows.
        memories = jnp.minimum((jnp.array(self.linear.drifts) / 10) ** -0.5, learned.rows)
        memory = jnp.maximum(weighted(weights, memories), 1)
        model = Coefficients(slopes, blended[-1] - weighted(ranges.center, slopes), memory)
        return ClassificationState(ranges, learned), model
