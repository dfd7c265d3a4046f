"""The commands on rows that are out of order, late or sent twice."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from clipsgd_jax.io.cells import inputs

pytestmark = pytest.mark.slow

VALUES = np.random.default_rng(0).normal(100, 3, 300).round(2)
LINES = [f"{n},k{n % 3},{900 if n == 250 else value}\n" for n, value in enumerate(VALUES)]
SHUFFLED = np.random.default_rng(0).permutation(300).tolist()


def save(name, numbers):
    Path(name).write_text("ts,k,v\n" + "".join(LINES[n] for n in numbers))


@pytest.mark.parametrize("command", ["track {} --by k", "fit {} --target v --columns k"])
def test_the_answers_are_those_of_the_sorted_input(clipsgd, monkeypatch, command):
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 40)
    save("sorted", range(300)), save("a", SHUFFLED[:100]), save("b", SHUFFLED[100:])
    expected = clipsgd(command.format("sorted --incidents expected.csv")).rows
    found = clipsgd(command.format("a b --incidents found.csv")).rows
    assert found == [expected[n] for n in SHUFFLED]
    assert Path("found.csv").read_text() == Path("expected.csv").read_text()


@pytest.mark.parametrize(
    "command", ["forecast {} --by k --steps 3", "sweep {} --target v --alphas 0.5 --clip-norms 1"]
)
def test_so_are_a_forecast_and_a_sweep(clipsgd, command):
    for name, numbers in {"sorted": range(300), "newest": range(299, -1, -1)}.items():
        rows = (f"{n},k{n % 3},{VALUES[n]}" + f",{n % 7}" * ("sweep" in command) for n in numbers)
        Path(name).write_text("\n".join(["ts,k,v" + ",x" * ("sweep" in command), *rows]))
    expected = clipsgd(command.format("sorted"))
    assert expected.rows and clipsgd(command.format("newest")).rows == expected.rows


@pytest.mark.parametrize("command", ["track {} --by k", "fit {} --target v --columns k"])
@pytest.mark.parametrize("stop", [200, 300])
def test_a_late_row_is_written_with_its_value_and_no_answer(clipsgd, command, stop):
    save("a", [n for n in range(200) if n != 180]), save("b", range(150, stop))
    save("on_time", [n for n in range(stop) if n != 180])
    clipsgd(command.format("a --state s --out o.parquet"))
    notes = clipsgd(command.format("b --state s --out o.parquet")).err
    assert "1 late row written but not learned, since later times had been: line 32" in notes
    clipsgd(command.format("on_time --out expected.parquet"))
    rows = pq.read_table("o.parquet").to_pylist()
    late = rows.pop(199)
    assert rows == pq.read_table("expected.parquet").to_pylist()
    assert (late["ts"], late["v"], late["v_score"]) == ("180", VALUES[180], None)
