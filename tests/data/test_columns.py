"""Tables, times, keys and labels in memory are read alike, whichever library holds them."""

import datetime
import decimal
import subprocess
import sys
import zoneinfo

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipsgd_jax.data import indexes, keys, labels, tables, words
from clipsgd_jax.data.times import as_time, as_times

NAN = np.nan
COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def through_parquet(cells):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(pd.DataFrame({"a": pd.Categorical(cells)})), sink, row_group_size=2)
    return pq.read_table(sink.getvalue())["a"]


def dictionary(cells):
    return pa.array(cells).dictionary_encode()


HOLDERS = {
    "list": list,
    "objects": lambda cells: np.array(cells, object),
    "masked": lambda cells: np.ma.array([each or cells[0] for each in cells], mask=pd.isna(cells)),
    "pandas": pd.Series,
    "pandas nullable": pd.array,
    "pandas categories": pd.Categorical,
    "pandas arrow": lambda cells: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(cells))),
    "pandas dictionary": lambda cells: pd.Series(pd.arrays.ArrowExtensionArray(dictionary(cells))),
    "polars": pl.Series,
    "polars objects": lambda cells: pl.Series(cells, dtype=pl.Object),
    "arrow": pa.array,
    "dictionary": dictionary,
    "null as a category": lambda cells: pa.array(cells).dictionary_encode("encode"),
    "chunks": lambda cells: pa.chunked_array([dictionary(cells)[:1], dictionary(cells)[1:]]),
    "parquet": through_parquet,
}
holders = pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)


@holders
def test_a_null_is_missing_as_a_number_a_feature_a_label_and_a_key(holder):
    numbers = tables.as_numbers("x", holder([7, None, 9, 7])).values[:, 0]
    np.testing.assert_array_equal(numbers, [7, NAN, 9, 7])
    column = holder(["yes", None, "no", "yes"])
    a, gap, b, again = tables.as_features("X", column, None).values[:, 0]
    assert np.isnan(gap) and a == again != b
    np.testing.assert_array_equal(labels.encode(column, None, None)[0], [1, NAN, 0, 1])
    np.testing.assert_array_equal(labels.positions(column, ["yes", "no"]), [0, NAN, 1, 0])
    with pytest.raises(ValueError, match="one is missing"):
        [keys.as_key(each) for each in keys.as_keys(column, 4)]
    assert keys.as_keys(holder([2**60 + 1, 5, 5]), 3).tolist() == [2**60 + 1, 5, 5]


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["1", "2"])])
def test_polars_categories_are_text_also_where_they_spell_numbers(kind):
    table = tables.as_features("X", pl.DataFrame({"a": ["2", None, "1"]}, {"a": kind}), None)
    assert table.text == (0,)
    np.testing.assert_array_equal(table.values[:, 0], words.text_hashes(["2", "", "1"]))


def test_other_cells_and_tables():
    cells = [decimal.Decimal("1.5"), None]
    for values in (cells, pa.array(cells), pl.Series(cells), [1.5, pd.NA], [1.5, pd.NaT]):
        np.testing.assert_array_equal(tables.as_numbers("x", values).values, [[1.5], [NAN]])
    rows = [np.ma.array([1, 2], mask=[0, 1])]
    np.testing.assert_array_equal(tables.as_numbers("x", rows).values, [[1, NAN]])
    batch = pa.record_batch([[1], [2]], names=["a", "a"])
    for twice in (batch, pa.table(batch), pd.DataFrame([[1, 2]], columns=["a", "a"])):
        assert tables.as_numbers("x", twice).values.tolist() == [[1, 2]]


@pytest.mark.parametrize("word", ["?", "NA", " n/a ", "#N/A", "null", "None", "-", "\\N", ""])
def test_a_files_words_for_a_missing_value_are_missing_in_memory(word):
    np.testing.assert_array_equal(tables.as_numbers("x", ["1", word]).values, [[1], [NAN]])
    table = tables.as_features("X", [[word, word], [word, word], ["2", "a"]], None)
    assert table.text == (1,) and np.isnan(table.values[:2]).all()
    for no, yes in ("0", "1"), ("no", "yes"):
        np.testing.assert_array_equal(labels.encode([word, no, yes], None, None)[0], [NAN, 0, 1])
    np.testing.assert_array_equal(labels.encode([word, 0], None, None)[0], [NAN, 0])
    np.testing.assert_array_equal(labels.positions([word, "b"], ["a", "b"]), [NAN, 1])


