"""Our conversions give what pyarrow's own do."""

import numpy as np
import pyarrow as pa
import pytest

from clipsgd_jax.io.cells import arrays

RANDOM = np.random.default_rng(0)
MISSING = RANDOM.random(40) < 0.3
NUMBERS = RANDOM.integers(0, 100, 40)
PARTS = [slice(None), slice(3, 3), slice(3, 20), slice(8, 16), slice(13, None), slice(40, None)]


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4", "i1", "u2"])
@pytest.mark.parametrize("mask", [None, MISSING])
def test_any_slice_of_numbers_becomes_numpy(dtype, mask):
    whole = pa.array(NUMBERS.astype(dtype), mask=mask)
    for part in PARTS:
        expected = whole[part].to_numpy(zero_copy_only=False)
        np.testing.assert_array_equal(arrays.to_numpy(whole[part]), expected, strict=True)


@pytest.mark.parametrize("part", PARTS)
def test_a_null_among_truth_values_is_false(part):
    truths = NUMBERS > 50
    found = arrays.to_numpy(pa.array(truths, mask=MISSING)[part])
    np.testing.assert_array_equal(found, (truths & ~MISSING)[part], strict=True)


@pytest.mark.parametrize("dtype", ["f8", "i8", "i1", "?", "M8[D]", "M8[s]", "M8[ns]"])
@pytest.mark.parametrize("part", [*PARTS, slice(None, None, -3)])
def test_numpy_becomes_arrow(dtype, part):
    values, missing = (NUMBERS % 3).astype(dtype)[part], MISSING[part]
    assert arrays.from_numpy(values).equals(pa.array(values))
    assert arrays.from_numpy(values, missing).equals(pa.array(values, mask=missing.copy()))


def test_not_a_time_is_a_null():
    days = np.array(["2026-03-01", "NaT"], "M8[D]")
    assert arrays.from_numpy(days).cast(pa.string()).to_pylist() == ["2026-03-01", None]


@pytest.mark.parametrize("texts", [[], [""], [None], ["a", "", "b\0c"], ["温度", None, "é", "x"]])
def test_texts_become_arrow(texts):
    found = arrays.text_array(iter(texts))
    found.validate(full=True)
    assert found.equals(pa.array(texts, pa.string()))


def test_half_a_surrogate_pair_is_written_as_its_escape():
    assert arrays.text_array(["a\ud83d", "b"]).to_pylist() == ["a\\ud83d", "b"]


def test_equal_scalars_keep_their_types():
    assert [arrays.scalar(each).type for each in (1, 1.0)] == [pa.int64(), pa.float64()]
