"""What the first cells of one column look like, and so how to read the rest."""

import collections
import re

import numpy as np
import pyarrow as pa

from clipsgd_jax.data.words import is_missing
from clipsgd_jax.io.cells.arrays import scalar
from clipsgd_jax.io.cells.numbers import (
    FLAG_WORDS,
    NumberFormat,
    decimal_votes,
    is_text,
    limit_of,
    read_numbers,
    split_unit,
)
from clipsgd_jax.io.cells.records import as_text, is_opaque
from clipsgd_jax.io.cells.stamps import TIME_OF_DAY
from clipsgd_jax.io.cells.times import is_date
from clipsgd_jax.io.cells.units import ratio

_ADDRESS = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)(?:\.|$)){4}")


def _without_bounds(texts: list[str]) -> list[str]:
    """Put its limit for each censored value, unless such cells are the names of bands.

    Bands, as in <18, 18-64 and >64, or <=50K and >50K, have few plain numbers beside them.
    """
    limits = [limit_of(text) for text in texts]
    if not any(limits):
        return texts
    others = [text for text, limit in zip(texts, limits, strict=True) if not limit]
    numbers = sum(bool(split_unit(text)) for text in others)
    is_one_sided = len({text[0] for text, limit in zip(texts, limits, strict=True) if limit}) == 1
    has_few_words = 10 * (len(others) - numbers) <= len(texts)
    if 2 * numbers > len(others) or (is_one_sided and has_few_words):
        return [limit or text for text, limit in zip(texts, limits, strict=True)]
    return texts


class Profile:
    """``present`` has the cells that hold something, with lines; ``numbers`` lack their unit."""

    def __init__(self, name: str, cells: pa.Array, lines: np.ndarray) -> None:
        self.is_nested = pa.types.is_nested(cells.type)
        if self.is_nested:  # Spelling long lists would take longer than all the rest.
            cells = pa.repeat(scalar("[nested]"), len(cells))
        cells = as_text(cells) if is_opaque(cells) else cells
        self.name, self.cells, self.lines = name, cells, lines
        is_stored_time = pa.types.is_temporal(cells.type)
        texts = ["date"] * len(cells) if is_stored_time else cells.cast(pa.string()).to_pylist()
        present = [(text.strip(), line) for text, line in zip(texts, lines, strict=True) if text]
        self.present = [(text, line) for text, line in present if not is_missing(text)]
        are_addresses = all(_ADDRESS.fullmatch(text) for text, _ in self.present)
        texts = _without_bounds([text for text, _ in self.present])
        parts = [None if are_addresses else split_unit(text) for text in texts]
        self.units = collections.Counter(part[1] for part in parts if part)
        self.unit = self.units.most_common(1)[0][0] if self.units else ""
        fits = [
            part is not None and (not part[1] or bool(ratio(part[1], self.unit))) for part in parts
        ]
        self.numbers = [part[0] for part, fit in zip(parts, fits, strict=True) if part and fit]
        self._misfits = [cell for cell, fit in zip(self.present, fits, strict=True) if not fit]
        self.is_numeric = 2 * len(self.numbers) >= len(self.present) > 0
        dates = sum(is_date(text) for text, _ in self.present[:50])
        self.is_dates = is_stored_time or 2 * dates > len(self.present[:50])
        first = self.present[0][0] if self.present else ""
        self.is_time_of_day = pa.types.is_time(cells.type) or bool(re.fullmatch(TIME_OF_DAY, first))
        self.is_flag = all(text.lower() in FLAG_WORDS for text, _ in self.present)
        self.votes = decimal_votes(self.numbers if self.is_numeric and is_text(cells) else [])

    def values(self, form: NumberFormat) -> np.ndarray:
        values = read_numbers(self.cells, form, self.lines)[0]
        return values[~np.isnan(values)]

    def problem(self) -> str | None:
        """Why the column cannot be read as numbers."""
        others = [unit for unit in self.units if unit and not ratio(unit, self.unit)]
        if self.unit and others:
            return f"mixes units, such as {self.unit!r} and {others[0]!r}"
        if self.present and not self.is_numeric:
            text, line = self._misfits[0]
            return (
                f"is mostly unreadable: {len(self._misfits)} of its first {len(self.present)} "
                f"values are not numbers, such as {text[:40]!r} on line {line}"
            )
        return None

    def choose_format(
        self,
        decimal: str | None,
        file_votes: collections.Counter[str],
        before: NumberFormat | None,
        delimiter: str | None,
    ) -> NumberFormat:
        """Take the decimal mark from the user, the column, the file or earlier input, in turn.

        An ambiguous number among the first cells is an error here, before any output.
        """
        is_continued, before = before is not None, before or NumberFormat()
        marked = sum("." in number or "," in number for number in self.numbers)
        # One mistyped cell must not turn a column of 1,200s against the rest of the file.
        votes = self.votes if 2 * self.votes.total() > marked else file_votes
        mark = decimal or (votes.most_common(1)[0][0] if votes else before.decimal)
        unit = self.unit if self.is_numeric else before.unit
        if not unit or (is_continued and ratio(unit, before.unit)):
            unit = before.unit
        if unit and before.unit and unit != before.unit:
            raise ValueError(f"the column {self.name!r} was in {before.unit}, but is now in {unit}")
        # A program that writes 950 without decimals does not write 1.2 as 1.200.
        has_zeros = any(re.search(r"\.\d\d0$", number) for number in self.numbers)
        seems_grouped = delimiter != "," and marked < len(self.numbers) and has_zeros
        form = NumberFormat(mark, unit, point_is_ambiguous=delimiter == ";" or seems_grouped)
        if 2 * len(self.values(form)) < len(self.numbers):
            raise ValueError(
                f"the column {self.name!r} is mostly unreadable with the decimal mark {mark!r}: "
                f"it has numbers such as {self.numbers[-1]!r}; check --decimal"
            )
        return form
