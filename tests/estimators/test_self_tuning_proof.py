"""Each step of docs/self-tuning-proof.md that holds for every sequence, and the whole bound."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.core.clipping import clip
from clipsgd_jax.estimators.tuning import guard

ROWS, RUNS, LEVEL = 400, 96, 1.5
SETS = {
    "ball": (cs.projections.Ball(2.0, 0.5), 4.0),
    "box": (cs.projections.Box(0.0, jnp.array([3.0, 4.0])), 5.0),
}


def kept(gradients):
    norms = np.linalg.norm(gradients, axis=-1, keepdims=True)
    return np.where(norms <= 4 * LEVEL, gradients * LEVEL / np.maximum(norms, LEVEL), 0)


def guarded_step(projection, state, raw, proposal):
    options = {"clip_norm": LEVEL, "projection": projection}
    options["diameter"] = projection.diameter(proposal)
    return guard.update(state, clip(raw, LEVEL), projection(proposal), **options)


@pytest.fixture(scope="module", params=SETS)
def played(request):
    """Gradients that push the estimate from a jumping target, and proposals that lie opposite."""
    projection, diameter = SETS[request.param]
    rng = np.random.default_rng(0)
    jumps = rng.random((RUNS, ROWS, 1)) < rng.choice([0, 0.01, 0.3], (RUNS, 1, 1))
    places = np.take_along_axis(5 * rng.normal(size=(RUNS, ROWS + 1, 2)), jumps.cumsum(1), 1)
    noise = rng.choice([0, 0.1, 2], (RUNS, 1, 1)) * rng.standard_t(2, (RUNS, ROWS, 2))
    sizes = 10.0 ** (rng.choice([0, 0, 1, 4], (RUNS, 1, 1)) * rng.uniform(-1, 0.2, (RUNS, ROWS, 1)))
    sizes[::5, :10] = 0

    def step(state, row):
        target, estimate = projection(row[0]), guard.estimate(state)
        raw = row[2] * (jnp.sign(estimate - target) + row[1])
        after = guarded_step(projection, state, raw, -9 * row[0])
        return after, (raw, target, estimate, jnp.stack(state.points))

    with jax.enable_x64():
        first = guard.init(jnp.ones(2), float)
        found = jax.vmap(lambda *rows: jax.lax.scan(step, first, rows)[1])(places, noise, sizes)
    raw, targets, estimates, points = map(np.asarray, found)
    gradients = kept(raw)
    root = np.sqrt(np.cumsum(np.sum(gradients**2, axis=-1), axis=1))
    return gradients, diameter * root[..., None], targets, estimates, points, diameter


def running_regret(gradients, ours, theirs):
    return np.cumsum(np.sum(gradients[:, :, None] * (ours - theirs), axis=-1), axis=1)


def test_the_blend_is_never_far_behind_a_copy(played):
    gradients, unit, _, estimates, points, _ = played
    regrets = running_regret(gradients, estimates[:, :, None], points)
    leads = np.maximum(regrets + unit * [1, -1, -1, -1, -1], 0)
    assert np.all(np.linalg.norm(leads, axis=-1, keepdims=True) <= (1 + 5**0.5) * unit + 1e-9)
    assert np.all(regrets <= (2 + 5**0.5) * unit + 1e-9)
    assert np.any(regrets > unit)  # The guard had to act.
    # The weights are those of the proof.
    mixed = np.sum(leads[:, :-1, :, None] * points[:, 1:], axis=2)
    np.testing.assert_allclose(
        leads[:, :-1].sum(-1)[..., None] * estimates[:, 1:], mixed, atol=1e-7
    )


def test_a_copy_follows_any_path(played):
    gradients, unit, targets, _, points, diameter = played
    moves = np.linalg.norm(np.diff(targets, axis=1, prepend=targets[:, :1]), axis=-1)
    rates, path = np.array([2, 16, 128, 1024]), np.cumsum(moves, axis=1)[..., None]
    regrets = running_regret(gradients, points[:, :, 1:], targets[:, :, None])
    assert np.all(regrets <= unit * (rates + (0.5 + path / diameter) / rates) + 1e-9)


def test_clipping_and_dropping_one_gradient():
    rng = np.random.default_rng(0)
    raw = rng.normal(size=(100_000, 2)) * 10 ** rng.uniform(-1, 1.5, (100_000, 1))
    mean = kept(rng.normal(size=raw.shape)) * rng.uniform(0, 0.999, (len(raw), 1))
    distance, gap = np.linalg.norm(raw - mean, axis=1), LEVEL - np.linalg.norm(mean, axis=1)
    assert np.all(np.linalg.norm(kept(raw) - mean, axis=1) <= distance + 1e-12)
    assert np.all(np.linalg.norm(kept(raw) - raw, axis=1) <= distance**2 / (4 * gap) + 1e-12)


def test_the_scalar_inequalities():
    s = np.linspace(-30, 1, 10_001)
    assert np.all(np.exp(s) <= 1 + s + 0.75 * s**2 + 1e-15)
    assert np.all((np.exp(s) <= 1 + 2 * s)[s >= 0])
    q, rates = np.geomspace(0.5, 8e6 + 0.5, 10_001), np.array(guard.RATES)[:, None]
    assert np.all(np.min(rates + q / rates, axis=0) <= 3.19 * np.sqrt(q))
    a, b, c = np.random.default_rng(0).lognormal(0, 3, (3, 10_000))
    assert np.all(np.sqrt((a + b) ** 2 + c) <= (np.sqrt(a**2 + c) + b) * (1 + 1e-12))
    root = (a + np.sqrt(a**2 + 4 * c)) / 2  # The largest U with U² ≤ c + a·U.
    assert np.all(root <= (np.sqrt(c) + a) * (1 + 1e-12))


def test_the_bound_is_the_theorems_formula():
    known = {"horizon": 1e4, "clip_norm": 5.0, "diameter": 2.0, "gradient_bound": 3.0}
    known |= {"total_variance": 7.0, "strong_convexity": 0.5, "failure_probability": 2 / math.e}
    # L = 1, q = 256 so that ρ = 16, and W = 320,000 + 25·100.
    total = (34 + math.sqrt(5)) * 2 * math.sqrt(322_500) + 20 * 100 + 42
    bound = cs.theory.self_tuning_bound(**known, path_length=511, corruptions=99)
    assert bound == pytest.approx(math.sqrt(8e4 * total / 3) + 7e4 / 3 + 513)
    with pytest.raises(ValueError, match="clip_norm - gradient_bound must be positive"):
        cs.theory.self_tuning_bound(**known | {"clip_norm": 3.0})


def test_the_bound_holds_where_the_proposal_alone_breaks_it():
    """A proposal that cannot move stays a whole diameter from the truth."""
    rows, frozen = 100_000, {"first_step": 1e-20, "search.gain": 0.0, "conditioning": 1e9}
    stream = cs.streams.Mean(1, noise=cs.streams.Pareto(2.5, 0.5), start=1.0)
    ball, options = cs.projections.Ball(1.0), {"steps": rows, "seeds": 4, "params": -jnp.ones(1)}

    def loss(params, sample):
        return jnp.sum((params - sample) ** 2) / 2

    pair = {
        "alone": cs.SelfTuning(loss, ball, constants=frozen),
        "guarded": cs.SelfTuning(loss, ball, 4.0, constants=frozen),
    }
    alone, guarded = cs.sweep(
        pair, stream, adversary=cs.adversaries.AlongError(30, 8), **options
    ).regret
    known = {"clip_norm": 4.0, "diameter": 2.0, "gradient_bound": 2.0, "total_variance": 0.25}
    assert guarded.max() < cs.theory.self_tuning_bound(horizon=rows, corruptions=30, **known)
    assert alone.min() > cs.theory.self_tuning_bound(horizon=rows, corruptions=30, **known)
