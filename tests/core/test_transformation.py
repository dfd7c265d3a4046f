import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import clipsgd_jax as cs

GRADIENT = jnp.array([6.0, 8.0])
ORIGIN = jnp.zeros(2)


def first_update(transformation, gradient=GRADIENT, params=ORIGIN):
    return jax.jit(transformation.update)(gradient, transformation.init(params), params)[0]


def test_equals_optax_sgd_where_nothing_is_clipped():
    assert_allclose(first_update(cs.clipped_sgd(0.1, 11.0)), first_update(optax.sgd(0.1)))


def test_chain_clips_what_came_before():
    chain = optax.chain(optax.scale(100.0), cs.clipped_sgd(0.5, 5.0))
    assert_allclose(first_update(chain), [-1.5, -2.0], rtol=1e-6)


def test_schedules_start_at_count_zero():
    transformation = cs.clipped_sgd(optax.linear_schedule(1.0, 0.0, 4), lambda count: count + 1.0)
    state, sizes = transformation.init(ORIGIN), []
    for _ in range(4):
        updates, state = transformation.update(GRADIENT, state)
        sizes.append(np.linalg.norm(updates))
    assert_allclose(sizes, [1 * 1, 0.75 * 2, 0.5 * 3, 0.25 * 4], rtol=1e-6)


def test_injected_hyperparameters_can_be_changed_between_steps():
    build = optax.inject_hyperparams(cs.clipped_sgd, static_args="projection")
    transformation = build(cs.schedules.InverseTime(), 5.0, projection=cs.projections.Ball(100.0))
    update = jax.jit(transformation.update)
    updates, state = update(GRADIENT, transformation.init(ORIGIN), ORIGIN)
    assert_allclose(updates, [-1.5, -2.0], rtol=1e-6)
    state.hyperparams["clip_norm"] = jnp.asarray(3.0)
    assert_allclose(update(GRADIENT, state, ORIGIN)[0], [-0.6, -0.8], rtol=1e-6)


def test_multi_transform_takes_a_norm_per_group():
    transformation = optax.multi_transform(
        {"a": cs.clipped_sgd(1.0, 5.0), "b": cs.clipped_sgd(1.0, 20.0, cs.projections.Box(-7, 7))},
        {"first": "a", "second": "b"},
    )
    both = {"first": GRADIENT, "second": GRADIENT}
    updates = first_update(transformation, both, jax.tree.map(jnp.zeros_like, both))
    assert_allclose(updates["first"], [-3, -4], rtol=1e-6)
    assert_allclose(updates["second"], [-6, -7], rtol=1e-6)


def test_projected_update_lands_on_the_set():
    params = jnp.array([0.6, 0.0])
    transformation = cs.clipped_sgd(1.0, 100.0, cs.projections.Ball(1.0))
    updates = first_update(transformation, jnp.array([-2.4, -4.0]), params)
    assert_allclose(optax.apply_updates(params, updates), [0.6, 0.8], rtol=1e-6)


def test_vmap_over_clip_levels():
    levels = jnp.array([1.0, 5.0, 50.0])
    updates = jax.vmap(lambda level: first_update(cs.clipped_sgd(1.0, level)))(levels)
    assert_allclose(np.linalg.norm(updates, axis=1), [1, 5, 10], rtol=1e-6)


@pytest.mark.parametrize("differentiate", [jax.jacrev, jax.jacfwd])
def test_jacobian_matches_the_closed_form(differentiate):
    jacobian = differentiate(lambda gradient: first_update(cs.clipped_sgd(1.0, 5.0), gradient))
    unit = np.array([0.6, 0.8])
    assert_allclose(jacobian(GRADIENT), -0.5 * (np.eye(2) - np.outer(unit, unit)), atol=1e-6)
    assert_allclose(jacobian(ORIGIN), -np.eye(2))
    assert_allclose(jacobian(1e20 * GRADIENT) * 1e20, jacobian(GRADIENT), atol=1e-6)


def test_a_non_finite_gradient_is_skipped_and_counted():
    transformation = cs.clipped_sgd(1.0, 5.0)
    state = transformation.init(ORIGIN)
    for value in (np.nan, np.inf):
        updates, state = transformation.update(jnp.array([1.0, value]), state)
        assert updates.tolist() == [0, 0]
    _, state = transformation.update(GRADIENT, state)
    assert (state.count, state.skipped) == (3, 2)


