"""How far a row is from the few directions in which its columns usually move together."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.estimators.alarms.maxima import BlockMaxima, MaximaState
from clipsgd_jax.stats.arithmetic import bounded, by_precision, per
from clipsgd_jax.stats.matrices import filled, invert, orthonormal, product, times
from clipsgd_jax.stats.running import ema

RANK = 8  # With no more columns than this, the model is their whole covariance.
_FARTHEST = 1e9  # In a column's units.


class Axes(NamedTuple):
    """What is refreshed every few rows."""

    units: jax.Array
    basis: jax.Array  # U, with a direction in each row.
    covariance: jax.Array  # C, along those.
    inverse: jax.Array
    own: jax.Array  # Each column's precision, given all the others.


class SubspaceState(NamedTuple):
    rows: jax.Array  # Since the columns have had units.
    seen: jax.Array  # The rows of each column.
    center: jax.Array
    maxima: MaximaState  # Of each column's distance from its centre.
    noise: jax.Array  # σ², in each direction outside the subspace.
    axes: Axes


class Apart(NamedTuple):
    """A row's squared distance, which is NaN until it can be judged, and each column's part."""

    distance: jax.Array
    errors: jax.Array  # Each value less what the others predict for it,
    spreads: jax.Array  # and the usual size of that.


@component
class Subspace:
    """Probabilistic PCA (Tipping and Bishop, 1999), followed by clipped steps of PAST (Yang, 1995).

    With z a row less its centre, and each column in units of its own usual peak::

        y = Uz        r = z − Uᵀy        distance = (yᵀC⁻¹y + |r|²/σ²) / columns
        U ← U + w · C⁻¹y rᵀ / memory        w = min(clip / distance, 1)

    A row costs O(columns × rank). The basis is made orthonormal again every few rows.

    Attributes:
        memory, variance_memory: in rows. The first is that of the centre and the basis.
        refresh: in rows.
        first_rows: so many are learned whole, and are not judged.
        cell, row_reach: a cell is held to one unit, or to this multiple of the row's typical cell.
            So a column that seldom moves cannot outweigh the rest.
        leak: U is never exact, so a row that is large within the subspace spills out of it. The
            distance is divided by one plus this times |y|² over its usual value.
        clip: in usual distances.
        ridge: the least variance, in units squared.
    """

    maxima: BlockMaxima = BlockMaxima(clip=3.0)
    memory: Scalar = 60.0
    variance_memory: Scalar = 500.0
    refresh: Scalar = 16.0
    first_rows: Scalar = 24.0
    cell: Scalar = 1.0
    row_reach: Scalar = 5.0
    leak: Scalar = 0.1
    clip: Scalar = 20.0
    ridge: Scalar = 2e-4

    def init(self, columns: int) -> SubspaceState:
        rank, zero, zeros = min(RANK, columns), jnp.zeros(()), jnp.zeros(columns)
        # Any directions serve that no pattern of columns is orthogonal to.
        angles = jnp.arange(1.0, rank + 1)[:, None] * jnp.arange(1.0, columns + 1)[None] ** 2
        basis = orthonormal(jnp.cos(angles)) if rank < columns else jnp.eye(rank)
        axes = Axes(zeros, basis, jnp.zeros((rank, rank)), jnp.eye(rank), zeros + 1)
        return SubspaceState(zero, zeros, zeros, self.maxima.init(columns), zero, axes)

    def _standardised(self, offsets: jax.Array, units: jax.Array) -> jax.Array:
        z = jnp.where(
            units > 0, jnp.clip(per(offsets, units), -_FARTHEST, _FARTHEST), jnp.sign(offsets)
        )
        typical = jnp.exp(jnp.mean(jnp.log(1 + jnp.abs(z)))) - 1
        reach = jnp.maximum(self.cell, self.row_reach * typical)
        return jnp.clip(z, -reach, reach)

    def _refreshed(self, axes: Axes, units: jax.Array, noise: jax.Array) -> Axes:
        """The same model in new units, on an orthonormal basis, with its inverse."""
        change = jnp.where((axes.units > 0) & (units > 0), per(axes.units, units), 1)
        scaled, (rank, columns) = axes.basis * jnp.clip(change, 1e-2, 1e2)[None], axes.basis.shape
        basis = orthonormal(scaled) if rank < columns else axes.basis
        turn = product(basis, scaled.T)
        covariance = product(product(turn, axes.covariance), turn.T)
        inverse = invert(covariance + noise * jnp.eye(rank))
        outside = jnp.maximum(1 - jnp.sum(basis**2, axis=0), 0) / noise
        own = jnp.sum(basis * product(inverse, basis), axis=0) + outside
        return Axes(units, basis, covariance, inverse, own)

    def step(self, state: SubspaceState, values: jax.Array) -> tuple[SubspaceState, Apart]:
        """Judge a row, then learn from it. A missing cell is given its mean given the others."""
        axes, noise = state.axes, state.noise + self.ridge
        (rank, columns), present, values = axes.basis.shape, jnp.isfinite(values), bounded(values)

        def parted(z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            y = computed_once(times(axes.basis.T, z))
            return y, times(axes.inverse, y), computed_once(z - times(axes.basis, y))

        def pull(z: jax.Array) -> jax.Array:
            """The row times the model's inverse covariance."""
            _, weighted, rest = parted(z)
            return times(axes.basis, weighted) + rest / noise

        offsets = jnp.where(present & (state.seen > 0), values - state.center, 0)
        rounding = by_precision(values, 1e-13, 1e-6) * jnp.abs(state.center)
        offsets = jnp.where(jnp.abs(offsets) > rounding, offsets, 0)
        given = computed_once(self._standardised(offsets, axes.units) * (state.rows > 0))
        z = rarely(~jnp.all(present), lambda: filled(pull, given, ~present), given)
        y, weighted, rest = parted(z)
        stretch = 1 + self.leak * per(jnp.sum(y**2), jnp.trace(axes.covariance))
        inside, outside = jnp.sum(weighted * y), jnp.sum(rest**2) / stretch
        distance = computed_once((inside / stretch + outside / noise) / columns)
        errors = (times(axes.basis, weighted) + rest / noise) / axes.own
        errors = jnp.where(present, offsets - (z - errors) * axes.units, 0)

        maxima = self.maxima.update(state.maxima, jnp.abs(offsets))
        rows, seen = state.rows + (maxima.closed.blocks > 0), state.seen + present
        judged = rows > self.first_rows
        weight = jnp.where(judged, 1 / jnp.maximum(distance / self.clip, 1), 1)
        rate = weight / jnp.minimum(rows + 1, self.memory)
        basis = axes.basis + (rate * weighted / (1 + rate * inside))[:, None] * rest[None]
        # The variances forget their first rows sooner, since the basis was wrong for those.
        rate = 1 / jnp.minimum((rows + 3) / 4, self.variance_memory)
        covariance = ema(axes.covariance, weight * y[:, None] * y[None], rate)
        spilled = ema(state.noise, weight * outside / max(columns - rank, 1), rate)
        move = jnp.where(judged & (axes.units > 0), given * axes.units, offsets)
        center = state.center + move / jnp.clip(seen, 1, self.memory)
        center = jnp.where(present & (state.seen == 0), values, center)

        moved = axes._replace(basis=basis, covariance=covariance)
        due = jnp.any(present) & (~judged | (rows % self.refresh == 0))
        fresh = rarely(
            due, lambda: self._refreshed(moved, maxima.closed.unit, spilled + self.ridge), moved
        )
        after = SubspaceState(rows, seen, center, maxima, spilled, fresh)
        distance = jnp.where(judged & jnp.any(present), distance, jnp.nan)
        apart = Apart(distance, errors, axes.units / jnp.sqrt(axes.own))
        return select(jnp.any(present), after, state), apart
