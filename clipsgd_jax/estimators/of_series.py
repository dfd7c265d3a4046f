"""``Series``: the algorithm of ``track`` as a pure estimator."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.pytree import Scalar, as_floats, component, static
from clipsgd_jax.core.sums import total
from clipsgd_jax.data import holidays
from clipsgd_jax.data.durations import DAY, WEEK
from clipsgd_jax.estimators.pure import (
    Arrays,
    Options,
    absolute_error,
    advance,
    as_real,
    first_arrays,
)
from clipsgd_jax.estimators.settings import (
    AUTO,
    MOST_COVARIATES,
    Settings,
    checked,
    require_dates,
    whole_number,
)

_MOST_ROUNDING = 0.05  # Of a step: how far rounding may move a time, and still pass for jitter.


@component
class SeriesState:
    """Only ``params``, the estimate, is public.

    Attributes:
        arrays: those of the method, under the names that ``track`` stores.
        dated: where cycles are found from dates, the arrays for samples with seconds. ``init``
            cannot know which samples will come, and a scan's carry cannot change its shape.
        weeks: in float32, the weeks from 1970 to the first time, from which seconds then count.
        started: each series has had a value.
    """

    params: jax.Array
    arrays: Arrays
    dated: Arrays | None
    weeks: jax.Array
    started: jax.Array


@component
class SeriesInfo:
    """One row of ``track``'s result, under the same names.

    Attributes:
        loss: |value − expected|, summed over the columns. It is zero until something is expected.
        skipped: the sample had no finite value.
    """

    estimate: jax.Array
    expected: jax.Array
    lower: jax.Array
    upper: jax.Array
    score: jax.Array
    alarm: jax.Array
    firing: jax.Array
    outlier: jax.Array
    shift: jax.Array
    memory: jax.Array
    loss: jax.Array
    skipped: jax.Array
    causes: jax.Array | None = None
    rate: jax.Array | None = None


def _parted(sample: Any, covariates: int) -> tuple[Any, Any, Any]:
    """A sample's value, its seconds or None, and its covariates."""
    parts = list(sample) if isinstance(sample, tuple) else [sample]
    if covariates and len(parts) not in (2, 3):
        raise ValueError("a sample of this Series is (value, x) or (value, seconds, x)")
    if not covariates and isinstance(sample, tuple) and len(parts) != 2:
        raise ValueError("a sample of Series is a value, or a pair (value, seconds)")
    known = parts.pop() if covariates else np.zeros(0)
    return parts[0], parts[1] if len(parts) > 1 else None, known


def _since_origin(weeks: jax.Array, seconds: Any) -> tuple[jax.Array, jax.Array]:
    """The origin in weeks, and the seconds since then.

    In float32 today's dates lie 128 seconds apart, so they count from the first one's week. That
    leaves the phase of the hour, the day and the week alone.
    """
    seconds = jax.lax.stop_gradient(jnp.asarray(seconds))
    if seconds.shape:
        raise ValueError(f"a sample has one time, got seconds of shape {seconds.shape}")
    if weeks.dtype == jnp.float64:
        return weeks, seconds.astype(float)
    weeks = jnp.where(jnp.isfinite(weeks), weeks, jnp.floor(seconds / WEEK))
    return weeks, (seconds - weeks.astype(seconds.dtype) * int(WEEK)).astype(float)


def _epoch(weeks: jax.Array) -> jax.Array:
    """The day from which seconds count."""
    return 7 * jnp.nan_to_num(weeks)


