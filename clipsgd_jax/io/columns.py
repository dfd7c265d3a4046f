"""What each column is for, chosen from the first rows and the user's options."""

import collections
import dataclasses
import difflib
import re
from typing import Any

import numpy as np
import pyarrow as pa

from clipsgd_jax.io.layout import fold, unique_names
from clipsgd_jax.io.numbers import (
    NumberFormat,
    decimal_votes,
    is_missing,
    is_text,
    read_numbers,
    split_unit,
)
from clipsgd_jax.io.records import Rows
from clipsgd_jax.io.times import is_date, names_time, numbers_are_times

ENOUGH_CELLS = 20
_ADDRESS = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)(?:\.|$)){4}")


class TooFewRowsError(ValueError):
    """The columns cannot be chosen from these rows, but more rows might settle it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The user's choices. ``task`` is "classify" or "regress", for a target."""

    columns: list[str] | None = None
    time: str | None = None
    key: str | None = None
    target: str | None = None
    task: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Roles:
    """The choices made, by column name. A target without a format holds text labels."""

    names: list[str]
    values: list[str]
    time: str | None
    key: str | None
    target: str | None
    task: str | None
    formats: dict[str, NumberFormat]
    unused: dict[str, str]
    presumed: list[str]
    by_default: bool

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Roles":
        formats = {name: NumberFormat(**form) for name, form in fields["formats"].items()}
        return cls(**fields | {"formats": formats})

    def request(self) -> Request:
        return Request(
            columns=self.values, time=self.time, key=self.key, target=self.target, task=self.task
        )


def listed(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:60] for name in names[:most]) + more


def find(name: str, names: list[str]) -> str:
    """The column that a user means, whatever its case and padding."""
    similar = [name] if name in names else [each for each in names if fold(each) == fold(name)]
    if len(similar) == 1:
        return similar[0]
    close = similar or difflib.get_close_matches(name, names, 1)
    hint = f" (did you mean {' or '.join(map(repr, close))}?)" if close else ""
    raise ValueError(f"there is no column {name!r}{hint}; the columns are {listed(names)}")


def find_all(wanted: list[str], names: list[str]) -> list[str]:
    """Look up names that were given apart, or joined by commas."""
    known = set(names)
    parts = [part for each in wanted for part in ([each] if each in known else each.split(","))]
    return list(dict.fromkeys(part if part in known else find(part, names) for part in parts))


class _Profile:
    """What the first cells of one column look like."""

    def __init__(self, cells: pa.Array, lines: np.ndarray) -> None:
        self.cells, self.lines = cells, lines
        self.is_stored_time = pa.types.is_temporal(cells.type) and "duration" not in str(cells.type)
        texts = (
            ["date"] * len(cells) if self.is_stored_time else cells.cast(pa.string()).to_pylist()
        )
        present = [(text.strip(), line) for text, line in zip(texts, lines, strict=True) if text]
        self.present = [(text, line) for text, line in present if not is_missing(text)]
        are_addresses = all(_ADDRESS.fullmatch(text) for text, _ in self.present)
        parts = [None if are_addresses else split_unit(text) for text, _ in self.present]
        self.units = collections.Counter(part[1] for part in parts if part)
        self.unit = self.units.most_common(1)[0][0] if self.units else ""
        self.numbers = [part[0] for part in parts if part and part[1] == self.unit]
        self.misfits = [
            cell
            for cell, part in zip(self.present, parts, strict=True)
            if not part or part[1] != self.unit
        ]
        self.is_numeric = 2 * len(self.numbers) >= len(self.present) > 0
        dates = sum(is_date(text) for text, _ in self.present[:50])
        self.is_dates = self.is_stored_time or 2 * dates > len(self.present[:50])
        self.votes = decimal_votes(self.numbers if self.is_numeric and is_text(cells) else [])

    def values(self, form: NumberFormat) -> np.ndarray:
        values = read_numbers(self.cells, form, self.lines)[0]
        return values[~np.isnan(values)]

    def problem(self) -> str | None:
        """Why the column cannot be read as numbers."""
        if self.unit and len(self.units) > 1:
            return f"mixes units: {listed([repr(unit) for unit in self.units], 4)}"
        if self.present and not self.is_numeric:
            text, line = self.misfits[0]
            return (
                f"is mostly unreadable: {len(self.misfits)} of its first {len(self.present)} "
                f"values are not numbers, such as {text[:40]!r} on line {line}"
            )
        return None


