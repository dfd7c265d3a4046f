import os
import platform
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clipsgd_jax.engine import program_cache, programs


def test_a_later_run_traces_only_new_or_damaged_programs(tmp_path, monkeypatch):
    monkeypatch.setattr(program_cache, "folder_in_use", lambda: tmp_path)
    traced = []

    def run(size, power):
        def raised(values, power):
            traced.append((size, power))
            return {"total": jnp.sum(values**power)}

        program = programs.jit(raised)
        return program(np.full(size, 2, np.float32), power=power)["total"]

    assert [run(3, 2), run(3, 2), run(3, 3), run(4, 2), run(3, 3)] == [12, 12, 24, 16, 24]
    assert traced == [(3, 2), (3, 3), (4, 2)]
    for path in tmp_path.rglob("*.program"):
        path.write_bytes(path.read_bytes()[:-1])
    assert (run(3, 2), run(3, 2), len(traced)) == (12, 12, 4)


def test_a_second_process_tracks_without_tracing(tmp_path):
    program = (
        "import sys, clipsgd_jax as cs\n"
        "from clipsgd_jax.estimators.monitors import Alarming, Predicting\n"
        "if sys.argv[1] == 'loads': Alarming.step = Predicting.step = None\n"
        "assert cs.track([4.0, 4.0, 4.0]).estimate.tolist() == [4, 4, 4]"
    )
    variables = {name: each for name, each in os.environ.items() if not name.startswith("JAX_")}
    variables |= {
        "XDG_CACHE_HOME": str(tmp_path),
        "XLA_FLAGS": "--xla_backend_optimization_level=0",
    }
    for part in ["compiles", "loads"]:
        subprocess.run([sys.executable, "-c", program, part], env=variables, check=True)


def test_an_edit_in_any_folder_changes_the_key(tmp_path):
    assert program_cache._source(tmp_path) is None
    source = tmp_path / "estimators" / "models" / "deep" / "expert.py"
    source.parent.mkdir(parents=True)
    source.write_text("RATE = 1")
    before = program_cache._source(tmp_path)
    source.write_text("RATE = 2")
    assert program_cache._source(tmp_path) != before


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="the processor is not listed")
def test_the_key_follows_the_processor_and_not_the_hosts_name(monkeypatch):
    installation = program_cache._installation.__wrapped__
    before = installation()
    monkeypatch.setattr(platform, "node", lambda: "another-container")
    assert installation() == before
    monkeypatch.setattr(program_cache, "_processor", lambda: ["flags: sse2"])
    assert installation() != before


def test_the_key_follows_jaxs_options():
    with jax.default_matmul_precision("bfloat16"):
        other = program_cache._file_name("step")
    assert program_cache._file_name("step") == program_cache._file_name("step") != other


@pytest.mark.skipif(sys.platform != "linux", reason="the folder is found as on Linux")
@pytest.mark.parametrize(
    ("option", "value", "is_kept"),
    [
        ("jax_enable_compilation_cache", False, False),
        ("jax_compilation_cache_dir", None, True),
        ("jax_compilation_cache_dir", "memory://programs", True),
    ],
)
def test_the_private_folder_serves_unless_jaxs_switch_is_off(
    option, value, is_kept, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = jax.config.values[option]
    assert program_cache.folder_in_use() == Path(jax.config.jax_compilation_cache_dir)
    jax.config.update(option, value)
    folder = program_cache.folder_in_use()
    jax.config.update(option, before)
    assert folder == (tmp_path / "clipsgd" / "compiled" if is_kept else None)
