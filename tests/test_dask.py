"""The manual's Dask recipe, on two spawned workers, against a single process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[1] / "docs" / "services.md"
QUICK_COMPILING = "--xla_backend_optimization_level=0"

# Every process of the cluster imports this first. It stops a socket before it is used.
ONLY_LOOPBACK = """
import pathlib, sys

def check(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        address = arguments[1]
        if isinstance(address, tuple) and address[0] != "127.0.0.1":
            pathlib.Path("outside").write_text(f"{event} {address}")
            raise PermissionError(f"{address} is not on loopback")

sys.addaudithook(check)
"""
JOB = """
import dask.dataframe, dask.distributed
import pandas as pd
import clipsgd_jax as cs

{recipe}

def in_one_process(rows):
    return cs.track(rows["value"], time=rows["time"], keys=rows["key"]).to_frame()

if __name__ == "__main__":
    rows = pd.read_parquet("rows")
    dask.config.set({{"distributed.worker.multiprocessing-method": "spawn"}})
    # An HTTP server starts even without a dashboard.
    http = {{"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    cluster = dask.distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=http,
    )
    with cluster, dask.distributed.Client(cluster) as client:
        states = [None] * 2
        for day, batch in enumerate([rows[:50], rows[50:400], rows[400:]]):
            parts = dask.dataframe.from_pandas(batch, npartitions=day + 1)
            answers, states = track_batch(parts, states)
            assert all(len(each) for each in dask.compute(*answers))
            dask.dataframe.from_delayed(answers).to_parquet(f"answers-{{day}}")
            if day == 1:  # One state goes through a file, and the others stay on the workers.
                cs.save("state", states[0].compute())
                states = [cs.load("state"), *states[1:]]
        # A worker has the program already.
        client.submit(in_one_process, rows).result().to_parquet("whole")
"""


def test_the_recipe_agrees_with_a_single_process(tmp_path):
    random = np.random.default_rng(0)
    hosts = random.integers(0, 8, 800)
    rows = {"key": [f"host-{each}" for each in hosts], "time": np.arange(800.0)}
    rows["value"] = 100 * hosts + random.standard_t(3, 800)
    pd.DataFrame(rows).to_parquet(tmp_path / "rows")
    [recipe] = re.findall(
        r"^```python\n(import dask\n.*?)^```", PAGE.read_text("utf-8"), re.S | re.M
    )
    (tmp_path / "job.py").write_text(JOB.format(recipe=recipe))
    (tmp_path / "sitecustomize.py").write_text(ONLY_LOOPBACK)
    paths = os.pathsep.join([str(tmp_path), str(PAGE.parents[1])])
    environment = os.environ | {"PYTHONPATH": paths, "XLA_FLAGS": QUICK_COMPILING}
    subprocess.run(
        [sys.executable, "job.py"], cwd=tmp_path, env=environment, check=True, timeout=600
    )

    assert not (tmp_path / "outside").exists()
    whole = pd.read_parquet(tmp_path / "whole")
    answers = pd.concat(pd.read_parquet(tmp_path / f"answers-{day}") for day in range(3))
    pd.testing.assert_frame_equal(
        answers.sort_index()[whole.columns], whole, rtol=1e-9, check_names=False
    )
    assert np.abs(whole["estimate"] - 100 * hosts)[400:].max() < 5
