"""Each kind of job runs as one native kernel, optimised, and gives the right answer from it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.core import kernels, loops
from clipsgd_jax.engine import context

ROWS = 600
X = np.random.default_rng(0).normal(size=(ROWS, 4))
LARGE = np.tile(X, (4, 3))  # Wide enough for long sums, and long enough to learn from late labels.
HOURS = np.datetime64("2026-01-01T00") + np.arange(ROWS).astype("m8[h]")
DAILY = 100 + 20 * np.sin(2 * np.pi * np.arange(ROWS) / 24)


def thunks(program):
    """How many pieces of each kind XLA's runtime runs. Its stored form names each one's kind.

    The optimised HLO would not do: a call that is marked as a kernel may still be run in pieces.
    """
    stored = program.runtime_executable().serialize()
    kinds = b"kernel", b"while", b"conditional", b"call"
    # A piece has its kind in field 1 and its details, which are longer than an opcode, in field 2.
    return {kind.decode(): stored.count(b"\n%c%s\x12" % (len(kind), kind)) for kind in kinds}


def is_one_kernel(program):
    return thunks(program) == {"kernel": 1, "while": 0, "conditional": 0, "call": 0}


@pytest.fixture
def programs_run(monkeypatch, optimised_programs):
    """The programs of the engine that are given rows during the test."""
    found, call = [], context.call

    def record(program, *arguments):
        if isinstance(arguments[-1], np.ndarray):
            found.append(program)
        return call(program, *arguments)

    monkeypatch.setattr(context, "call", record)
    return found


def last_event(service, *events):
    return [service.update(*event) for event in zip(*events, strict=True)][-1]


JOBS = {
    "track": lambda: (cs.track(np.full(ROWS, 4.0)).estimate[-1], 4),
    "dated": lambda: (cs.track(DAILY, time=HOURS).expected[-1], DAILY[-1]),
    "wide": lambda: (cs.track(np.full((ROWS, 64), 4.0)).estimate[-1, 9], 4),
    "keyed": lambda: (cs.track(np.arange(ROWS) % 3, keys=np.arange(ROWS) % 3).estimate[-1], 2),
    "joint": lambda: (cs.track(np.tile([1.0, 2, 3], (ROWS, 1)), joint=True).estimate[-1, 1], 2),
    "wide joint": lambda: (cs.track(np.full((ROWS, 20), 4.0), joint=True).estimate[-1, 9], 4),
    "regress": lambda: (cs.regress(X, 3 * X[:, 1]).weights[-1, 1], 3),
    "classify": lambda: (cs.classify(X, np.arange(ROWS) % 2).prediction[-1], 1),
    "late": lambda: (cs.classify(LARGE, np.arange(len(LARGE)) % 2, delay=12).prediction[-1], 1),
    "event": lambda: (last_event(cs.Tracker(), np.full(50, 4.0)).estimate, 4),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_is_one_kernel(job, programs_run):
    found, expected = JOBS[job]()
    assert found == pytest.approx(expected, rel=0.02)
    assert programs_run and all(map(is_one_kernel, set(programs_run)))


def test_a_loop_that_is_run_in_pieces_is_noticed():
    def sorting(values):
        return jax.lax.scan(lambda held, x: (jnp.sort(held * x + 1), None), values, values)[0]

    assert thunks(jax.jit(sorting).lower(np.ones(8, np.float32)).compile())["while"] == 1


@pytest.fixture
def loops_compiled(monkeypatch):
    found = []

    def record(*arguments, **options):
        found.append(kernels.compile_as_one(*arguments, **options))
        return found[-1]

    monkeypatch.setattr(loops, "compile_as_one", record)
    return found


def test_run_simulate_and_sweep_are_one_kernel_each(loops_compiled):
    estimator = cs.ClippedSGD(cs.losses.mean, 0.5, 1e3)
    state, _ = cs.run(estimator, estimator.init(jnp.zeros(51)), np.full((3, 51), 8.0))
    assert state.params.tolist() == [7] * 51
    assert state.params.devices() == {jax.devices()[0]} and not state.params.committed
    stream = cs.streams.Mean(51, noise=cs.streams.Gaussian(0.0), start=8.0)
    assert cs.simulate(estimator, stream, steps=3).state.params.std() < 1e-6
    sweep = cs.sweep(estimator, stream, {"learning_rate": [0.5, 1]}, steps=3, seeds=1)
    assert sweep.best == {"learning_rate": 1}
    assert [*map(is_one_kernel, loops_compiled)] == [True] * 3


def test_an_argument_that_xla_finds_needless_does_no_harm(loops_compiled):
    estimator = cs.ClippedSGD(lambda at, row: (at - row[0] - 0 * row[1]) ** 2 / 2, 0.5, 1e3)
    state, _ = cs.run(estimator, estimator.init(0.0), (np.full(3, 8.0), np.arange(3)))
    assert state.params == 7 and is_one_kernel(*loops_compiled)


def test_a_step_that_no_kernel_can_hold_still_runs(loops_compiled):
    def solving(params, sample):
        return jnp.sum((params - jnp.linalg.solve(2 * jnp.eye(2), sample)) ** 2) / 2

    estimator = cs.ClippedSGD(solving, 1.0, 1e3)
    state, _ = cs.run(estimator, estimator.init(jnp.zeros(2)), jnp.array([[4.0, 6.0]]))
    assert state.params.tolist() == [2, 3] and not loops_compiled


def test_a_loss_that_holds_a_traced_value_is_differentiated():
    def end(target):
        estimator = cs.ClippedSGD(lambda at, x: (at - target * x) ** 2 / 2, 0.5, 1e3)
        return cs.run(estimator, estimator.init(0.0), np.full(2, 4.0))[0].params

    assert jax.grad(end)(1.0) == 3


def test_our_device_leaves_the_environment_as_it_was(monkeypatch):
    monkeypatch.setenv("PJRT_NPROC", "7")
    kernels._own_device.__wrapped__()
    assert kernels.os.environ["PJRT_NPROC"] == "7"
