"""What exports hold beside their data: totals, further tables, annotations and limits."""

import numpy as np
import pytest

from clipsgd_jax.io.cells import inputs

VALUES = [[10.0 + month % 5, 20.5 + month] for month in range(12)]
MONTHS = [f"2024-{month:02}-01,{a},{b}\n" for month, (a, b) in enumerate(VALUES, 1)]
HEADER, BODY = "month,a,b\n", "".join(MONTHS)


def summary(label, rows=VALUES, how=np.sum):
    return f"{label},{','.join(f'{each:.2f}' for each in how(rows, axis=0))}\n"


HALVES = [("".join(MONTHS[at : at + 6]), summary("Halbjahr", VALUES[at : at + 6])) for at in (0, 6)]
TOTALS = {
    "first": summary("Service total") + BODY,
    "first, in Japanese": summary("合計") + BODY,
    "first, with a year": summary("Итого 2024") + BODY,
    "first, with no label": summary("") + BODY,
    "first, of more than is shown": "Gesamt,900,2000\n" + BODY,
    "first, as a year": summary("2024") + BODY,
    "first, as a period": summary("Jan 1 - Dec 31") + BODY,
    "last": BODY + summary("Yhteensä"),
    "last, with no label": BODY + summary(""),
    "a mean": BODY + summary("Mittelwert", how=np.mean),
    "several": BODY + summary("Summe") + summary("Größter", how=np.max),
    "below each group": "".join(rows + total for rows, total in HALVES) + summary("Jahr"),
    "above each group": "".join(total + rows for rows, total in HALVES),
}


@pytest.mark.parametrize("body", TOTALS.values(), ids=TOTALS)
def test_totals_are_left_out_whatever_their_label(read, piped, body):
    for result in (read(HEADER + body), piped(HEADER + body)):
        assert (result.roles.values, result.rows) == (["a", "b"], VALUES)
        assert "left out a totals row" in result.notes


def test_a_total_above_the_header_is_no_header(read):
    result = read(summary("Gesamt") + HEADER + BODY)
    assert (result.roles.values, result.rows) == (["a", "b"], VALUES)


def test_a_total_is_found_after_a_restart(read, monkeypatch):
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 5)
    first = read(HEADER + TOTALS["last"], stop=1)
    assert first.rows + read(HEADER + TOTALS["last"], memory=first.memory).rows == VALUES


@pytest.mark.parametrize("place", [0, 5, 12])
@pytest.mark.parametrize("time", ["unknown", ""])
def test_an_ordinary_row_without_a_time_is_kept(read, place, time):
    rows = [*MONTHS[:place], f"{time},13,22\n", *MONTHS[place:]]
    assert read(HEADER + "".join(rows)).rows == [*VALUES[:place], [13, 22], *VALUES[place:]]


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("name", ["Woche-{}", "{}"])
def test_totals_in_a_table_without_dates(read, is_first, name):
    body = "".join(f"{name.format(row)},{a},{b}\n" for row, (a, b) in enumerate(VALUES))
    body = summary("Gesamt") + body if is_first else body + summary("Gesamt")
    assert read("Woche,a,b\n" + body, columns=["a", "b"]).rows == VALUES


WEEKS = "".join(f"{week:04},{80 + week % 7}\n" for week in range(8))


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (f"# Overview\n# From: 2024\nWeek,Visitors\n{WEEKS}\n# From: 2024\nWeek,New\n{WEEKS}", 14),
        (f"{HEADER}{BODY}month,c,d\n{BODY}", 14),
        (f"{HEADER}{BODY}\nRegion,Sales\nNorth,5\nSouth,7\n", 15),
        (f"{HEADER}{BODY}By region,,\nRegion,Sales,Costs\nNorth,5,1\n", 15),
        (f"Berlin\n{HEADER}{BODY}\nParis\n{HEADER}{BODY}", 17),
        (f"{HEADER}{BODY}\nday,a,b,c,d\n" + BODY.replace("\n", ",1,2\n") * 3, 15),
        (f"{HEADER}{BODY}\nmonth,2024,2025\n{BODY}", 15),
        ("v\n1\n2\n3\n4\n\nw\n100\n200\n", 7),
    ],
    ids=range(8),
)
def test_a_second_table_is_refused_by_its_line(read, content, line):
    with pytest.raises(ValueError, match=f"several tables: the second begins on line {line},"):
        read(content)


def test_remarks_below_a_table_are_no_table(read):
    result = read(f"{HEADER}{BODY}\nSource,Our books,unaudited\nNo warranty\n")
    assert [row for row in result.rows if row != [None, None]] == VALUES


ANNOTATIONS = (
    "#group,false,false,false,false,true,true,true\n"
    "#datatype,string,long,dateTime:RFC3339,double,string,string,string\n#default,_result,,,,,,\n"
)
NAMES = ",result,table,_time,_value,_field,_measurement,pump\n"


def points(table, field, measurement="pumps"):
    row = ",,{},2025-03-03T06:0{}:00Z,{},{},{},7\n"
    return "".join(row.format(table, n, 10 * table + n, field, measurement) for n in range(3))


@pytest.mark.parametrize("above", [ANNOTATIONS + NAMES, NAMES])
@pytest.mark.parametrize("is_repeated", [False, True])
def test_influx_names_its_series_by_field_and_tags(read, above, is_repeated):
    between = "\n" + above if is_repeated else ""
    result = read(above + points(0, "flow") + between + points(1, "heat"))
    assert (result.roles.values, result.roles.time) == (["_value"], "_time")
    assert (result.roles.keys, result.table.keys) == (["_field", "pump"], ["flow,7", "heat,7"])
    assert sorted(result.rows) == [[0], [1], [2], [10], [11], [12]]


def test_measurements_that_share_a_field_stay_apart(read):
    result = read(ANNOTATIONS + NAMES + points(0, "flow") + points(1, "flow", "valves"))
    assert result.table.keys == ["flow,pumps,7", "flow,valves,7"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("<1|<1|<1|2|100", [0.5, 0.5, 0.5, 2, 100]),
        ("<1|<1", [0.5, 0.5]),
        ("< 0,5 mg|1,5 mg|≤0,2 mg|>2 g|>=3 mg", [0.25, 1.5, 0.1, 2000, 3]),
        ("<-40|-12|5", [-40, -12, 5]),
    ],
)
def test_a_censored_value_is_half_an_upper_limit_or_a_lower_one(read, cells, values):
    result = read("k;v\n" + "".join(f"x;{cell}\n" for cell in cells.split("|")))
    assert result.rows == [[value] for value in values]
    assert "censored value" in result.notes and "bad cell" not in result.notes


def test_the_names_of_bands_are_not_censored_values(read):
    rows = "1,<18,<=50K\n2,18-64,>50K\n3,>64,<=50K\n"
    roles = read("x,age,income\n" + rows, target="income", takes_words=True).roles
    assert (roles.texts, roles.task, list(roles.formats)) == (["age"], "classify", ["x"])


@pytest.mark.parametrize(
    ("third", "row", "task"), [(2, 48, "regress"), (3, 1500, "regress"), (99, 48, "classify")]
)
def test_a_rare_count_is_regressed(read, third, row, task):
    counts = [int(each % 10 == 3) for each in range(2000)]
    counts[row] = third
    assert read("x,y\n" + "".join(f"1.5,{y}\n" for y in counts), target="y").roles.task == task
