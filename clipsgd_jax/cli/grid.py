"""Predict-then-learn scores for a grid of ``ClippedSGD`` settings: a sweep of recorded rows."""

import collections
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.cli.standardiser import Standardiser
from clipsgd_jax.core import losses
from clipsgd_jax.core.checks import require_non_negative, require_positive
from clipsgd_jax.core.estimators import ClippedSGD
from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.core.schedules import DoublingRate
from clipsgd_jax.simulation.recorded import Recorded
from clipsgd_jax.simulation.sweep import sweep

FEATURE_LIMIT = 6.0
_BLOCK = 2**16  # Rows that are standardised at a time.


class _Row(NamedTuple):
    """A row in standardised units, with the target's distance from its centre and its spread."""

    features: jax.Array
    target: jax.Array
    gap: jax.Array
    spread: jax.Array
    scored: jax.Array

    @classmethod
    def unpack(cls, packed: jax.Array) -> "_Row":
        return cls(packed[:-4], packed[-4], packed[-3], packed[-2], packed[-1] > 0)


@component
class _Learner:
    estimator: ClippedSGD

    def init(self, params: jax.Array) -> Any:
        return self.estimator.init(params)

    def step(self, state: Any, packed: jax.Array) -> tuple[Any, Any]:
        return self.estimator.step(state, _Row.unpack(packed)[:2])


@component
class _Measure:
    """Log loss or accuracy; absolute or squared error. Sweeping ``second`` gives both at once."""

    classify: bool = static()
    second: Scalar = 0

    def __call__(self, params: jax.Array, packed: jax.Array) -> jax.Array:
        row = _Row.unpack(packed)
        output = losses.linear_prediction(params, row.features)
        if self.classify:
            pair = losses.logistic(params, row[:2]), (output > 0) == (row.target > 0)
        else:
            error = row.gap - row.spread * output
            pair = jnp.abs(error), error * error
        return jnp.where(row.scored, jnp.where(self.second, pair[1], pair[0]), 0)


def _pack(table: np.ndarray, out: np.ndarray, classify: bool) -> None:
    """Write one series, whose last column is the target, as the rows that ``_Row`` unpacks."""
    standardiser = Standardiser(table.shape[1])
    for start in range(0, len(table), _BLOCK):
        block = table[start : start + _BLOCK]
        center, spread = standardiser.before_each(block)
        gaps, ones = block - center, np.ones(len(block))
        standard = np.nan_to_num(np.where(spread > 0, gaps / spread, 0))
        inputs = np.clip(standard[:, :-1], -FEATURE_LIMIT, FEATURE_LIMIT)
        learned = (block if classify else standard)[:, -1]
        ready = [inputs, ones, learned, gaps[:, -1], spread[:, -1], ones]
        out[start : start + len(block)] = np.column_stack(ready)
    out[0, -1] = 0


def _baseline(target: np.ndarray, classify: bool) -> list[float]:
    """The sums of the two scores of the previous target."""
    errors = np.diff(target)
    if not classify:
        return [np.abs(errors).sum(), np.square(errors).sum()]
    # The previous label is given the probability with which labels have repeated so far.
    repeated = errors == 0
    chance = (np.cumsum(repeated) - repeated + 1) / (np.arange(len(errors)) + 2)
    return [-np.log(np.where(repeated, chance, 1 - chance)).sum(), repeated.sum()]


class GridScores(NamedTuple):
    """Two scores, on the last axis. Those of a key that has under two rows are NaN."""

    settings: np.ndarray
    baseline: np.ndarray
    settings_by_key: np.ndarray
    baseline_by_key: np.ndarray


class Grid:
    """Every pair of α and clip level, with a model for each key, beside the previous target.

    The two scores are log loss and accuracy, or mean absolute and root-mean-square error in the
    target's units. A key's first row is not scored, as nothing precedes it.
    """

    def __init__(self, alphas: Any, clip_norms: Any, features: int, *, classify: bool) -> None:
        require_non_negative("alpha", alphas)
        require_positive("clip_norm", clip_norms)
        self.alpha, self.clip_norm = (
            axis.ravel() for axis in np.meshgrid(alphas, clip_norms, indexing="ij")
        )
        self._grid = {"alpha": alphas, "clip_norm": clip_norms, "second": [0, 1]}
        self._features, self._classify = features, classify
        self._tables: list[np.ndarray] = []
        self._keys: list[np.ndarray] = []
        self.rows = 0

    def add(self, features: np.ndarray, target: np.ndarray, keys: np.ndarray | None = None) -> None:
        """Take rows in their own units, with keys from 0. One without a target is left out."""
        known = ~np.isnan(target)
        self._tables.append(np.column_stack([features, target])[known])
        self._keys.append((np.zeros(len(target), np.int32) if keys is None else keys)[known])
        self.rows += int(known.sum())

    def _take_series(self, count: int) -> list[np.ndarray]:
        keys, table = np.concatenate(self._keys), np.concatenate(self._tables)
        self._tables.clear()
        if count == 1:
            return [table]
        ends = np.cumsum(np.bincount(keys, minlength=count))
        return np.split(table[np.argsort(keys, kind="stable")], ends[:-1])

    def _sums(self, series: list[np.ndarray]) -> np.ndarray:
        """One sweep, with the series as an axis. Short ones end in rows that are not scored."""
        packed = np.zeros((len(series), max(map(len, series)), self._features + 5))
        for table, out in zip(series, packed, strict=True):
            _pack(table, out, self._classify)
        loss = losses.logistic if self._classify else losses.linear_regression
        with jax.enable_x64():
            result = sweep(
                _Learner(ClippedSGD(loss, DoublingRate(0.5), 1.0)),
                Recorded(jnp.asarray(packed[0])),
                self._grid if len(series) == 1 else {"samples": packed} | self._grid,
                params=np.zeros(self._features + 1),
                measure=_Measure(self._classify),
            )
        return result.regret.reshape(len(series), -1, 2)

    @np.errstate(all="ignore")
    def finish(self, keys: int = 1) -> GridScores:
        """Score the rows of that many keys, each apart and all together."""
        series = self._take_series(keys)
        sums = np.zeros((keys, len(self.alpha) + 1, 2))
        alike = collections.defaultdict(list)  # Lengths within a factor of 4 share a program.
        for key, table in enumerate(series):
            if len(table) > 1:
                alike[len(table).bit_length() // 2].append(key)
                sums[key, -1] = _baseline(table[:, -1], self._classify)
        for group in alike.values():
            sums[group, :-1] = self._sums([series[key] for key in group])
        if not alike:
            raise ValueError("a sweep needs a key that has at least two rows with a target")
        scored = np.array([max(len(table) - 1, 0) for table in series])
        means = np.vstack([[sums.sum(axis=0) / scored.sum()], sums / scored[:, None, None]])
        if not self._classify:
            means[..., 1] = np.sqrt(means[..., 1])
        return GridScores(means[0, :-1], means[0, -1], means[1:, :-1], means[1:, -1])
