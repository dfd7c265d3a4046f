"""Headers that are more than a row of names: stacked, followed by units, or one name short."""

import dataclasses
import itertools
import re
from typing import NamedTuple

from clipsgd_jax.data.words import is_missing
from clipsgd_jax.io.cells.numbers import is_number, limit_of, split_unit
from clipsgd_jax.io.cells.records import TextRecord
from clipsgd_jax.io.cells.times import is_date
from clipsgd_jax.io.cells.units import ratio

_MOST_LEVELS = 4
# InfluxDB begins the rows above its header with these.
ANNOTATIONS = ("#group", "#datatype", "#default")


class Header(NamedTuple):
    """The columns' names, and the number of lines above the data."""

    names: list[str]
    stop: int


def kind_of(cell: str) -> str:
    if is_missing(cell):
        return "missing"
    if is_number(cell):
        return "number"
    if is_date(cell):
        return "date"
    if parts := split_unit(cell):  # 1.5K is a number like any other, but 5K may name a column.
        return "number" if "." in parts[0] and ratio(parts[1], "") else "measure"
    return "measure" if limit_of(cell) else "text"


def has_data(record: TextRecord) -> bool:
    return any(kind_of(cell) not in ("text", "missing") for cell in record.cells)


def _joined(levels: list[list[str]]) -> list[str]:
    return ["_".join(filter(None, parts)) for parts in zip(*levels, strict=True)]


def _are_distinct(names: list[str]) -> bool:
    return len(set(filter(None, names))) == sum(map(bool, names))


def _cloudwatch(rows: list[TextRecord]) -> Header | None:
    """CloudWatch describes each metric in a row for its Id, its status, and its labels."""
    titled = {row.cells[0].lower(): row for row in rows[:10]}
    if not {"id", "label"} <= titled.keys():
        return None
    choices = [
        titled[title].cells[1:] for title in ("label", "full label", "id") if title in titled
    ]
    names = next((each for each in choices if all(each) and _are_distinct(each)), choices[-1])
    return Header(["time", *names], max(titled["id"].stop, titled["label"].stop))


def _pandas(rows: list[TextRecord], kinds: list[str]) -> Header | None:
    """pandas writes a row for each level of its columns, and then one with the index's names."""
    for place, row in enumerate(rows[: _MOST_LEVELS + 1]):
        index = list(itertools.takewhile(bool, row.cells))
        count, levels = len(index), rows[:place]
        rest = zip(row.cells[count:], kinds[count:], strict=True)
        has_values = has_data(row) or any(cell and kind != "text" for cell, kind in rest)
        if place < 2 or not 0 < count < len(kinds) or has_values:
            continue
        is_named = all(not is_missing(cell) for cell in levels[0].cells[count:])
        # A level's own name may stand above an index of times, but above text it would be a key.
        are_levels = all(
            not any(level.cells[:count])
            or (kinds[0] != "text" and kind_of(level.cells[0]) == "text")
            for level in levels
        )
        if is_named and are_levels:
            return Header(index + _joined([level.cells[count:] for level in levels]), row.stop)
    return None


def below_annotations(found: list[TextRecord]) -> Header | None:
    """The header below rows that describe each column, such as ``#datatype,string,long``.

    Such a row has its own name in a first column that the header and the data leave empty.
    """
    for before, row in itertools.pairwise(found[:30]):
        is_annotation = re.fullmatch(r"#\w+", before.cells[0]) and len(before.cells) > 1
        if is_annotation and not row.cells[0] and all(row.cells[1:]) and not has_data(row):
            return Header(row.cells, row.stop)
    return None


def stacked(found: list[TextRecord], kinds: list[str]) -> Header | None:
    """The header of a program that is known to write several rows, below any title."""
    while kinds[1:] and not any("".join(record.cells[len(kinds) - 1 :]) for record in found):
        kinds = kinds[:-1]  # Each line ends with a delimiter.
    rows = [
        dataclasses.replace(record, cells=record.cells[: len(kinds)])
        for record in found[:30]
        if len(record.cells) >= len(kinds)
    ]
    rows = list(itertools.dropwhile(lambda row: not any(row.cells[1:]), rows))
    return (_cloudwatch(rows) if kinds[0] != "text" else None) or _pandas(rows, kinds)


def _is_units(cells: list[str], kinds: list[str]) -> bool:
    """A row with a number in it is data, but for the 1 that stands for no unit."""
    pairs = set(zip(kinds, map(kind_of, cells), strict=False))
    numbers = [cell for cell in cells if is_number(cell)]
    return (
        len(kinds) > 1
        and all(len(cell) <= 12 and not cell.endswith(("!", "?")) for cell in cells)
        and ("number", "text") in pairs
        and not pairs & {("text", "text"), ("date", "date"), ("measure", "measure")}
        and not (is_number(cells[0]) or set(numbers) - {"1"})
    )


def with_neighbours(
    header: Header, start: int, above: list[TextRecord], kinds: list[str]
) -> Header:
    """Pass the rows of units below a header. Where names repeat, a neighbour tells them apart.

    ``start`` is the header's first line, and ``above`` has the records above the data.
    """
    names, stop = header
    neighbours = []
    for record in above:
        cells = (record.cells + [""] * len(names))[: len(names)]
        if record.stop == start and len(record.cells) == len(names) and any(cells[1:]):
            for index in range(1, len(cells)):  # A merged cell names only its first column.
                cells[index] = cells[index] or cells[index - 1]
            neighbours.append([cells, names])
        elif record.start == stop and _is_units(record.cells, kinds):
            neighbours.append([names, cells])
            stop = record.stop
    if not _are_distinct(names):
        names = next(filter(_are_distinct, map(_joined, neighbours)), names)
    return Header(names, stop)


def has_row_names(
    body: list[TextRecord], kinds: list[str], delimiter: str, *, quoted: bool
) -> bool:
    """Whether a header lacks a name because the rows begin with their own, as R writes them.

    A cell that holds the delimiter gives one cell too many as well, and must not pass for that.
    """
    columns = list(zip(*(record.cells for record in body), strict=True))
    if len(set(columns[0])) < len(body) or not (quoted or kinds[-1] == "number"):
        return False
    if not quoted and kinds[0] == "number":
        counts = [int(cell) for cell in columns[0] if cell.isdecimal() and len(cell) < 20]
        if {after - before for before, after in itertools.pairwise(counts)} != {1}:
            return False
    return not any(
        all(split_unit(f"{left}{delimiter}{right}") for left, right in zip(*pair, strict=True))
        for pair in itertools.pairwise(columns[1:])
    )
