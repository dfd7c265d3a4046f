"""``Regressor``, ``Classifier`` and ``AnomalyDetector`` for river's pipelines. It needs river."""

import logging
import math
from typing import Any

from river import base

from clipsgd_jax.data import events
from clipsgd_jax.estimators.settings import whole_number
from clipsgd_jax.jobs import online
from clipsgd_jax.jobs.results import Row

__all__ = ["AnomalyDetector", "Classifier", "Regressor"]

Features = dict[Any, Any]


class _Adapter:
    """Gives features their columns. river's may come and go, while a state has a fixed number."""

    _model_class: type
    _spare_columns = 16
    _absent = 0.0  # As in river's own models, whose sparse features leave their zeros out.

    def __init__(self, max_features: int | None = None, **options: Any) -> None:
        if "state" in options:
            raise TypeError("an adapter takes no state; pickle it to carry on later")
        if max_features is not None:
            whole_number("max_features", max_features, 1, 10**6)
        self.max_features, self.options = max_features, options  # river clones from these.
        self._model = self._model_class(**options)
        self._columns: dict[Any, int] = {}
        self._width, self._has_warned = 0, False

    def _row(self, x: Features, columns: dict[Any, int], width: int) -> list[Any]:
        row = [self._absent] * len(columns) + [math.nan] * (width - len(columns))
        for at in self._model._job.settings.text:
            row[at] = math.nan
        for name in x.keys() & columns.keys():
            row[columns[name]] = x[name]
        return row

    def _learn(self, x: Features, *y: Any) -> None:
        columns, width = self._columns, self._width
        new = sorted(x.keys() - columns.keys(), key=repr)  # Equal dicts must give equal models.
        if new:
            # Only the first event can make a column text.
            usable = [name for name in new if not (width and events.is_text(x[name]))]
            width = width or int(self.max_features or len(new) + self._spare_columns)
            columns = columns | dict(zip(usable, range(len(columns), width), strict=False))
        if width:
            model = self._model if self._width else self._new_model(width)
            model.update(self._row(x, columns, width), *y)
            self._model = model
        self._columns, self._width = columns, width
        if not self._has_warned and (ignored := [name for name in new if name not in columns]):
            self._has_warned = True
            logging.getLogger("clipsgd_jax").warning(
                f"the feature {ignored[0]!r} is ignored, and more may be: there is room for "
                f"max_features={width}, and text must be in the first event"
            )

    def _new_model(self, width: int) -> Any:
        return self._model

    def _preview(self, x: Features) -> Row | None:
        """None until something has been learned."""
        if not self._width:
            return None
        return self._model.preview(self._row(x, self._columns, self._width))


class Regressor(_Adapter, base.Regressor):
    """``cs.Regressor`` as a river regressor.

    Args:
        max_features: how many features it has room for; by default the first event's and 16 more.
            Further ones are ignored, with a warning. An absent number is zero; None is missing.
        **options: those of ``cs.regress``.
    """

    _model_class = online.Regressor

    def learn_one(self, x: Features, y: Any) -> None:
        self._learn(x, y)

    def predict_one(self, x: Features) -> float:
        row = self._preview(x)
        return row.prediction if row and not math.isnan(row.prediction) else 0.0


class Classifier(_Adapter, base.Classifier):
    """``cs.Classifier`` as a river classifier: of two labels, or of those listed as ``classes``.

    It takes ``max_features``, as ``Regressor`` does, and the options of ``cs.classify``.
    """

    _model_class = online.Classifier

    @property
    def _multiclass(self) -> bool:
        return self.options.get("classes") is not None

    def learn_one(self, x: Features, y: Any) -> None:
        self._learn(x, y)

    def predict_proba_one(self, x: Features, **kwargs: Any) -> dict[Any, float]:
        row, settings = self._preview(x), self._model._job.settings
        if classes := settings.classes:
            chances = row.probabilities if row else [1 / len(classes)] * len(classes)
            return dict(zip(classes, chances, strict=True))
        no, yes, chance = settings.negative, settings.positive, row.prediction if row else 0.5
        if no in (None, False) and yes in (None, True):
            no, yes = False if no is None else no, True if yes is None else yes
        if no is None or yes is None:  # The other label has no name yet.
            return {yes if no is None else no: 1.0}
        return {no: 1 - chance, yes: chance}


class AnomalyDetector(_Adapter, base.AnomalyDetector):
    """``cs.Tracker`` as a river detector. A score is −log10 of the event's tail probability.

    Several features are scored jointly. ``max_features`` is by default the first event's number of
    them, and the options are those of ``cs.track``.
    """

    _model_class, _spare_columns, _absent = online.Tracker, 0, math.nan

    def _new_model(self, width: int) -> online.Tracker:
        options: dict[str, Any] = {"joint": width > 1} | self.options
        return online.Tracker(**options)

    def learn_one(self, x: Features) -> None:
        self._learn(x)

    def score_one(self, x: Features) -> float:
        row = self._preview(x)
        scores = [] if row is None else row.score if isinstance(row.score, list) else [row.score]
        return max((score for score in scores if not math.isnan(score)), default=0.0)
