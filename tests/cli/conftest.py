import csv
import io
import types

import numpy as np
import pytest
from matplotlib.figure import Figure

from clipsgd_jax.cli.main import execute


@pytest.fixture
def clipsgd(capsysbinary, tmp_path, monkeypatch):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = execute(line.split())
        except SystemExit as stop:
            status = stop.code
        out, err = (text.decode() for text in capsysbinary.readouterr())
        rows = list(csv.DictReader(io.StringIO(out)))

        def column(name):
            return np.array([float(row[name] or "nan") for row in rows])

        return types.SimpleNamespace(status=status, out=out, err=err, rows=rows, column=column)

    return run


@pytest.fixture
def write(tmp_path):
    """Write columns, given by name, as a CSV file."""

    def write(name, **columns):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
            csv.writer(file, lineterminator="\n").writerows([list(columns), *rows])
        return tmp_path / name

    return write


@pytest.fixture
def drawn(monkeypatch):
    figures = []
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *given: (figures.append(given[0]), save(*given)))
    return figures
