"""Numbers with units and signs, and headers of several rows, as other programs export them."""

import pytest


def column(cells):
    return "k;v\n" + "".join(f"x;{cell}\n" for cell in cells.split("|"))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("501|5.00 K|498|1.2 Mil|499", [501, 5000, 498, 1.2e6, 499]),
        ("5.00 K|501|498", [5000, 501, 498]),
        ("950|1.2K|1.5K", [0.95, 1.2, 1.5]),
        ("300 K|301 K", [300, 301]),
        ("50 ms|2.50 s|1.1 s|49 ms|500 µs|1 min|51 ms", [50, 2500, 1100, 49, 0.5, 60_000, 51]),
        ("512 MiB|1,5 GiB|600 MiB|512 KiB", [512, 1536, 600, 0.5]),
        ("900 kB/s|2 MB/s|800 kB/s", [900, 2000, 800]),
        ("900 req/s|1.5K req/s|800 req/s", [900, 1500, 800]),
        ("$900|-$1.5K|$800", [900, -1500, 800]),
        ("250m|1|300m|0", [250, None, 300, 0]),
        ("50.13 |(49.87)|( 1,200.5 )|7.5-", [50.13, -49.87, -1200.5, -7.5]),
        ("($5.50)|$ (6)|$7|(8)", [-5.5, -6, 7, -8]),
        ("(1,5) €|2,5 €|(3 €)", [-1.5, 2.5, -3]),
        ("(5%)|6%|(-7%)|8%", [-5, 6, None, 8]),
    ],
)
def test_scales_and_accountants_signs(read, cells, values):
    result = read(column(cells))
    assert (result.roles.values, result.rows) == (["v"], [[value] for value in values])


@pytest.mark.parametrize(
    "cells", ["5 mph|6 kph|7 mph", "5 MB|6 Mb|7 MB", "5 K|6 B|7 K", "$5|€6|$7"]
)
def test_units_that_cannot_be_converted_are_refused(read, cells):
    with pytest.raises(ValueError, match="mixes units"):
        read(column(cells))


def test_a_scaled_number_is_no_header(read):
    assert read("5.00 K\n501\n498\n").rows == [[5000], [501], [498]]


def test_later_rows_and_files_keep_the_first_unit(read):
    files = [column("5 ms|" * 1500 + "2 s"), column("7"), column("3 s|4 s")]
    assert read(files).rows[-4:] == [[2000], [7], [3000], [4000]]


DAYS = "2026-03-01,1.5,20\n2026-03-02,2.5,30\n"
CLOUDWATCH = (
    "Id,m1,m2\nStatusCode,Complete,Complete\nMessages,,\nFull label,a CPU,b CPU\nLabel,{}\n"
)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (CLOUDWATCH.format("CPU,Network") + DAYS, ["CPU", "Network"]),
        (CLOUDWATCH.format("CPU,CPU") + DAYS, ["a CPU", "b CPU"]),
        (",v,v\n,mean,max\ntime,,\n" + DAYS, ["v_mean", "v_max"]),
        (",v,v,\n,mean,max,\ntime,,,\n" + DAYS.replace("\n", ",\n"), ["v_mean", "v_max"]),
        (",v,v\n,0.5,0.9\ntime,,\n" + DAYS, ["v_0.5", "v_0.9"]),
        ("Price,Close,High\nTicker,X,X\nDate,,\n" + DAYS, ["Close_X", "High_X"]),
        (",v,v\n,mean,max\n" + DAYS, ["v_mean", "v_max"]),
        (",web,db\ntime,load,load\n" + DAYS, ["web", "db"]),
        ("time,a,b\nTS,degC,mm\n,Avg,Tot\n" + DAYS, ["a", "b"]),
        ('"v" "u"\n"1" 1.5 20\n"2" 2.5 30\n', ["v", "u"]),
        ("v\tu\nfirst\t1.5\t20\nsecond\t2.5\t30\n", ["v", "u"]),
        ("# v u\n1.5e+00 2.0e+01\n2.5e+00 3.0e+01\n", ["v", "u"]),
        ("# made by our model\n1.5 20.0\n2.5 30.0\n", ["column_1", "column_2"]),
        ("PAR1,PAR2\n1.5,20\n2.5,30\n", ["PAR1", "PAR2"]),
    ],
)
def test_headers_of_other_programs(read, content, names):
    result = read(content)
    assert (result.roles.values, result.rows) == (names, [[1.5, 20], [2.5, 30]])


@pytest.mark.parametrize("rows", ["1,12,5\n2,13,25\n3,14,5\n", "Mon,1,200\nTue,1,300\n"])
def test_a_comma_in_a_number_does_not_pass_for_row_names(read, rows):
    with pytest.raises(ValueError, match="has 2 names, but"):
        read("day,v\n" + rows)


def test_a_merged_cell_tells_repeated_names_apart(read):
    result = read(",web,,db,\ntime,in,out,in,out\n2026-03-01,1,2,3,4\n")
    assert result.roles.values == ["web_in", "web_out", "db_in", "db_out"]


def test_a_state_keeps_the_names_that_one_row_of_a_header_gave(read):
    first = read("Id,m1,m2\n2026-02-28,1,2\n")
    later = read(CLOUDWATCH.format("CPU,Network") + DAYS, memory=first.memory)
    assert (later.roles.values, later.rows) == (["m1", "m2"], [[1.5, 20], [2.5, 30]])


@pytest.mark.parametrize("header", ["step,v\n", ""])
def test_a_bad_first_row_is_kept(read, header):
    result = read(header + "0,pending\n1,5.5\n2,6.5\n3,7.5\n", time=header[:4] or "column_1")
    assert result.rows == [[None], [5.5], [6.5], [7.5]]


@pytest.mark.parametrize(
    ("cells", "marked"),
    [("1|2.5|-1|0,5|1e-9|TRUE| yes|y", True), ("0|0.0|-0,00|0e5||NaN|False|no|N/A", False)],
)
def test_labels_in_any_spelling(read, cells, marked):
    text = "v;paged\n" + "".join(f"7;{cell}\n" for cell in cells.split("|"))
    result = read(text, label_column="Paged")
    assert result.roles.values == ["v"]
    assert result.batches[0].is_labelled.tolist() == [marked] * len(result.rows)


def test_a_label_that_is_neither_yes_nor_no_is_refused(read):
    with pytest.raises(ValueError, match="'normal' on line 3"):
        read("v,paged\n7,1\n8,normal\n", label_column="paged")
