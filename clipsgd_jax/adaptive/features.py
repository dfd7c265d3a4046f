"""Running, robust standardisation of features, and a preconditioner for correlated ones."""

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive import window
from clipsgd_jax.adaptive.linear import Row
from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import component

MEMORY = 1000
WINSOR = 4.0
MOST_WHITENED = 64  # With more features the d×d matrices cost too much, and are left out.
REFRESH = 16
RIDGE = 1e-3
YOUTH = 1.0
FORGET = 1.0


@component
class Features:
    """A feature's ``spread`` is zero while it has been constant; ``rows`` is its sample size."""

    center: jax.Array
    spread: jax.Array
    rows: jax.Array
    window: jax.Array
    seen: jax.Array
    correlation: jax.Array
    inverse: jax.Array


def init(dimension: int) -> Features:
    zeros = jnp.zeros(dimension)
    identity = jnp.eye(dimension if 1 < dimension <= MOST_WHITENED else 0)
    return Features(zeros, zeros, zeros, window.empty(zeros), jnp.zeros(()), identity, identity)


def per_spread(features: Features, values: jax.Array) -> jax.Array:
    """Divide by each feature's spread; zero for a feature that has been constant."""
    return jnp.where(features.spread > 0, values / features.spread, 0)


def standardise(features: Features, values: jax.Array) -> jax.Array:
    """A missing feature is taken to be at its centre."""
    scores = per_spread(features, values - features.center)
    return jnp.where(jnp.isfinite(values), jnp.clip(scores, -1e100, 1e100), 0)


def as_row(features: Features, values: jax.Array, target: jax.Array) -> Row:
    """Standardise a sample, and append the intercept's constant."""
    scores = standardise(features, values)
    if features.inverse.size:
        direction = jnp.sum(features.inverse * scores[None], axis=1)
        dimension = jnp.sum(features.inverse * features.correlation)
    else:
        direction, dimension = scores, jnp.sum(features.spread > 0).astype(scores.dtype)
    scores, direction = jnp.append(scores, 1), jnp.append(direction, 1)
    return Row(scores, target, direction, jnp.sqrt(jnp.sum(scores * direction)), dimension + 1)


def _invert(matrix: jax.Array) -> jax.Array:
    """Invert a positive definite matrix by sweeping. LAPACK calls would break up the scan's loop."""
    index = jnp.arange(len(matrix))

    def sweep(k: jax.Array, swept: jax.Array) -> jax.Array:
        pivot = jnp.where(index == k, -1, swept[k])
        rest = jnp.where((index == k)[:, None] | (index == k)[None], 0, swept)
        return rest - pivot[:, None] * pivot[None] / swept[k, k]

    return -jax.lax.fori_loop(0, len(matrix), sweep, matrix)


def _review(features: Features) -> tuple[jax.Array, ...]:
    """Take a feature's centre and spread from the window, where the running ones are far off."""
    middle = window.median(features.window)
    distances = jnp.abs(features.window - middle[None])
    typical = 1.25 * window.typical(distances)
    least = jnp.min(jnp.where(distances > 0, distances, jnp.inf), axis=0)
    spread = jnp.where(typical > 0, typical, jnp.where(jnp.isfinite(least), least / 2, 0))
    too_wide = (typical > 0) & (typical * features.rows < features.spread)
    outgrown = jnp.maximum(jnp.abs(middle - features.center), typical) > 30 * features.spread
    stale = ~jnp.isnan(middle) & ((features.rows < window.ROWS) | too_wide | outgrown)
    moved = jnp.where(stale & (features.rows >= window.ROWS), window.ROWS, features.rows)
    spread = jnp.where((spread == 0) & (features.rows >= window.ROWS), features.spread, spread)
    return (
        jnp.where(stale, middle, features.center),
        jnp.where(stale, spread, features.spread),
        moved,
    )


def update(features: Features, values: jax.Array) -> Features:
    """Take in one row of features."""
    present = jnp.isfinite(values)
    recent = jnp.where(present[None], window.push(features.window, values), features.window)
    rows = jnp.minimum(features.rows + present, MEMORY)
    rate = present / jnp.maximum(rows, 1)
    scores = jnp.clip(standardise(features, values), -WINSOR, WINSOR)
    center = features.center + rate * scores * features.spread
    # A repeat of the last value does not narrow the spread, or a rare flag's would vanish.
    held = (values == features.window[0]) & (jnp.abs(scores) < 0.1)
    spread = features.spread * jnp.sqrt(1 + rate * ~held * (scores**2 - 1))
    woken = present & (features.spread == 0) & (features.rows > 0) & (values != center)
    spread = jnp.where(woken, jnp.nan_to_num(jnp.abs(values - center)) / 2, spread)

    seen = features.seen + 1
    correlation, inverse = features.correlation, features.inverse
    due = (seen <= 4 * REFRESH) | (seen % REFRESH == 0)
    moving = Features(center, spread, rows, recent, seen, correlation, inverse)
    center, spread, rows = rarely(due, lambda: _review(moving), (center, spread, rows))
    if correlation.size:
        count = jnp.minimum(seen, MEMORY)
        bounded = scores / jnp.maximum(1, jnp.sqrt(jnp.mean(scores**2)) / 2)
        correlation = correlation + FORGET * (bounded[:, None] * bounded[None] - correlation) / (
            count + 1
        )
        ridge = (RIDGE + YOUTH * len(values) / seen) * jnp.eye(len(values))
        inverse = rarely(due, lambda: _invert(correlation + ridge), inverse)
    return Features(center, spread, rows, recent, seen, correlation, inverse)


def carry_over(before: Features, after: Features, params: jax.Array) -> jax.Array:
    """Rewrite standardised slopes and intercept so that they predict the same after an update."""
    slopes, intercept = params[:-1], params[-1]
    growth = per_spread(before, after.spread)
    moved = per_spread(before, after.center - before.center)
    # A slope that was fitted at a far smaller scale says nothing about the new one.
    slopes = jnp.where((growth < 30) & (jnp.abs(moved) < 30), slopes, 0)
    return jnp.append(
        slopes * jnp.nan_to_num(growth), intercept + jnp.sum(slopes * jnp.nan_to_num(moved))
    )