def _labels_rows(name: str, unnamed: set[str], others: dict[str, _Profile]) -> bool:
    """Whether a first column alone has no name, as pandas and R write their row labels."""
    return name == "column_1" and name in unnamed and not unnamed >= others.keys()


def _find_time(profiles: dict[str, _Profile], unnamed: set[str], has_others: bool) -> str | None:
    dates = [name for name, profile in profiles.items() if profile.is_dates]
    for name, profile in profiles.items():
        if name in dates or (not profile.is_numeric and profile.present and names_time(name)):
            return next(filter(names_time, dates), name)
    if sum(profile.is_numeric for profile in profiles.values()) < 2 - has_others:
        return None
    for name, profile in profiles.items():
        if profile.is_numeric and (name not in unnamed or name == "column_1"):
            values = profile.values(NumberFormat("," if profile.votes[","] else "."))
            is_row_label = _labels_rows(name, unnamed, profiles)
            if is_row_label or numbers_are_times("" if name in unnamed else name, values):
                return name
    return None


def _choose_task(name: str, profile: _Profile, form: NumberFormat | None) -> str:
    if form is None:
        labels = {text.casefold() for text, _ in profile.present}
        if len(labels) > 10:
            raise ValueError(
                f"the target {name!r} has more than two labels, and {profile.problem()}"
            )
        return "classify"
    counts = collections.Counter(profile.values(form).tolist())
    common = dict(counts.most_common(2))
    if common.keys() <= {0, 1} or common.keys() <= {-1, 1}:
        return "classify" if sum(common.values()) >= 0.97 * counts.total() else "regress"
    return "classify" if len(counts) == 2 and counts.total() >= ENOUGH_CELLS else "regress"


def _default_values(
    profiles: dict[str, _Profile], nameless: set[str], is_whole: bool
) -> tuple[list[str], dict[str, str]]:
    """Every numeric column. One that has no value yet is presumed to be numeric."""
    values, unused = [], {}
    for name, profile in profiles.items():
        count = len(profile.present)
        # A column that is partly numbers is kept, to be refused by name, unless few rows show it.
        is_partly = 4 * len(profile.numbers) >= count or 4 * profile.units.total() >= 3 * count
        is_doubtful = is_partly and (is_whole or count >= ENOUGH_CELLS)
        if not count and (is_whole or name in nameless):
            unused[name] = "empty"
        elif _labels_rows(name, nameless, profiles):
            unused[name] = "row labels"
        elif count and not profile.is_numeric and not is_doubtful:
            unused[name] = "dates" if profile.is_dates else "text"
        else:
            values.append(name)
    return values, unused


def likely_key(sample: Rows, roles: Roles) -> str | None:
    """An unused text column that tells apart the rows that share a time."""
    if roles.key or not roles.time:
        return None
    cells = dict(zip(roles.names, sample.columns, strict=True))
    times = cells[roles.time].cast(pa.string()).to_pylist()
    for name in [name for name, reason in roles.unused.items() if reason == "text"]:
        keys = cells[name].to_pylist()
        if len(set(zip(times, keys, strict=True))) >= 1.5 * len(set(times)):
            return name
    return None


