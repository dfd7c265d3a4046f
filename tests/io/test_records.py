import csv
import io

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from clipsgd_jax.io.cells.numbers import NumberFormat, read_numbers
from clipsgd_jax.io.cells.records import read_quickly, read_slowly


def plain(rows):
    cells = [[cell.strip() for cell in column.to_pylist()] for column in rows.columns]
    return cells, rows.lines.tolist(), rows.ragged.tolist()


CELLS = st.sampled_from(
    ["1", "é", "", " ", " 2", '"a,b"', '"a""b"', '""', '"', 'a"', '"a"b', "#", "\0"]
)


@settings(max_examples=300)
@given(st.data(), st.integers(1, 3), st.sampled_from(["\n", "\r\n", "\r"]))
def test_both_readers_agree_wherever_the_quick_one_accepts(data, width, end):
    row = st.lists(CELLS, min_size=width, max_size=width) | st.lists(CELLS, max_size=4)
    block = "".join(
        ",".join(cells) + end for cells in data.draw(st.lists(row, max_size=4))
    ).encode()
    slow, used = read_slowly(block, ",", width, 5, ended=True)
    quick = read_quickly(block, ",", width, 5)
    assert used == len(block)
    assert quick is None or plain(quick) == plain(slow)


def test_the_quick_reader_takes_quoted_cells_and_empty_lines():
    rows = read_quickly(b'"a,""b""",1\r\n\r\nc,2\r\n', ",", 2, 1)
    assert plain(rows) == ([['a,"b"', "c"], ["1", "2"]], [1, 3], [False, False])


@given(st.lists(st.tuples(st.text('ab,"é', min_size=1), st.text('ab"\n')), max_size=5))
def test_what_the_csv_module_writes_is_read_back(table):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([(*row, "1") for row in table])
    rows, _ = read_slowly(text.getvalue().encode(), ",", 3, 1, ended=True)
    assert list(zip(*(column.to_pylist() for column in rows.columns[:2]), strict=True)) == table


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=9))
def test_numbers_are_exact_whatever_their_neighbours(numbers):
    lines = np.arange(len(numbers) + 1)
    for spell, decimal in [
        (repr, "."),
        (repr, None),
        ("{:,}".format, "."),
        (lambda x: f"{x:_}".replace(".", ",").replace("_", "."), ","),
    ]:
        for neighbour in ("1", "oops"):
            cells = pa.array([*map(spell, numbers), neighbour])
            values, bad = read_numbers(cells, NumberFormat(decimal), lines)
            assert values[:-1].tolist() == numbers
            assert bad.tolist() == [False] * len(numbers) + [neighbour == "oops"]


@settings(max_examples=300)
@given(st.text("019.+-eEinfaxd_ ", max_size=5))
def test_a_cell_reads_the_same_beside_a_bad_one(cell):
    alone, beside = (
        read_numbers(pa.array([cell, other]), NumberFormat("."), np.arange(2))
        for other in ("1", "oops")
    )
    np.testing.assert_equal([part[0] for part in alone], [part[0] for part in beside])
