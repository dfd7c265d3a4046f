import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clipsgd_jax.io.writers import csv_header, csv_rows, numbers, open_output


def written(texts, values):
    batch = pa.record_batch([pa.array(texts, pa.string()), numbers(np.array(values))], ["k", "v"])
    return list(csv.reader(io.StringIO(csv_rows(batch, ",").decode(), newline="")))


def test_formulas_are_text_and_negative_numbers_are_numbers():
    risky = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", '=HYPERLINK("x","y")', "-1+1"]
    rows = written([*risky, "-5", "-1.5e3", "a=b"], [-2.5] * 10)
    assert [row[0] for row in rows] == [f"'{text}" for text in risky] + ["-5", "-1.5e3", "a=b"]
    assert {row[1] for row in rows} == {"-2.5"}
    assert csv_header(["=a", "b,c"], ",") == b'\'=a,"b,c"\n'


@given(st.lists(st.tuples(st.text('a,"\n\ré '), st.floats(allow_infinity=False)), min_size=1))
def test_the_csv_module_reads_back_every_cell(table):
    texts, values = zip(*table, strict=True)
    rows = written([f"x{text}" for text in texts], values)
    assert [row[0][1:] for row in rows] == list(texts)
    np.testing.assert_equal([float(row[1] or "nan") for row in rows], list(values))


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failed_run_leaves_the_earlier_output(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(KeyError), open_output(tmp_path / name, ["v"]) as writer:
        writer.write(pa.record_batch([[1.0]], ["v"]))
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
