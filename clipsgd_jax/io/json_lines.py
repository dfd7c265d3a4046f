"""JSON lines: an object on each line, whose nested fields have dotted names."""

import contextlib
import json
import re
from collections.abc import Iterator

import numpy as np

from clipsgd_jax.io.columns import Request, Roles
from clipsgd_jax.io.inputs import SAMPLE_ROWS, Input, sample_size
from clipsgd_jax.io.layout import require_few_columns
from clipsgd_jax.io.lines import LineInput
from clipsgd_jax.io.names import fold, listed
from clipsgd_jax.io.records import Rows, text_array
from clipsgd_jax.io.source import Source

# Numbers stay as they were typed, so that a long identifier keeps its digits, and a field may be
# 5 in one row and "5" in the next. pyarrow's reader allows neither. An object is a tuple of pairs.
_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_float=str, parse_int=str, parse_constant=str
)
_WORDS = {None: "", True: "true", False: "false"}
_LISTED_FIELDS = 12

Fields = dict[str, str]


def is_json(start: bytes) -> bool:
    """Whether the first lines are JSON of any kind. A log's very first may be cut short."""
    lines = [line for line in start.splitlines()[:20] if line.strip()]
    objects = sum(bool(re.match(rb"""\s*\{\s*(?:["'][^"']*["']\s*:|\})""", each)) for each in lines)
    opens = re.match(rb'\s*(?:\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:|\s*\[\s*(?:\]\s*$|\[)', start)
    return bool(opens) or 2 * objects >= len(lines) > 0


def _flatten(pairs: tuple[tuple[str, object], ...], prefix: str, fields: Fields) -> None:
    for name, value in pairs:
        if isinstance(value, tuple):
            _flatten(value, f"{prefix}{name}.", fields)
            continue
        cell = str(value) if isinstance(value, str | list) else _WORDS[value]  # type: ignore[index]
        if fields.setdefault(prefix + name, cell) != cell:
            raise ValueError(f"the field {prefix + name!r} has two values")


def _fields(line: bytes) -> Fields:
    try:
        found = _DECODER.decode(line.decode().removeprefix("\ufeff"))
        if not isinstance(found, tuple):
            raise ValueError("it is no object")
        _flatten(found, "", fields := Fields())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return fields


def _records(lines: list[bytes], first: int) -> dict[int, Fields | None]:
    """By line number; None for a line that is no object."""
    records: dict[int, Fields | None] = {}
    for number, line in enumerate(lines, first):
        try:
            records[number] = _fields(line)
        except ValueError:
            if line.strip(b" \t\xef\xbb\xbf") and not line.startswith((b"```", b"#", b"//")):
                records[number] = None
    return records


class JsonLinesInput(LineInput):
    """The columns are the fields of the first rows. A row that lacks one has an empty cell."""

    flaw = "of broken JSON"

    def __init__(self, source: Source, *, growing: bool) -> None:
        super().__init__(source, growing=growing)
        self._expected: list[str] = []
        self._is_settled, self._late = False, set[str]()

    def expect(self, request: Request, earlier: Roles | None) -> None:
        self._expected = earlier.values if earlier else []

    def _rows(self, records: dict[int, Fields | None]) -> Rows:
        rows = [fields or {} for fields in records.values()]
        columns = [text_array([row.get(name, "") for row in rows]) for name in self.header]
        ragged = np.array([fields is None for fields in records.values()], bool)
        return Rows(columns, np.array(list(records), np.int64), ragged)

    def _names(self, rows: list[Fields]) -> list[str]:
        names = dict.fromkeys(name for row in rows for name in row)
        require_few_columns(len(names))
        # An object that is null in some rows is no column.
        for parent in {name[: dot.start()] for name in names for dot in re.finditer(r"\.", name)}:
            if parent in names and not any(row.get(parent) for row in rows):
                del names[parent]
        known = set(map(fold, names))
        absent = [name for name in self._expected if fold(name) not in known]
        return [*names, *absent] if absent != self._expected else list(names)

    def _require_objects(self, lines: list[bytes], records: dict[int, Fields | None]) -> None:
        broken = [number for number, fields in records.items() if fields is None]
        if 2 * len(broken) > len(records) and (len(broken) > 1 or not self.can_wait):
            try:
                _fields(lines[broken[0] - 1])
            except ValueError as error:
                raise _not_lines(
                    self.name, f"line {broken[0]}: {getattr(error, 'msg', error)}"
                ) from None

    def sample(self, wait: float) -> Rows | None:
        if re.match(rb"(?:\xef\xbb\xbf)?\s*\[\s*[\[\]{]", self.source.buffer):
            raise _not_lines(self.name, "it is an array")
        block, ended = self._first_lines(wait)
        raw = block.splitlines(keepends=True)
        records = _records(raw[:SAMPLE_ROWS], 1)
        self._require_objects(raw, records)
        if not self._is_settled:
            self.header = self._names(list(filter(None, records.values())))
        if not self.header:
            return None
        sample = dict(list(records.items())[: sample_size(len(self.header))])
        self.is_whole = ended and len(raw) <= SAMPLE_ROWS and len(sample) == len(records)
        self._found_data(0, 0, len(block) // len(raw) + 1)
        return self._rows(sample)

    def _parse(self, block: bytes, *, ended: bool) -> tuple[Rows, int]:
        records = _records(block.splitlines(), self.line)
        if len(self._late) < _LISTED_FIELDS:
            rows = filter(None, records.values())
            self._late |= {name for row in rows for name in row if row[name]} - set(self.header)
        return self._rows(records), len(block)

    @contextlib.contextmanager
    def reopened(self) -> Iterator[Input]:
        with super().reopened() as other:
            assert isinstance(other, JsonLinesInput)
            other.header, other._is_settled, other._late = self.header, True, set()
            yield other

    def notes(self) -> list[str]:
        late = f"not used, since the first rows lack them: {listed(sorted(self._late))}"
        return [late] * bool(self._late) + super().notes()


def _not_lines(name: str, reason: str) -> ValueError:
    return ValueError(
        f"{name} does not hold one JSON object on each line ({reason}); jq -c '.[]' makes those "
        "from an array, and jq -c . from indented objects"
    )
