"""Choosing the columns of one input, from its first rows and from the input before it."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from clipsgd_jax.io.cells.columns import ENOUGH_CELLS, Request, Roles, TooFewRowsError, choose_roles
from clipsgd_jax.io.cells.inputs import Input
from clipsgd_jax.io.cells.names import unique_names
from clipsgd_jax.io.cells.numbers import read_numbers
from clipsgd_jax.io.cells.records import CellRows
from clipsgd_jax.io.cells.time_column import TimeColumn
from clipsgd_jax.io.formats.source import IDLE_SECONDS
from clipsgd_jax.io.resuming.continuation import require_same_request, same_roles
from clipsgd_jax.io.tables.mixed_series import (
    first_file,
    require_one_series,
    require_the_same_series,
)

_UNKNOWN_CODES = (-999, -99, -9, -1, 9, 99, 999)


class NoRowsError(ValueError):
    """The input has no data, or none yet."""


def _has_a_code(values: set[float]) -> bool:
    """Whether three values are 0, 1 and a code for "unknown", to be refused by its line."""
    return values >= {0, 1} and not values.isdisjoint(_UNKNOWN_CODES)


def _has_only_two_values(source: Input, roles: Roles, sample: CellRows) -> bool:
    """Whether a numeric target holds labels to the end of a file, and so is no rare count."""
    name = str(roles.target)
    index, form, seen = roles.names.index(name), roles.formats[name], set[float]()
    with contextlib.ExitStack() as stack:
        is_all = source.live or source.is_whole
        blocks = [sample] if is_all else stack.enter_context(contextlib.closing(source.again()))
        for rows in blocks:
            values = read_numbers(rows.columns[index], form, rows.lines)[0][~rows.ragged]
            seen.update(np.unique(values[~np.isnan(values)]).tolist())
            if len(seen) > 3 or (len(seen) == 3 and not _has_a_code(seen)):
                return False
    return True


def _first_roles(
    source: Input, sample: CellRows, request: Request, options: dict[str, Any]
) -> Roles:
    """Choose the columns of a new job."""
    unset = {name: each for name, each in source.presets.items() if not getattr(request, name)}
    request = dataclasses.replace(request, **unset)
    roles = choose_roles(source.header, sample, request, **options)
    if roles.target is None and not (request.columns or request.keys):
        clock = TimeColumn(source, roles, request, sample, None) if roles.time else None
        require_one_series(source, sample, roles, clock)
        if clock and roles.time not in source.labels:  # A folder's date spans many files.
            roles = dataclasses.replace(roles, first_file=first_file(sample, roles, clock))
    is_guess = roles.task == "classify" and not request.task and roles.target in roles.formats
    if is_guess and not _has_only_two_values(source, roles, sample):
        return dataclasses.replace(roles, task="regress")
    return roles


def decide(
    source: Input,
    request: Request,
    earlier: Roles | None,
    *,
    decimal: str | None,
    is_alone: bool,
    give_up: Callable[[], bool],
    chosen: Roles | None = None,
) -> tuple[Roles, CellRows]:
    """Choose the columns, or find the ``earlier`` ones; also return the first rows.

    ``chosen`` is what this returned for the same input before, which spares reading ahead again.
    """
    while True:
        sample = source.sample(IDLE_SECONDS)
        try:
            if sample is None or not len(sample):
                state = "has a header but no rows" if source.header else "is empty"
                raise NoRowsError(f"{source.name} {state}")
            options: dict[str, Any] = {
                "delimiter": source.delimiter,
                "decimal": decimal,
                "is_whole": source.is_whole and is_alone,
                "labels": source.labels,
            }
            if earlier is None:
                if chosen and chosen.names == unique_names(source.header):
                    return chosen, sample
                return _first_roles(source, sample, request, options), sample
            require_same_request(request, earlier)
            if request.columns:
                earlier = dataclasses.replace(earlier, by_default=False)
            is_former = unique_names(source.former_header) == earlier.names
            header = list(source.former_header) if is_former else source.header
            roles = same_roles(header, sample, earlier, options, request.label_column)
            if roles.first_file and roles.by_default:
                clock = functools.partial(TimeColumn, source, roles, request, sample, None)
                require_the_same_series(sample, roles, clock)
            return roles, sample
        except (NoRowsError, TooFewRowsError):
            if not source.can_wait or len(sample or ()) >= ENOUGH_CELLS or give_up():
                raise
