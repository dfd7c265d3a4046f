import jax.numpy as jnp
import numpy as np

from clipsgd_jax.adaptive import programs
from clipsgd_jax.cli.program_cache import ProgramCache


def test_a_later_run_traces_only_new_or_damaged_programs(tmp_path, monkeypatch):
    traced = []

    def run(size, power):
        def raised(values, power):
            traced.append((size, power))
            return {"total": jnp.sum(values**power)}

        monkeypatch.setattr(programs, "runner", ProgramCache(tmp_path))
        return programs.jit(raised, "power")(np.full(size, 2, np.float32), power=power)["total"]

    assert [run(3, 2), run(3, 2), run(3, 3), run(4, 2), run(3, 3)] == [12, 12, 24, 16, 24]
    assert traced == [(3, 2), (3, 3), (4, 2)]
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert (run(3, 2), len(traced)) == (12, 4)
