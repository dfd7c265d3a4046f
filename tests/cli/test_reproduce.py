import os
import subprocess
import sys
import types
from importlib import import_module
from unittest import mock

import pytest

from clipsgd_jax.cli import reproduce
from clipsgd_jax.cli.main import execute

pytestmark = pytest.mark.slow


def test_an_experiment_without_its_data_does_not_stop_the_others(tmp_path, monkeypatch, capsys):
    def lacking(out, data_dir, progress):
        raise FileNotFoundError(f"nothing in {data_dir}")

    def working(out, data_dir, progress):
        progress(1, 1)
        return [out / "figure.png"]

    for function in (lacking, working):
        module = types.SimpleNamespace(reproduce=function)
        monkeypatch.setitem(sys.modules, f"clipsgd_jax.experiments.{function.__name__}", module)
    monkeypatch.setattr(reproduce, "EXPERIMENTS", ["lacking", "working"])
    assert execute(["reproduce", "--out", str(tmp_path / "new"), "--data-dir", "here"]) == 1
    printed = capsys.readouterr()
    assert printed.out == f"{tmp_path / 'new' / 'figure.png'}\n"
    assert "lacking: nothing in here" in printed.err


@pytest.mark.parametrize("figure", reproduce.FIGURES)
def test_each_figure_is_asked_of_an_experiment_that_takes_its_name(figure, tmp_path, monkeypatch):
    module = import_module(f"clipsgd_jax.experiments.{reproduce.FIGURES[figure]}")
    monkeypatch.setattr(
        module, "reproduce", mock.create_autospec(module.reproduce, return_value=[])
    )
    assert execute(["reproduce", figure, "--out", str(tmp_path)]) == 0
    has_several = figure not in ("figure5a", "figure5b")
    assert module.reproduce.call_args.kwargs.get("only") == (figure if has_several else None)


def configured(cache_home, **given):
    """The environment of a new process after ``configure``."""
    program = """
import os
from clipsgd_jax.cli import runtime
runtime.configure(all_cores=True)
for name, value in os.environ.items():
    if name[:4] in ("JAX_", "XLA_"):
        print(f"{name}={value}")
"""
    environment = {k: v for k, v in os.environ.items() if k[:4] not in ("JAX_", "XLA_")}
    environment |= {"XDG_CACHE_HOME": str(cache_home), **given}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    return dict(line.split("=", 1) for line in printed.splitlines())


def test_the_users_own_jax_settings_are_kept(tmp_path):
    found = configured(tmp_path, JAX_NUM_CPU_DEVICES="7", XLA_FLAGS="--xla_dump_to=x")
    assert found["JAX_NUM_CPU_DEVICES"] == "7"
    assert found["XLA_FLAGS"].startswith("--xla_dump_to=x --xla_backend_extra_options")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_compiled_programs_are_cached_only_where_nobody_else_can_write(tmp_path):
    folder = tmp_path / "clipsgd" / "compiled"
    assert configured(tmp_path)["JAX_COMPILATION_CACHE_DIR"] == str(folder)
    assert folder.stat().st_mode & 0o077 == 0
    folder.chmod(0o777)
    assert "JAX_COMPILATION_CACHE_DIR" not in configured(tmp_path)
