import contextlib
import datetime

import openpyxl
import pandas as pd
import pytest

from clipsgd_jax.io.cells.columns import Request
from clipsgd_jax.io.cells.inputs import Dialect
from clipsgd_jax.io.formats import workbooks
from clipsgd_jax.io.formats.files import Files
from clipsgd_jax.io.tables.table import InputTable

HEADER = ["time", "host", "load"]
TIMES = [datetime.datetime(2026, 3, 1) + datetime.timedelta(hours=8 * n) for n in range(4)]
LOADS = [1.234, 2.5, 1200, -0.125]
BODY = [[time, host, load] for time, host, load in zip(TIMES, "aabb", LOADS, strict=True)]
TABLE = [HEADER, *BODY]


@pytest.fixture
def book(tmp_path):
    def book(change=lambda book: None, **sheets):
        made = openpyxl.Workbook()
        made.remove(made.active)
        for name, rows in sheets.items():
            sheet = made.create_sheet(name)
            for row in rows:
                sheet.append(row)
        change(made)
        made.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return book


def with_loads(*loads):
    return [HEADER, *([*row[:2], load] for row, load in zip(BODY, loads, strict=True))]


def loads_on(path, sheet):
    with contextlib.closing(Files([str(path)], Dialect(sheet=sheet))) as files:
        [batch] = filter(None, InputTable(files, Request(key="host")).batches())
    return batch.values[:, 0].tolist()


def require_the_table(result):
    assert (result.roles.values, result.rows) == (["load"], [[load] for load in LOADS])
    assert (result.times, result.names) == (list(map(str, TIMES)), list("aabb"))


SAME = {
    "clean": TABLE,
    "a title": [["Load in March"], [], *TABLE],
    "details": [["Exported", TIMES[0]], ["Rows", 4], [], *TABLE],
    "moved": [[], *([None, *row] for row in TABLE)],
    "moved below a title": [["Load in March"], [], *([None, *row] for row in TABLE)],
    "units": [HEADER, [None, None, "kW"], *BODY],
    "empty rows": [HEADER, BODY[0], [], [" "], *BODY[1:]],
    "totals": [HEADER, ["Gesamt", None, sum(LOADS)], *BODY, ["Total", None, sum(LOADS)]],
    "a remark beside": [HEADER, [*BODY[0], None, 'see "notes"'], *BODY[1:]],
    "numbers as text": with_loads("1.234", "2.5", "1,200", "-0.125"),
    "some with a decimal comma": with_loads(1.234, "2,5", "1.200", -0.125),
    "dates as text": [HEADER, *([str(row[0]), *row[1:]] for row in BODY)],
    "times that drift": [
        HEADER,
        *([row[0] - datetime.timedelta(milliseconds=3), *row[1:]] for row in BODY),
    ],
}


@pytest.mark.parametrize("rows", SAME.values(), ids=SAME)
def test_sheets_as_people_keep_them(read, book, rows):
    require_the_table(read(book(data=rows), key="host"))


def test_opendocument(read, tmp_path):
    pd.DataFrame(BODY, columns=HEADER).to_excel(tmp_path / "book.ods", index=False)
    require_the_table(read(tmp_path / "book.ods", key="host"))


def test_a_merged_key_holds_for_each_of_its_rows(read, book):
    def merge(made):
        made["data"].merge_cells("B2:B3")
        made["data"].merge_cells("B4:B5")

    require_the_table(read(book(merge, data=TABLE), key="host"))


def test_typed_numbers_say_nothing_of_the_decimal_mark(read, book):
    path = book(data=with_loads(1.234, 2.5, "1,200", -0.125))
    with pytest.raises(ValueError, match=r"'1,200' on line 4 is ambiguous"):
        read(path, key="host")
    assert read(path, key="host", decimal=",").rows == [[1.234], [2.5], [1.2], [-0.125]]


def test_rows_have_their_numbers_in_the_sheet(read, book):
    rows = [[], ["Title"], *with_loads(1, 2, "oops", 4)]
    assert "'oops': row 6" in read(book(data=rows), key="host").notes


def test_a_day_and_its_time_may_be_two_typed_columns(read, book):
    rows = [["date", "time", "load"], *([time.date(), time.time(), 5] for time in TIMES)]
    instants = [time.replace(tzinfo=datetime.UTC).timestamp() for time in TIMES]
    assert read(book(data=rows)).read[0].instants.tolist() == instants


def test_the_only_table_is_found_and_several_need_a_choice(read, book):
    def hide(made):
        made["old"].sheet_state = "hidden"

    result = read(book(hide, notes=[["Read me"]], old=TABLE, empty=[], data=TABLE), key="host")
    require_the_table(result)
    assert "read the sheet data, and not notes, empty" in result.notes
    path = book(March=with_loads(5, 6, 7, 8), April=TABLE)
    with pytest.raises(ValueError, match="sheets March, April; choose one with --sheet"):
        read(path, key="host")
    for name in ("april", "2"):
        assert loads_on(path, name) == LOADS
    with pytest.raises(ValueError, match="no sheet 'May'; its sheets are March, April"):
        loads_on(path, "May")


def test_a_workbook_that_has_grown_goes_on(read, book):
    first = read(book(data=TABLE[:3]), key="host")
    assert first.rows + read(book(data=TABLE), memory=first.memory).rows == [[x] for x in LOADS]


def test_workbooks_that_cannot_be_read_say_why(read, book, monkeypatch):
    with pytest.raises(ValueError, match="is empty"):
        read(book(data=[]))
    with pytest.raises(ValueError, match="not a readable workbook"):
        read(b"\xd0\xcf\x11\xe0" + bytes(600))
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="passes the limit"):
        read(book(data=TABLE))
