import os
import platform
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clipsgd_jax.adaptive.engine import program_cache, programs

installation = program_cache._installation.__wrapped__


def test_a_later_run_traces_only_new_or_damaged_programs(tmp_path, monkeypatch):
    monkeypatch.setattr(program_cache, "folder_in_use", lambda: tmp_path)
    traced = []

    def run(size, power):
        def raised(values, power):
            traced.append((size, power))
            return {"total": jnp.sum(values**power)}

        program = programs.jit(raised, static_argnames="power")
        return program(np.full(size, 2, np.float32), power=power)["total"]

    assert [run(3, 2), run(3, 2), run(3, 3), run(4, 2), run(3, 3)] == [12, 12, 24, 16, 24]
    assert traced == [(3, 2), (3, 3), (4, 2)]
    for path in tmp_path.rglob("*.program"):
        path.write_bytes(path.read_bytes()[:-1])
    assert (run(3, 2), run(3, 2), len(traced)) == (12, 12, 4)


def test_a_second_process_tracks_without_tracing(tmp_path):
    program = (
        "import sys, clipsgd_jax as cs\n"
        "from clipsgd_jax.adaptive.monitors import WithAlarms\n"
        "if sys.argv[1] == 'loads': WithAlarms.step = None\n"
        "assert cs.track([4.0, 4.0, 4.0]).estimate.tolist() == [4, 4, 4]"
    )
    variables = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "XLA_FLAGS": "--xla_backend_optimization_level=0",
    }
    for part in ["compiles", "loads"]:
        subprocess.run([sys.executable, "-c", program, part], env=variables, check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["clipsgd_jax"]


def test_an_edit_in_any_folder_changes_the_key(tmp_path):
    source = tmp_path / "adaptive" / "models" / "deep" / "expert.py"
    source.parent.mkdir(parents=True)
    source.write_text("RATE = 1")
    before = installation(tmp_path)
    source.write_text("RATE = 2")
    assert installation(tmp_path) != before


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="the processor is not listed")
def test_the_key_follows_the_processor_and_not_the_hosts_name(tmp_path, monkeypatch):
    before = installation(tmp_path)
    monkeypatch.setattr(platform, "node", lambda: "another-container")
    assert installation(tmp_path) == before
    monkeypatch.setattr(program_cache, "_processor", lambda: ["flags: sse2"])
    assert installation(tmp_path) != before


def test_the_key_follows_jaxs_options():
    with jax.default_matmul_precision("bfloat16"):
        other = program_cache._file_name("step")
    assert program_cache._file_name("step") == program_cache._file_name("step") != other


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("jax_enable_compilation_cache", False),
        ("jax_compilation_cache_dir", None),
        ("jax_compilation_cache_dir", "memory://programs"),
    ],
)
def test_no_folder_is_used_unless_jaxs_cache_is_on_and_local(option, value):
    before = jax.config.values[option]
    assert program_cache.folder_in_use() is not None
    jax.config.update(option, value)
    folder = program_cache.folder_in_use()
    jax.config.update(option, before)
    assert folder is None
