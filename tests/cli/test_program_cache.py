import platform
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clipsgd_jax.adaptive.engine import programs
from clipsgd_jax.cli import program_cache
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


def test_an_edit_in_any_folder_changes_the_key(tmp_path):
    source = tmp_path / "adaptive" / "models" / "deep" / "expert.py"
    source.parent.mkdir(parents=True)
    source.write_text("RATE = 1")
    before = program_cache._setting(tmp_path)
    source.write_text("RATE = 2")
    assert program_cache._setting(tmp_path) != before


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="the processor is not listed")
def test_the_key_follows_the_processor_and_not_the_hosts_name(tmp_path, monkeypatch):
    before = program_cache._setting(tmp_path)
    monkeypatch.setattr(platform, "node", lambda: "another-container")
    assert program_cache._setting(tmp_path) == before
    monkeypatch.setattr(program_cache, "_processor", lambda: ["flags: sse2"])
    assert program_cache._setting(tmp_path) != before


def test_no_cache_is_used_where_jaxs_is_switched_off(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "runner", None)
    before = jax.config.values["jax_enable_compilation_cache"]
    jax.config.update("jax_enable_compilation_cache", False)
    program_cache.install(tmp_path)
    jax.config.update("jax_enable_compilation_cache", before)
    assert programs.runner is None
