"""Choosing the columns of one input, from its first rows and from the input before it."""

import dataclasses
from collections.abc import Callable
from typing import Any

from clipsgd_jax.io.columns import ENOUGH_CELLS, Request, Roles, TooFewRowsError, choose_roles
from clipsgd_jax.io.continuation import require_same_request, same_roles
from clipsgd_jax.io.inputs import Input
from clipsgd_jax.io.names import unique_names
from clipsgd_jax.io.records import Rows
from clipsgd_jax.io.source import IDLE_SECONDS


class NoRowsError(ValueError):
    """The input has no data, or none yet."""


def decide(
    source: Input,
    request: Request,
    earlier: Roles | None,
    *,
    decimal: str | None,
    is_alone: bool,
    give_up: Callable[[], bool],
) -> tuple[Roles, Rows]:
    """Choose the columns, or find the ``earlier`` ones; also return the first rows."""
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
                unset = {
                    name: each
                    for name, each in source.presets.items()
                    if not getattr(request, name)
                }
                request = dataclasses.replace(request, **unset)
                return choose_roles(source.header, sample, request, **options), sample
            require_same_request(request, earlier)
            if request.columns:
                earlier = dataclasses.replace(earlier, by_default=False)
            is_former = unique_names(source.former_header) == earlier.names
            header = list(source.former_header) if is_former else source.header
            return same_roles(header, sample, earlier, options, request.label_column), sample
        except (NoRowsError, TooFewRowsError):
            if not source.can_wait or len(sample or ()) >= ENOUGH_CELLS or give_up():
                raise
