"""``cs.self_tuning`` in the training loops that people write."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import clipsgd_jax as cs

VALUES = np.random.default_rng(0).normal(10, 1, (1200, 2)).astype(np.float32)
FORMER = Path(__file__).parents[1] / "release" / "a4147d0"


def squared(params, sample):
    return sum(jnp.sum((leaf - sample) ** 2) for leaf in jax.tree.leaves(params)) / 2


def train(tx, params, samples=VALUES, gradient=jax.grad(squared), state=None):  # noqa: B008
    def step(carry, sample):
        updates, state = tx.update(gradient(carry[0], sample), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    return jax.lax.scan(step, (params, state or tx.init(params)), samples)[0]


@pytest.mark.parametrize("options", [(), (cs.projections.Ball(12.0), 30.0)])
def test_it_equals_the_estimator(options):
    estimator = cs.SelfTuning(squared, *options)
    with jax.enable_x64():
        state, _ = cs.run(estimator, estimator.init(jnp.zeros(2)), VALUES[:200])
        found, tuned = train(cs.self_tuning(*options), jnp.zeros(2), VALUES[:200])
        np.testing.assert_allclose(found, state.params, rtol=1e-6)
        np.testing.assert_allclose(tuned.memory, state.inner.memory, rtol=1e-4)


@pytest.mark.parametrize(
    ("tx", "expected"),
    [
        (optax.chain(optax.add_decayed_weights(1.0), cs.self_tuning()), 5),
        (optax.MultiSteps(cs.self_tuning(), 4), 10),
        (optax.inject_hyperparams(cs.self_tuning)(clip_norm=30.0), 10),
        (optax.apply_if_finite(cs.self_tuning(), 3), 10),
    ],
)
def test_it_follows_the_gradient_that_it_is_given(tx, expected):
    np.testing.assert_allclose(train(tx, jnp.zeros(2))[0], expected, atol=0.15)


def test_replicas_agree_after_pmean():
    def gradient(params, sample):
        return jax.lax.pmean(params - sample, "devices")

    def replica(samples):
        return train(cs.self_tuning(), jnp.zeros(()), samples, gradient)[0]

    found = jax.vmap(replica, axis_name="devices")(VALUES.T - np.array([[10], [0]]))
    np.testing.assert_allclose(found, [5, 5], atol=0.1)
    assert found[0] == found[1]


@pytest.mark.parametrize("wrapper", ["masked", "partition"])
def test_a_part_of_the_parameters_is_tuned(wrapper):
    frozen = optax.masked(optax.set_to_zero(), {"a": False, "b": True})
    tx = optax.chain(optax.masked(cs.self_tuning(), {"a": True, "b": False}), frozen)
    if wrapper == "partition":
        tx = optax.partition({0: cs.self_tuning(), 1: optax.set_to_zero()}, {"a": 0, "b": 1})
    found, _ = train(tx, {"a": jnp.zeros(2), "b": jnp.ones(2)})
    np.testing.assert_allclose([found["a"], found["b"]], [[10, 10], [1, 1]], atol=0.15)


def parabola(params):
    return jnp.sum(jnp.abs(params - jnp.array([1.0, -1.0, 1.0])) ** 2)


def rosenbrock(params):
    return jnp.abs(1 - params[0]) ** 2 + 100 * jnp.abs(params[1] - params[0] ** 2) ** 2


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.complex64])
@pytest.mark.parametrize(
    ("loss", "start", "best"), [(parabola, [-1, 10, 1], [1, -1, 1]), (rosenbrock, [0, 0], [1, 1])]
)
def test_it_solves_the_problems_that_optax_holds_its_own_to(loss, start, best, dtype):
    def gradient(params, _):
        return jnp.conj(jax.grad(loss)(params))

    found, _ = train(cs.self_tuning(), jnp.array(start, dtype), jnp.zeros(10_000), gradient)
    np.testing.assert_allclose(found, best, atol=3e-2)


@pytest.mark.parametrize("options", [(), (cs.projections.Box(-50.0, 50.0), 30.0)])
def test_buffers_can_be_donated_and_types_are_kept(options):
    tx, params = cs.self_tuning(*options), {"a": jnp.ones(2, jnp.bfloat16), "b": jnp.ones(2)}

    def step(params, state):
        updates, state = tx.update(params, state, params, value=1.0, value_fn=squared)
        assert jax.tree.map(jax.typeof, updates) == jax.tree.map(jax.typeof, params)
        return optax.apply_updates(params, updates), state

    carry, donating = (params, tx.init(params)), jax.jit(step, donate_argnums=(0, 1))
    types = jax.tree.map(jax.typeof, carry)
    for _ in range(400):
        carry = donating(*carry)
    assert jax.tree.map(jax.typeof, carry) == types
    assert np.all(np.abs(carry[0]["b"]) < 0.5)


def test_the_state_is_a_few_copies_in_the_containers_that_flax_can_serialise():
    def size(node):
        assert isinstance(node, tuple | dict | jax.Array | None)
        if isinstance(node, tuple | dict):
            return sum(map(size, node.values() if isinstance(node, dict) else node))
        return 0 if node is None else node.size

    params = {"w": jnp.ones(1000)}
    assert size(cs.self_tuning().init(params)) // 1000 == 8
    assert size(cs.self_tuning(cs.projections.Ball(1.0), 1.0).init(params)) // 1000 == 13


def test_a_gradient_that_is_not_finite_changes_nothing():
    params, state = train(tx := cs.self_tuning(), jnp.zeros(2), VALUES[:50])
    updates, after = tx.update(jnp.array([1.0, jnp.nan]), state)
    np.testing.assert_array_equal(updates, 0)
    jax.tree.map(np.testing.assert_array_equal, after.inner.tuner, state.inner.tuner)
    with pytest.raises(ValueError, match="needs `params`"):
        cs.self_tuning(cs.projections.Ball(1.0)).update(params, state)


@pytest.mark.parametrize("with_like", [False, True])
def test_a_former_state_carries_on_for_a_tree_of_parameters(with_like):
    """That release took the first 600 of ``VALUES`` with ``squared``, and saved both."""
    tx, zeros = cs.self_tuning(), {"a": jnp.zeros(2), "b": jnp.zeros((3, 2))}
    like = (zeros, tx.init(zeros)) if with_like else None
    params, state = cs.load(FORMER / "optax_self_tuning_tree.state", like=like)
    assert state.memory > 50
    gradient = jax.grad(lambda p, x: squared({"a": p["a"], "b": list(p["b"])}, x))
    for rows, shift in ((20, 0), (600, 3)):
        found, _ = train(tx, params, VALUES[600:][:rows] + shift, gradient, state)
        np.testing.assert_allclose(np.vstack(jax.tree.leaves(found)), 10 + shift, atol=0.25)


@pytest.mark.slow
def test_sharded_parameters_stay_sharded():
    program = """
import jax, jax.numpy as jnp, numpy as np, optax, clipsgd_jax as cs
with jax.set_mesh(jax.make_mesh((2,), ("x",))):
    for tx in (cs.self_tuning(), cs.self_tuning(cs.projections.Ball(99.0), 50.0)):
        params = {"w": jax.device_put(jnp.zeros((4, 3)), jax.P("x")), "b": jnp.zeros(3)}
        state, update = tx.init(params), jax.jit(tx.update)
        for _ in range(200):
            updates, state = update(jax.tree.map(lambda leaf: leaf - 5, params), state, params)
            params = jax.block_until_ready(optax.apply_updates(params, updates))
        np.testing.assert_allclose(params["w"], 5, atol=0.01)
        for leaf in jax.tree.leaves((params, state)):
            assert leaf.ndim < 2 or leaf.addressable_shards[0].data.shape == (2, 3)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