def test_counts_stop_at_the_largest_integer():
    largest = jnp.asarray(2**31 - 1, jnp.int32)
    transformation = cs.clipped_sgd(cs.schedules.DoublingRate(1.0), 5.0)
    state = transformation.init(ORIGIN)._replace(count=largest, skipped=largest)
    assert_allclose(transformation.update(GRADIENT, state)[0] * 2.0**31, [-3, -4], rtol=1e-5)
    assert tuple(transformation.update(GRADIENT * np.nan, state)[1]) == (largest, largest)


@pytest.mark.parametrize(
    ("rate", "level", "message"),
    [
        (-0.1, 1.0, "learning_rate must be finite and not negative, got -0.1"),
        (np.nan, 1.0, "learning_rate"),
        (np.inf, 1.0, "learning_rate"),
        (0.1, 0, "clip_norm must be positive, got 0"),
        (0.1, np.nan, "clip_norm"),
    ],
)
def test_bad_settings_are_named(rate, level, message):
    with pytest.raises(ValueError, match=message):
        cs.clipped_sgd(rate, level)
    with pytest.raises(ValueError, match=message):
        cs.ClippedSGD(cs.losses.mean, rate, level)


def test_misuse_is_named():
    with pytest.raises(TypeError, match="learning_rate must be a number"):
        cs.clipped_sgd("0.1", 1.0)
    with pytest.raises(ValueError, match=r"gradient has shape \(3,\).*shape \(2,\)"):
        first_update(cs.clipped_sgd(0.1, 1.0), jnp.ones(3))
    projected = cs.clipped_sgd(0.1, 1.0, cs.projections.Ball(1.0))
    with pytest.raises(ValueError, match="needs `params`"):
        projected.update(GRADIENT, projected.init(ORIGIN))


class TestPerExample:
    ROWS = np.array([[6.0, 8.0], [0.3, -0.4], [np.nan, 1.0], [0.0, -3e38]], np.float32)

    def test_each_row_is_clipped_or_skipped_before_the_mean(self):
        transformation = cs.clipped_sgd(0.5, 5.0, per_example=True)
        gradients = {"a": self.ROWS[:, 0], "b": self.ROWS[:, 1:]}
        params = {"a": 0.0, "b": jnp.zeros(1)}
        updates, state = transformation.update(gradients, transformation.init(params), params)
        assert_allclose(updates["a"], -0.5 * (3 + 0.3) / 4, rtol=1e-6)
        assert_allclose(updates["b"], [-0.5 * (4 - 0.4 - 5) / 4], rtol=1e-6)
        assert (state.count, state.skipped) == (1, 1)
        full = state._replace(skipped=jnp.int32(2**31 - 2))
        assert transformation.update(self.ROWS * np.nan, full)[1].skipped == 2**31 - 1

    @pytest.mark.parametrize("value", [1e3, -3e38, np.inf, np.nan])
    def test_one_row_moves_the_parameters_by_its_share_at_most(self, value):
        rows = np.random.default_rng(0).normal(size=(32, 2)).astype(np.float32)
        transformation = cs.clipped_sgd(0.1, 2.0, per_example=True)
        without, spoiled = (
            transformation.update(np.vstack([rows[1:], [[x, x]]]), transformation.init(ORIGIN))[0]
            for x in (0.0, value)
        )
        expected = 0.1 * 2 / 32 if np.isfinite(value) else 0
        assert_allclose(np.linalg.norm(spoiled - without), expected, atol=1e-7)

    def test_the_mean_of_unclipped_rows_does_not_overflow(self):
        transformation = cs.clipped_sgd(1.0, np.inf, per_example=True)
        assert_allclose(first_update(transformation, jnp.full((4, 1), 3e38), ORIGIN[:1]), [-3e38])

    def test_the_projection_follows_the_mean(self):
        transformation = cs.clipped_sgd(4.0, 5.0, cs.projections.Box(-1, 2), per_example=True)
        assert_allclose(first_update(transformation, self.ROWS), [-1, 1.4], rtol=1e-6)

    @pytest.mark.parametrize("gradient", [1.0, jnp.ones((0, 2)), [jnp.ones(2), jnp.ones(3)]])
    def test_a_missing_batch_axis_is_named(self, gradient):
        with pytest.raises(ValueError, match="leading batch axis"):
            first_update(cs.clipped_sgd(1.0, 1.0, per_example=True), gradient)

    def test_a_batch_that_was_already_averaged_is_named(self):
        with pytest.raises(ValueError, match=r"each example's gradient has shape \(\)"):
            first_update(cs.clipped_sgd(1.0, 1.0, per_example=True), GRADIENT)


