"""Figure 5a: the New South Wales electricity market."""

from pathlib import Path

from clipsgd_jax.experiments import classification, datasets, tables


def reproduce(
    out: Path, data_dir: Path | None = None, progress: tables.Report | None = None
) -> list[Path]:
    data = datasets.electricity(data_dir)
    return classification.reproduce(
        out, data, progress, name="electricity", figure="figure5a", title="Electricity"
    )
