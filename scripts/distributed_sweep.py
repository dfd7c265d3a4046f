"""Run the paper's mean sweep on several hosts. Start one copy on each; only the first writes.

Under Slurm or Open MPI, JAX finds the other processes. Elsewhere, give all three of
--coordinator, --processes and --rank.
"""

import argparse
import os
import sys
from pathlib import Path

from clipsgd_jax.cli import runtime

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, required=True, help="the CSV file to write")
parser.add_argument("--checkpoint", type=Path, help="a folder for finished batches")
parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
parser.add_argument("--processes", type=int)
parser.add_argument("--rank", type=int, help="this process's number, from 0")
parser.add_argument("--patience", type=int, default=60, help="seconds until a silent host is lost")
parser.add_argument("--steps", type=int, default=10_000)
parser.add_argument("--dimension", type=int, default=256)
parser.add_argument("--seeds", type=int, default=30)
parser.add_argument("--batch-size", type=int)
options = parser.parse_args()


def main() -> None:
    runtime.configure(all_cores=True, cache=False)
    import jax

    jax.distributed.initialize(
        options.coordinator,
        options.processes,
        options.rank,
        cluster_detection_method="deactivate" if options.coordinator else None,
        coordinator_bind_address=options.coordinator,  # By default it listens everywhere.
        heartbeat_timeout_seconds=options.patience,
    )
    import clipsgd_jax as cs
    from clipsgd_jax.experiments import tables

    first = jax.process_index() == 0

    def report(done: int, total: int) -> None:
        if first:
            print(f"{done} of {total} runs", file=sys.stderr, flush=True)

    rate, level = cs.schedules.DoublingRate(0.5), cs.schedules.DoublingClip()
    noise = cs.streams.Radial(cs.streams.Pareto(3.0, scale=5**0.5))
    try:
        result = cs.sweep(
            cs.ClippedSGD(cs.losses.mean, rate, level),
            cs.streams.Mean(options.dimension, cs.streams.PowerWalk(0.5, options.steps), noise),
            {"kappa": [0.5, 0.25, 0.15, 0], "alpha": [tenth / 10 for tenth in range(11)]},
            steps=options.steps,
            seeds=options.seeds,
            batch_size=options.batch_size,
            checkpoint=options.checkpoint,
            progress=report,
        )
    except ConnectionError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # An orderly exit would wait for the lost process.
    if first:
        tables.write(options.out, result.rows())


main()