def test_multi_steps_belongs_after_the_clip():
    def total_move(transformation):
        state, params, update = transformation.init(ORIGIN), ORIGIN, jax.jit(transformation.update)
        for gradient in [GRADIENT * np.nan, GRADIENT, GRADIENT, GRADIENT]:
            updates, state = update(gradient, state, params)
            params = params + updates
        return params

    clipped = cs.clipped_sgd(1.0, 5.0)
    after = optax.chain(clipped, optax.MultiSteps(optax.identity(), 2))
    assert_allclose(total_move(after), [-4.5, -6], rtol=1e-6)
    assert total_move(optax.MultiSteps(clipped, 2)).tolist() == [0, 0]


@pytest.mark.parametrize("projection", [None, cs.projections.Box(-100, 100)])
def test_an_equinox_module_can_be_passed_whole(projection):
    eqx = pytest.importorskip("equinox")
    net = eqx.nn.MLP(2, "scalar", 3, 1, key=jax.random.key(0))
    gradient = eqx.filter_grad(lambda net: 100 * net(GRADIENT))(net)
    transformation = cs.clipped_sgd(0.5, 2.0, projection)
    updates, _ = transformation.update(gradient, transformation.init(net), net)
    found, flat = (ravel_pytree(each)[0] for each in (updates, gradient))
    assert_allclose(found, -flat / np.linalg.norm(flat), atol=1e-6)
    assert eqx.apply_updates(net, updates)(GRADIENT) < net(GRADIENT)


@pytest.mark.parametrize("per_example", [False, True])
def test_a_complex_gradient_keeps_its_imaginary_part(per_example):
    gradient = {"z": jnp.array([3 + 4j]), "x": jnp.array([12.0])}
    transformation = cs.clipped_sgd(1.0, 6.5, per_example=per_example)
    updates, _ = transformation.update(gradient, transformation.init(None))
    assert_allclose(updates["z"], -1.5 - 2j, rtol=1e-6)
    assert_allclose(updates["x"], -6, rtol=1e-6)
    assert (updates["z"].dtype, updates["x"].dtype) == (np.complex64, np.float32)


def test_what_cannot_take_complex_numbers_refuses_them():
    estimator, z = cs.ClippedSGD(cs.losses.mean, 0.1, 1.0), jnp.array([1j, 2])
    for call in (
        lambda: estimator.init(z),
        lambda: estimator.step(estimator.init(ORIGIN), z),
        lambda: cs.losses.linear_regression(ORIGIN, (z, 1.0)),
        lambda: first_update(cs.clipped_sgd(0.1, 1.0, cs.projections.Ball(1.0)), z, z),
    ):
        with pytest.raises(TypeError, match="got complex"):
            call()


@pytest.mark.parametrize("allowed", [cs.projections.Ball(0.5), cs.projections.Box(-0.4, 0)])
def test_a_projection_passes_through_injected_hyperparameters(allowed):
    transformation = optax.inject_hyperparams(cs.clipped_sgd)(1.0, 5.0, projection=allowed)
    state, update = transformation.init(ORIGIN), jax.jit(transformation.update)
    for _ in range(2):
        updates, state = update(GRADIENT, state, ORIGIN, value=1.0)
        assert_allclose(updates, [-0.3 if hasattr(allowed, "radius") else -0.4, -0.4], rtol=1e-6)


def test_an_injected_function_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match='static_args="projection"'):
        optax.inject_hyperparams(cs.clipped_sgd)(1.0, 5.0, projection=jnp.abs).init(ORIGIN)


def test_extra_arguments_are_ignored():
    transformation = cs.clipped_sgd(1.0, 5.0)
    updates, _ = transformation.update(GRADIENT, transformation.init(ORIGIN), value=1.0, step=3)
    assert_allclose(updates, [-3, -4], rtol=1e-6)