@component
class Series(Options):
    """Follows a level with its cycles, a band and alarms, as ``track`` does.

    A sample is a value, or ``(value, seconds)`` with the seconds since 1970 in UTC; keep to one
    form. Any covariates come after those. A value that is not finite is missing. Each entry of a
    vector is a series of its own, unless they are ``joint``. ``init`` takes the estimate to hold
    until the first value.

    Args:
        period, patience, false_alarm_rate, direction, min_change, coverage, counter, joint,
        holidays, bounds: as for ``track``.
        covariates: how many numbers a sample ends with.
        constants: other values for any of the method's constants, each named by as much of the end
            of its dotted path as singles it out. The attribute then holds them all.

    >>> import clipsgd_jax as cs
    >>> series = Series()
    >>> state, info = cs.run(series, series.init(0.0), jnp.array([4.0, jnp.nan, 4.0, 4.0]))
    >>> float(state.params), info.skipped.tolist()
    (4.0, [False, True, False, False])
    """

    period: Any = static(default=None)
    _: dataclasses.KW_ONLY
    coverage: Scalar = Settings.coverage
    direction: str = static(default=Settings.direction)
    min_change: float | str = static(default=Settings.min_change)
    counter: bool = static(default=False)
    joint: bool = static(default=False)
    holidays: Any = static(default=None)
    covariates: int = static(default=0)
    bounds: tuple[float | None, float | None] = static(default=Settings.bounds)

    def __post_init__(self) -> None:
        for name in ("period", "direction", "min_change", "counter", "joint", "holidays", "bounds"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked(name, value))
        whole_number("covariates", self.covariates, 0, MOST_COVARIATES)
        self._check(self._settings(columns=2, dated=True))

    def _settings(self, columns: int, dated: bool) -> Settings:
        return Settings(
            kind="track",
            columns=columns,
            time="dates" if dated else None,
            period=self.period,
            direction=self.direction,
            min_change=self.min_change or 0.0,
            counter=self.counter,
            joint=self.joint,
            holidays=self.holidays,
            covariates=tuple(range(self.covariates)),
            bounds=self.bounds or Settings.bounds,
        )

    def _shared(self, weeks: jax.Array, seconds: Any, known: Any) -> tuple[jax.Array, jax.Array]:
        """The origin in weeks, and what follows the values in a row."""
        known = jnp.atleast_1d(as_real(known))
        if known.shape != (self.covariates,):
            raise ValueError(f"a sample has {self.covariates} covariates, got shape {known.shape}")
        if seconds is None:
            return weeks, known
        weeks, instant = _since_origin(jnp.asarray(weeks), seconds)
        if self.holidays is not None:
            dates, names = (
                jnp.array(each.tolist(), float) for each in holidays.listed(self.holidays)
            )
            day = _epoch(weeks) + jnp.floor(instant / DAY)
            known = jnp.append(holidays.around(dates, names, day), known)
        return weeks, jnp.hstack([instant, 0, known])  # UTC has no offset.

    def init(self, params: Any) -> SeriesState:
        params = as_floats(jnp.asarray(params))
        if params.ndim > 1 or (self.joint and params.ndim == 0):
            expected = "a vector" if self.joint else "a number or a vector"
            raise ValueError(f"Series follows {expected}, got shape {params.shape}")

        def arrays(dated: bool) -> Arrays:
            first = first_arrays(self._monitor(self._settings(params.size, dated)))
            columns = () if self.joint else params.shape
            return jax.tree.map(lambda one: jnp.broadcast_to(one, columns + one.shape), first)

        dated = arrays(True) if self.period in (None, AUTO) else None
        weeks, started = jnp.full((), jnp.nan, float), jnp.zeros(params.shape, bool)
        return SeriesState(params, arrays(False), dated, weeks, started)

    def step(self, state: SeriesState, sample: Any) -> tuple[SeriesState, SeriesInfo]:
        value, seconds, known = _parted(sample, self.covariates)
        value = as_real(value)
        if value.shape != state.params.shape:
            raise ValueError(
                f"the sample has shape {value.shape}, but the estimate has {state.params.shape}"
            )
        settings = self._settings(value.size, dated=seconds is not None)
        require_dates(settings)
        weeks, shared = self._shared(state.weeks, seconds, known)

        def step(arrays: Arrays, value: jax.Array) -> tuple[Arrays, Arrays]:
            return advance(monitor, arrays, jnp.append(value, shared))

        monitor = self._monitor(settings, epoch=_epoch(weeks))
        field = "dated" if seconds is not None and state.dated is not None else "arrays"
        each = jax.vmap(step) if value.ndim and not self.joint else step
        arrays, outputs = each(getattr(state, field) or {}, value)
        estimate = outputs["estimate"]
        params = jnp.where(jnp.isnan(estimate), state.params, estimate).astype(state.params.dtype)
        followed = outputs.get("rate", value)
        errors, started = absolute_error(followed, outputs["expected"], state.started)
        after: dict[str, Any] = {field: arrays, "params": params, "weeks": weeks}
        info = SeriesInfo(**outputs, loss=total(errors), skipped=~jnp.any(jnp.isfinite(value)))
        return dataclasses.replace(state, started=started, **after), info

    def require_readable(self, samples: Any) -> None:
        """Raise if JAX's 32-bit mode would spoil the times of some rows."""
        _, seconds, _ = _parted(samples, self.covariates)
        if seconds is None or isinstance(seconds, jax.core.Tracer) or len(seconds) < 2:
            return
        given = np.asarray(seconds)
        if given.dtype.kind not in "iuf":
            raise TypeError(f"times must be seconds since 1970, as numbers, got {given.dtype}")
        kind, known = jax.dtypes.canonicalize_dtype(given.dtype), given[np.isfinite(given)]
        moved = np.abs(known.astype(kind).astype(float) - known)
        if given.dtype == np.float32:  # They have been rounded already.
            moved = np.spacing(np.abs(known)).astype(float) / 2
        step = np.ptp(known.astype(float)) / len(given) if len(known) else np.inf
        if moved.max(initial=0) > _MOST_ROUNDING * step > 0:
            raise ValueError(
                f"as {kind}, these times are up to {moved.max():g} seconds off, and their step is "
                f"about {step:g}. Pass whole seconds as integers, or use 64-bit mode, by "
                'jax.config.update("jax_enable_x64", True)'
            )
