"""Settings and fixtures for all tests, the docstring examples included."""

import functools
import os
import types
from pathlib import Path

import jax
import pytest
from hypothesis import settings

UNOPTIMISED = {"xla_backend_optimization_level": 0}

jax.config.update("jax_numpy_rank_promotion", "raise")
# Most of the suite's time is compiling, so its processes share their programs.
CACHE = Path(__file__).parent / ".pytest_cache"
jax.config.update("jax_compilation_cache_dir", str(CACHE / "jax"))
os.environ["XDG_CACHE_HOME"] = str(CACHE)  # For the processes that tests start.
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets, which are not part of the project."""
    folder = Path(os.environ.get("CLIPSGD_DATA_DIR", Path(__file__).parents[1] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are absent; set CLIPSGD_DATA_DIR to their folder")
    return folder


@pytest.fixture(scope="session")
def corpus():
    """The folder of the scoreboard's corpus, which is not part of the project."""
    default = Path(__file__).parents[1] / "shared" / "corpus"
    folder = Path(os.environ.get("CLIPSGD_CORPUS_DIR", default))
    if not folder.is_dir():
        pytest.skip("the corpus is absent; set CLIPSGD_CORPUS_DIR to its folder")
    return folder


@pytest.fixture
def compilations():
    """A list that gains the name of each program that JAX compiles during the test."""
    names = []

    def record(event, _seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture(scope="session", autouse=True)
def quick_small_programs():
    """Halve the time to compile all but the programs that do much work here: the wide ones."""
    from clipsgd_jax.engine import programs, tiles

    usual = tiles._advance
    quick = programs.jit(usual.__wrapped__, one_kernel=True, compiler_options=UNOPTIMISED)

    def advance(settings, packed, rows, counts, *, template, ragged):
        (_, width, lanes), stage = rows.shape, template.filled(settings)
        is_model = hasattr(getattr(stage, "predictor", None), "model")
        program = usual if (lanes > 8 or (width > 4 and is_model)) and not ragged else quick
        return program(settings, packed, rows, counts, template=template, ragged=ragged)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "_advance", advance)
        yield usual


@pytest.fixture
def optimised_programs(quick_small_programs, monkeypatch):
    """Run the programs that users do."""
    from clipsgd_jax.engine import single, tiles

    monkeypatch.setattr(tiles, "_advance", quick_small_programs)
    single.program.cache_clear()


@pytest.fixture
def quick_pure_programs():
    """The same for what a test compiles itself, where that is large and has few rows."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def quick_event_programs(monkeypatch):
    """Halve the time to compile the one-event programs, by leaving their machine code slow."""
    from clipsgd_jax.engine import programs, single

    quick = functools.partial(programs.compiled, compiler_options=UNOPTIMISED)
    monkeypatch.setattr(single, "programs", types.SimpleNamespace(compiled=quick))
