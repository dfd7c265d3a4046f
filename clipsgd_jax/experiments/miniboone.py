"""Figure 5b: MiniBooNE, or magic04 as a stand-in. Each lists one class and then the other."""

import sys
from pathlib import Path

from clipsgd_jax.experiments import classification, datasets, tables


def reproduce(
    out: Path, data_dir: Path | None = None, progress: tables.Report | None = None
) -> list[Path]:
    if (
        data_dir is not None
        and not (data_dir / datasets.MINIBOONE.name).is_file()
        and (data_dir / datasets.MAGIC04).is_file()
    ):
        absent = data_dir / datasets.MINIBOONE.name
        print(f"{absent} is absent: using magic04 as a stand-in for MiniBooNE", file=sys.stderr)
        data = datasets.magic04(data_dir)
        name, title = "magic04_stand_in", "magic04, a stand-in for MiniBooNE"
    else:
        data, name, title = datasets.miniboone(data_dir), "miniboone", "MiniBooNE"
    return classification.reproduce(out, data, progress, name=name, figure="figure5b", title=title)
