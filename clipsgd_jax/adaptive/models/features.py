"""Running, robust standardisation of features, and a preconditioner for correlated ones."""

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.blend import window
from clipsgd_jax.adaptive.tuning.weights import Row
from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import Scalar, component, select

MEMORY = 1000
WINSOR = 4.0
MOST_WHITENED = 64  # With more features the d×d matrices cost too much, and are left out.
REFRESH = 16
RIDGE = 1e-3
YOUTH = 2.0
WILD = 29.7
RMS_OVER_MEAN = 1.2533  # Of a Gaussian's absolute value.


@component
class Features:
    """A feature's ``spread`` is zero while it has been constant; ``rows`` is its sample size."""

    center: jax.Array
    spread: jax.Array
    rows: jax.Array
    varied: jax.Array
    strain: jax.Array
    window: jax.Array
    seen: jax.Array
    correlation: jax.Array
    inverse: jax.Array


def init(dimension: int) -> Features:
    zeros = jnp.zeros(dimension)
    identity = jnp.eye(dimension if 1 < dimension <= MOST_WHITENED else 0)
    return Features(
        zeros, zeros, zeros, zeros, zeros, window.empty(zeros), jnp.zeros(()), identity, identity
    )


def per_spread(features: Features, values: jax.Array) -> jax.Array:
    """Divide by each feature's spread; zero for a feature that has been constant."""
    return jnp.where(features.spread > 0, values / features.spread, 0)


def standardise(features: Features, values: jax.Array) -> jax.Array:
    """Zero for a missing feature."""
    scores = per_spread(features, values - features.center)
    return jnp.where(jnp.isfinite(values), jnp.clip(scores, -1e100, 1e100), 0)


def as_row(features: Features, scores: jax.Array, target: jax.Array) -> Row:
    """Give standardised features their direction and length."""
    if features.inverse.size:
        direction = jnp.sum(features.inverse * scores[None], axis=1)
        dimension = jnp.sum(features.inverse * features.correlation)
    else:
        direction, dimension = scores, jnp.sum(features.spread > 0).astype(scores.dtype)
    length = jnp.sqrt(1 + jnp.sum(scores * direction))
    return Row(scores, target, direction, length, dimension + 1)


def invert(matrix: jax.Array) -> jax.Array:
    """Invert a positive definite matrix by sweeping; a LAPACK call would slow the scan."""
    index = jnp.arange(len(matrix))

    def sweep(k: jax.Array, swept: jax.Array) -> jax.Array:
        pivot = jnp.where(index == k, -1, swept[k])
        rest = jnp.where((index == k)[:, None] | (index == k)[None], 0, swept)
        return rest - pivot[:, None] * pivot[None] / swept[k, k]

    return -jax.lax.fori_loop(0, len(matrix), sweep, matrix)


def _from_window(recent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each feature's centre and spread in the window. A flag's spread is half of its step."""
    middle = window.median(recent)
    distances = jnp.abs(recent - middle[None])
    typical = RMS_OVER_MEAN * window.typical(distances)
    least = jnp.min(jnp.where(distances > 0, distances, jnp.inf), axis=0)
    step = jnp.where(jnp.isfinite(least), least / 2, 0)
    return jnp.nan_to_num(middle), jnp.where(typical > 0, typical, step)


def update(features: Features, values: jax.Array, patience: Scalar) -> Features:
    """Take in one row of features."""
    present = jnp.isfinite(values)
    recent = jnp.where(present[None], window.push(features.window, values), features.window)
    scores = standardise(features, values)
    change = per_spread(features, jnp.abs(values - features.window[0]))
    rows = jnp.minimum(features.rows + present, MEMORY)

    # A run of wild values, or of changes too small for the spread, ends in a new start. A smooth
    # feature changes little too, so with age ever smaller changes are needed to count as cramped.
    wild = jnp.abs(scores) > WILD
    cramped = (change > 0) & (change < jnp.minimum(0.1, 100 / rows**2))
    strain = jnp.where(wild | cramped, features.strain + 1, features.strain / 2)
    strain = jnp.where(wild | cramped | (change > 0), strain, features.strain)
    counted = present & ~(wild & (features.strain >= 1))

    # A repeat near the centre leaves the spread alone, or a rare flag's would vanish.
    bound = jnp.where(wild, WINSOR / 2, WINSOR) * counted
    scores = jnp.clip(scores, -bound, bound)
    held = (change == 0) & (jnp.abs(scores) < 0.1)
    rate = counted / jnp.maximum(rows, 1)
    center = features.center + rate * scores * features.spread
    spread = features.spread * jnp.sqrt(1 + rate * ~held * (scores**2 - 1))
    woken = present & (features.spread == 0)
    spread = jnp.where(woken, jnp.nan_to_num(jnp.abs(values - center)) / 2, spread)

    strained = strain > jnp.maximum(patience, window.ROWS)
    anew = present & ((rows <= 2 * window.ROWS) | strained)  # Until the first rows have left.
    fresh = rarely(jnp.any(anew), lambda: _from_window(recent), (center, spread))
    center, spread = select(anew, fresh, (center, spread))
    rows, strain = jnp.where(strained, window.ROWS, rows), jnp.where(anew, 0, strain)

    seen = features.seen + 1
    correlation, inverse = features.correlation, features.inverse
    if correlation.size:
        bounded = scores / jnp.maximum(1, jnp.sqrt(jnp.mean(scores**2)) / 2)
        product = bounded[:, None] * bounded[None]
        correlation = correlation + (product - correlation) / (jnp.minimum(seen, MEMORY) + 1)
        # The ridge is large for as long as any feature is new, and its correlations unknown.
        ridge = jnp.diag(RIDGE + YOUTH * len(values) / jnp.maximum(features.varied, 1))
        due = (seen <= 4 * REFRESH) | (seen % REFRESH == 0)
        inverse = rarely(due, lambda: invert(correlation + ridge), inverse)
    varied = jnp.where(strained | (spread == 0), 0, features.varied + 1)
    return Features(center, spread, rows, varied, strain, recent, seen, correlation, inverse)
