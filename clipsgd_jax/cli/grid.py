"""Predict-then-learn scores for a grid of ``ClippedSGD`` settings, in one vmapped scan."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core import losses
from clipsgd_jax.core.estimators import ClippedSGD
from clipsgd_jax.core.schedules import DoublingRate

FEATURE_LIMIT = 6.0
_KEPT_ROWS = 4096
_SCANNED_VALUES = 2**16


class Standardiser:
    """Each column's median and robust spread among earlier rows, in bounded memory.

    They come from a uniform sample of the rows so far, and are renewed whenever those have grown
    by an eighth. A column that has not varied yet has a spread of 0.
    """

    def __init__(self, columns: int) -> None:
        self._random = np.random.default_rng(0)
        self._kept, self._priority = np.empty((0, columns)), np.empty(0)
        self._center, self._spread = np.zeros((2, columns))
        self._seen, self._renew_at = 0, 1

    def _renew(self) -> None:
        for index, column in enumerate(self._kept.T):
            if len(column := column[~np.isnan(column)]):
                self._center[index] = center = np.quantile(column, 0.5, method="lower")
                # Leaving out the ties gives a column of mostly zeros a spread as well.
                gaps = np.abs(column - center)[column != center]
                share = len(gaps) / len(column)
                typical = np.quantile(gaps, 0.5, method="lower") if len(gaps) else 0.0
                self._spread[index] = 1.4826 * typical * np.sqrt(share)
        self._renew_at = self._seen + 1 + self._seen // 8

    def before_each(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take rows in; return the centres and spreads that held before each of them."""
        center, spread = np.empty((2, *rows.shape))
        start = 0
        while start < len(rows):
            span = slice(start, start + self._renew_at - self._seen)
            center[span], spread[span] = self._center, self._spread
            part = rows[span]
            priority = np.append(self._priority, self._random.random(len(part)))
            chosen = np.argsort(priority)[:_KEPT_ROWS]
            self._kept, self._priority = np.vstack([self._kept, part])[chosen], priority[chosen]
            self._seen, start = self._seen + len(part), start + len(part)
            if self._seen == self._renew_at:
                self._renew()
        return center, spread


@functools.partial(jax.jit, static_argnames="classify")
def _scan(estimators: ClippedSGD, carry: Any, rows: Any, classify: bool) -> Any:
    """Advance every setting over a block of rows, summing two scores for each."""

    def one_setting(estimator: ClippedSGD, carry: Any) -> Any:
        def step(carry: Any, row: Any) -> tuple[Any, None]:
            (state, sums), (features, target, gap, spread, scored) = carry, row
            output = jnp.sum(features * state.params)
            state, info = estimator.step(state, (features, target))
            if classify:
                scores = jnp.stack([info.loss, (output > 0) == (target > 0)])
            else:
                error = gap - spread * output
                scores = jnp.stack([jnp.abs(error), error * error])
            return (state, sums + jnp.where(scored, scores, 0)), None

        return jax.lax.scan(step, carry, rows)[0]

    return jax.vmap(one_setting)(estimators, carry)


class Grid:
    """Every pair of α and clip level, fed rows in any pieces, beside the previous target.

    The two scores are log loss and accuracy, or mean absolute and root-mean-square error in the
    target's units. The first row is not scored, as nothing precedes it.
    """

    def __init__(self, alphas: Any, clip_norms: Any, features: int, *, classify: bool) -> None:
        self.alpha, self.clip_norm = (
            axis.ravel() for axis in np.meshgrid(alphas, clip_norms, indexing="ij")
        )
        loss = losses.logistic if classify else losses.linear_regression
        self._estimators = ClippedSGD(
            loss, DoublingRate(self.alpha, np.ones_like(self.alpha)), self.clip_norm
        )
        with jax.enable_x64():
            first = self._estimators.init(np.zeros(features + 1)), np.zeros(2)
        self._carry = jax.tree.map(lambda leaf: np.stack([leaf] * len(self.alpha)), first)
        self._classify, self._standardiser = classify, Standardiser(features + 1)
        self._block = int(np.clip(_SCANNED_VALUES // features, 16, 2048))
        self._waiting = np.empty((0, features + 5))
        self._previous, self._repeats, self._baseline = np.nan, 0, np.zeros(2)
        self.rows = 0

    def _score_baseline(self, target: np.ndarray) -> None:
        errors = np.diff(target, prepend=self._previous)[0 if self.rows else 1 :]
        self._previous = target[-1]
        if not self._classify:
            self._baseline += [np.abs(errors).sum(), np.square(errors).sum()]
            return
        # The previous label is given the probability with which labels have repeated so far.
        repeated = errors == 0
        earlier = max(self.rows - 1, 0) + np.arange(len(errors))
        chance = (self._repeats + np.cumsum(repeated) - repeated + 1) / (earlier + 2)
        self._repeats += int(repeated.sum())
        self._baseline += [-np.log(np.where(repeated, chance, 1 - chance)).sum(), repeated.sum()]

    def _advance(self, block: np.ndarray) -> None:
        padded = np.pad(block, ((0, self._block - len(block)), (0, 0)))
        rows = padded[:, :-4], *padded[:, -4:-1].T, padded[:, -1] > 0
        with jax.enable_x64():
            self._carry = jax.block_until_ready(
                _scan(self._estimators, self._carry, rows, self._classify)
            )

    @np.errstate(all="ignore")
    def add(self, features: np.ndarray, target: np.ndarray) -> None:
        """Take rows in their own units. One without a target is left out."""
        table = np.column_stack([features, target])[~np.isnan(target)]
        if not len(table):
            return
        center, spread = self._standardiser.before_each(table)
        gaps = table - center
        standard = np.nan_to_num(np.where(spread > 0, gaps / spread, 0))
        inputs = np.clip(standard[:, :-1], -FEATURE_LIMIT, FEATURE_LIMIT)
        learned = (table if self._classify else standard)[:, -1]
        scored = self.rows + np.arange(len(table)) > 0
        ready = [inputs, np.ones(len(table)), learned, gaps[:, -1], spread[:, -1], scored]
        self._score_baseline(table[:, -1])
        self.rows += len(table)
        self._waiting = np.vstack([self._waiting, np.column_stack(ready)])
        while len(self._waiting) >= self._block:
            self._advance(self._waiting[: self._block])
            self._waiting = self._waiting[self._block :]

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (settings, 2) scores, and the baseline's two."""
        self._advance(self._waiting)
        means = np.vstack([self._carry[1], self._baseline]) / (self.rows - 1)
        if not self._classify:
            means[:, 1] = np.sqrt(means[:, 1])
        return means[:-1], means[-1]