def choose_roles(
    header: list[str],
    sample: Rows,
    request: Request,
    *,
    delimiter: str,
    decimal: str | None,
    is_whole: bool,
    earlier: dict[str, NumberFormat] | None = None,
) -> Roles:
    """Decide on the columns and how to read their numbers.

    ``is_whole`` says that no row follows the sample. ``earlier`` has the formats of previous
    input, which settle what this sample leaves open.
    """
    names = unique_names(header)
    key, target, time = (
        name and find(name, names) for name in (request.key, request.target, request.time)
    )
    wanted = request.columns and find_all(request.columns, names)
    taken = [name for name in (key, target, time, *(wanted or ())) if name]
    for name, count in collections.Counter(taken).items():
        if count > 1:
            raise ValueError(f"the column {name!r} is given two roles")
    sample = sample.without(sample.ragged)
    profiles = {
        name: _Profile(cells, sample.lines)
        for name, cells in zip(names, sample.columns, strict=True)
    }
    unnamed = {name for name, given in zip(names, header, strict=True) if not given}
    free = {name: profile for name, profile in profiles.items() if name not in (key, target, time)}
    if time is None and not earlier:
        chosen = set(wanted or ())
        spare = {name: profile for name, profile in free.items() if name not in chosen}
        time = _find_time(spare, unnamed, has_others=bool(wanted))
        free.pop(time, None)  # type: ignore[arg-type]
    values, unused = _default_values(free, unnamed, is_whole)
    if wanted is not None:
        unused = {name: unused.get(name, "not chosen") for name in free.keys() - set(wanted)}
        unused = {name: unused[name] for name in names if name in unused}
        values = wanted
    for name in values:
        profile = profiles[name]
        if (problem := profile.problem()) and (is_whole or len(profile.present) >= ENOUGH_CELLS):
            hint = "" if wanted else "; correct it, or choose the others with --columns"
            raise ValueError(f"the column {name!r} {problem}{hint}")
    if not earlier:
        _require_numbers(profiles, values, target, is_whole)

    numeric = list(values)
    if target and earlier:
        numeric += [target] * (target in earlier)
    elif target and (profiles[target].is_numeric or request.task == "regress"):
        if problem := profiles[target].problem():
            raise ValueError(f"the target {target!r} {problem}")
        numeric.append(target)
    everywhere = sum(
        (profiles[name].votes for name in (*free, *numeric)), collections.Counter[str]()
    )
    formats = {}
    for name in numeric:
        profile, before = profiles[name], (earlier or {}).get(name, NumberFormat())
        votes = profile.votes or everywhere
        mark = decimal or (votes.most_common(1)[0][0] if votes else before.decimal)
        unit = profile.unit if profile.is_numeric else before.unit
        if earlier and unit and before.unit and unit != before.unit:
            raise ValueError(f"the column {name!r} was in {before.unit!r}, but is now in {unit!r}")
        formats[name] = NumberFormat(mark, unit, point_is_ambiguous=delimiter == ";")
        _require_mark_fits(name, profile, formats[name])
    task = request.task
    if target and not task:
        task = _choose_task(target, profiles[target], formats.get(target))
    return Roles(
        names=names,
        values=values,
        time=time,
        key=key,
        target=target,
        task=task,
        formats=formats,
        unused=unused,
        presumed=[name for name in values if not profiles[name].present and not wanted],
        by_default=wanted is None,
    )


def _require_numbers(
    profiles: dict[str, _Profile], values: list[str], target: str | None, is_whole: bool
) -> None:
    if target and not profiles[target].present:
        rows = len(profiles[target].lines)
        where = "" if is_whole else f" in its first {rows} rows"
        raise TooFewRowsError(f"the target {target!r} has no values{where}")
    if not any(profiles[name].is_numeric or not profiles[name].present for name in values):
        others = [name for name in profiles if name != target]
        examples = [
            f"{name} has {profiles[name].present[0][0][:40]!r}"
            for name in others[:3]
            if profiles[name].present
        ]
        raise TooFewRowsError(
            f"no column {'but the target ' if target else ''}holds numbers to use "
            f"({'; '.join(examples) or 'all are empty'}); check the file, --columns and --delimiter"
        )


def _require_mark_fits(name: str, profile: _Profile, form: NumberFormat) -> None:
    """Stop at an ambiguous number, and where the decimal mark is not the column's."""
    if 2 * len(profile.values(form)) < len(profile.numbers):
        raise ValueError(
            f"the column {name!r} is mostly unreadable with the decimal mark {form.decimal!r}: "
            f"it has numbers such as {profile.numbers[-1]!r}; check --decimal"
        )