def test_such_a_word_may_be_a_class():
    assert labels.encode(["+", "-", "+"], None, None)[0].tolist() == [1, 0, 1]
    assert labels.encode(["none", "fraud"], "fraud", None)[0].tolist() == [0, 1]
    assert labels.positions(["?", "none"], ["none", "?", "mild"]).tolist() == [1, 0]
    assert labels.encode(["?", "sure"], "sure", "?")[0].tolist() == [0, 1]  # As a state has them.


@pytest.mark.parametrize("stored", [COMPOSED, DECOMPOSED])
def test_either_unicode_form_is_the_same_label_and_key(stored):
    given = [COMPOSED, DECOMPOSED, f" {DECOMPOSED}\u00a0"]
    assert labels.encode([*given, "tea"], stored, None)[0].tolist() == [1, 1, 1, 0]
    assert labels.positions([*given, "ｔｅａ"], ["tea", stored]).tolist() == [1, 1, 1, 0]
    found = [keys.Spellings([stored]).find(each, {stored}) for each in [*given, "CAFÉ"]]
    assert found == [stored] * 3 + ["CAFÉ"]


BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
SUMMER = datetime.datetime(2040, 7, 1, 12, tzinfo=BERLIN)
SUMMER_INSTANT = (datetime.date(2040, 7, 1) - datetime.date(1970, 1, 1)).days * 86400 + 10 * 3600


@pytest.mark.parametrize(
    "name", ["list", "pandas", "pandas categories", "pandas arrow", "polars", "arrow", "dictionary"]
)
def test_summer_time_after_2037(name):
    times = as_times(HOLDERS[name]([SUMMER, None]), 2)
    np.testing.assert_array_equal(times.instants, [SUMMER_INSTANT, NAN])
    assert (times.offsets[0], times.zone) == (7200, "Europe/Berlin")
    assert as_time(SUMMER) == (SUMMER_INSTANT, 7200, True, "Europe/Berlin")


def test_zones_of_other_kinds():
    day = datetime.datetime(2024, 7, 1, tzinfo=dateutil.tz.gettz("Europe/Berlin"))
    for time in ([day], pd.DatetimeIndex([day])):
        assert as_times(time, 1)[1:] == ([7200], True, "Europe/Berlin")
    assert as_times(pa.array([0], pa.timestamp("s", "+00:00")), 1)[1:] == ([0], True, "+00:00")
    stamps = ["2024-03-31T03:00+02:00", "2024-03-31T01:00+01:00"]
    times = as_times(list(map(datetime.datetime.fromisoformat, stamps)), 2)
    assert (times.offsets.tolist(), times.zone) == ([7200, 3600], "+02:00")


def test_a_date_beside_a_datetime_costs_it_no_hour():
    time = [datetime.date(1970, 1, 2), datetime.datetime(1970, 1, 2, 1)]
    assert as_times(time, 2).instants.tolist() == [86400, 90000]


DAYS = pd.date_range("1970-01-02", periods=3)


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.to_period(),
        DAYS.astype("timestamp[us][pyarrow]"),
        DAYS.tz_localize("UTC").astype("timestamp[ms, tz=UTC][pyarrow]"),
        pd.Index(DAYS.date),
        pd.Index(DAYS.date, dtype="date32[pyarrow]"),
        DAYS.astype(object),
        pd.CategoricalIndex(DAYS),
    ],
    ids=lambda index: str(index.dtype),
)
def test_any_index_of_dates_gives_times_and_other_levels_give_keys(index):
    hosts, ports = ["a", "b,c", "a"], [1, 2, None]
    for levels, expected in [
        ([index], None),
        ([hosts, index], hosts),
        ([index, ports], [1, 2, ""]),
        ([hosts, index, ports], ["a,1", '"b,c",2', "a,"]),
    ]:
        whole = pd.MultiIndex.from_arrays(levels) if expected else index
        assert as_times(indexes.dates_in(whole), 3).instants.tolist() == [86400, 172800, 259200]
        found = indexes.keys_in(whole)
        assert (found if found is None else found.tolist()) == expected


def test_other_indexes_give_neither():
    for index in pd.RangeIndex(2), pd.Index(["a", 1]), pd.MultiIndex.from_tuples([("a", 1)]):
        assert indexes.dates_in(index) is None and indexes.keys_in(index) is None


def test_plain_data_imports_no_table_library():
    program = """
import datetime, sys, numpy as np
from clipsgd_jax.jobs import calls, keys, online
from clipsgd_jax.data import labels, tables, times
tables.as_features("X", [[1, "a"]], None), labels.encode(["a"], None, None)
times.as_times(np.zeros(1, "M8[s]"), 1), times.as_times([datetime.datetime.now(datetime.UTC)], 1)
keys.numbered(np.array([7]), 1, None)
print(sys.modules.keys() & {"pandas", "pyarrow", "polars"})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
