"""Put together the monitor that some settings call for."""

import dataclasses
import math

from clipsgd_jax.core.protocol import Monitor
from clipsgd_jax.core.pytree import Members
from clipsgd_jax.estimators.alarms.detection import SeriesDetector
from clipsgd_jax.estimators.alarms.detector import Detector
from clipsgd_jax.estimators.alarms.incidents import SIDES, Incidents
from clipsgd_jax.estimators.alarms.joint import Joint
from clipsgd_jax.estimators.alarms.mistakes import Mistakes
from clipsgd_jax.estimators.alarms.noise_profile import NoiseProfile
from clipsgd_jax.estimators.alarms.sudden import Sudden
from clipsgd_jax.estimators.models.classification import ClassificationModel
from clipsgd_jax.estimators.models.late import Late
from clipsgd_jax.estimators.models.ranges import Ranges
from clipsgd_jax.estimators.models.regression import RegressionModel
from clipsgd_jax.estimators.models.vocabulary import Vocabulary
from clipsgd_jax.estimators.monitors import Alarming, WithAlarms
from clipsgd_jax.estimators.predictors import (
    ClassPredictor,
    JointPredictor,
    Predictor,
    RegressionPredictor,
    SeriesPredictor,
)
from clipsgd_jax.estimators.scorers import (
    ClassScorer,
    JointScorer,
    RegressionScorer,
    Scorer,
    SeriesScorer,
)
from clipsgd_jax.estimators.series.bias import Bias
from clipsgd_jax.estimators.series.bounds import Bounds
from clipsgd_jax.estimators.series.clock import Clock
from clipsgd_jax.estimators.series.counter import Counter
from clipsgd_jax.estimators.series.cycles import Cycles
from clipsgd_jax.estimators.series.drift import Drift
from clipsgd_jax.estimators.series.effects.covariates import Covariates
from clipsgd_jax.estimators.series.effects.effects import Effects
from clipsgd_jax.estimators.series.effects.holidays import Holidays
from clipsgd_jax.estimators.series.envelope import Envelope
from clipsgd_jax.estimators.series.expert import SeriesExpert
from clipsgd_jax.estimators.series.finder import Finder
from clipsgd_jax.estimators.series.forecaster import Forecaster
from clipsgd_jax.estimators.series.knots import CHANNELS, Knots
from clipsgd_jax.estimators.series.level import Level
from clipsgd_jax.estimators.series.series import SERIES_PARTS, SeriesModel
from clipsgd_jax.estimators.series.shrinkage import Shrinkage
from clipsgd_jax.estimators.series.smoothers import Smoothers
from clipsgd_jax.estimators.series.stamps import StampCheck
from clipsgd_jax.estimators.settings import Settings
from clipsgd_jax.stats.band import Band
from clipsgd_jax.stats.bulk import Bulk
from clipsgd_jax.stats.gate import Gate
from clipsgd_jax.stats.scale import Scale

_OTHER_PARTS = "bounds", "bulk", "clock", "counter", "incident", "joint", "params"
# A series' experts, by the names under which their states are stored.
EXPERTS: dict[str, SeriesExpert] = {
    "smoothers": Smoothers(),
}


def detectors_for(settings: Settings) -> dict[str, SeriesDetector]:
    """A series' detectors, by the names under which their states are stored."""
    return {
        "detector": Detector(Sudden(NoiseProfile() if settings.cycles else None)),
    }


def bulk_for(settings: Settings) -> Bulk:
    return Bulk(float(settings.patience))


def joint_for(settings: Settings) -> Joint:
    return Joint(settings.columns, bulk_for(settings))


def _cycles_for(settings: Settings) -> Cycles:
    knots = Knots(steady=tuple(each.minor for each in settings.cycles))
    dates, named = settings.time == "dates", len(settings.named_cycles)
    return Cycles(settings.cycles, dates, named, knots, Shrinkage(boost=1.7))


def _effects_for(settings: Settings) -> Effects | None:
    channels, patience = 2 if settings.cycles else 1, float(settings.patience)
    holidays = None if settings.holidays is None else Holidays(channels)
    covariates, texts = None, len(settings.covariate_text)
    if settings.covariates:
        ranges = Ranges(len(settings.covariates) - texts, patience, chance_leaps=2.0)
        covariates = Covariates(
            channels, len(settings.cycles), ranges, Vocabulary(texts), Scale(patience)
        )
    if holidays or covariates:
        return Effects(channels, holidays, covariates, Scale(patience))
    return None


def series_for(settings: Settings) -> SeriesPredictor:
    cycles = _cycles_for(settings) if settings.cycles else None
    shapes = 1 + len(CHANNELS) if cycles else 1
    series = SeriesModel(
        cycles,
        Finder() if settings.finds_cycles else None,
        _effects_for(settings),
        Bounds(*settings.limits),
        Level(Gate(float(settings.patience))),
        Drift(),
        Envelope(),
        Forecaster.default(Members(EXPERTS), shapes, settings.coverage),
        Bias(len(settings.cycles)),
    )
    return SeriesPredictor(
        Clock(settings.time, counts_rows=bool(cycles) or settings.counter),
        StampCheck(settings.time == "dates"),
        series,
        Counter() if settings.counter else None,
    )


def _series_scorer_for(settings: Settings) -> SeriesScorer:
    detectors = Members(detectors_for(settings))
    if taken := detectors.keys() & {*SERIES_PARTS, *_OTHER_PARTS}:
        raise ValueError(f"a detector cannot be named {min(taken)!r}: another part has the name")
    settles = bool(settings.named_cycles) or settings.finds_cycles
    return SeriesScorer(detectors, bulk_for(settings), bool(settings.cycles), settles)


def regression_for(settings: Settings) -> RegressionModel:
    shape = len(settings.numeric), len(settings.text)
    model = RegressionModel.default(*shape, float(settings.patience), settings.spare)
    return dataclasses.replace(model, delay=settings.delay)


def classification_for(settings: Settings) -> ClassificationModel:
    shape = len(settings.numeric), len(settings.text), len(settings.classes or [None])
    return ClassificationModel.default(*shape, float(settings.patience), settings.spare)


def incidents_for(settings: Settings) -> Incidents:
    columns = (settings.columns,) if settings.joint else ()
    threshold, side = -math.log10(settings.false_alarm_rate), SIDES[settings.direction]
    return Incidents(threshold, side, *settings.least_change, columns, settings.time == "dates")


def for_settings(settings: Settings, history: bool = False) -> Monitor:
    """With ``history``, a model's outputs include its parameters."""
    predictor: Predictor
    scorer: Scorer
    late = Late(settings.delay) if settings.delay else None
    if settings.kind == "regress":
        # Online gradient descent with a delay of k takes steps √(k + 1) times shorter.
        band = Band(rate=Band.rate / math.sqrt(settings.delay + 1))
        predictor = RegressionPredictor(regression_for(settings), band, history, late)
        scorer = RegressionScorer(Detector(), bulk_for(settings))
    elif settings.kind == "classify":
        model = classification_for(settings)
        predictor = ClassPredictor(model, history, late)
        scorer = ClassScorer(Mistakes(), max(model.encoder.outputs, 2))
    elif settings.joint:
        predictor = JointPredictor(series_for(settings), settings.columns)
        scorer = JointScorer(_series_scorer_for(settings), joint_for(settings))
    else:
        predictor, scorer = series_for(settings), _series_scorer_for(settings)
    alarms = Alarming(scorer, incidents_for(settings), settings.time is not None)
    return WithAlarms(predictor, alarms)
