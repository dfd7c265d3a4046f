import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from clipsgd_jax.core.projections import Ball, Box

POINTS = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)


def test_ball_matches_numpy_and_leaves_inner_points_untouched():
    center = np.array([0.5, 0.0, -0.5, 0.1], np.float32)
    distance = np.linalg.norm(POINTS - center, axis=1, keepdims=True)
    projected = np.asarray(jax.vmap(Ball(2.0, center))(POINTS))
    assert_allclose(projected, center + (POINTS - center) * np.minimum(1, 2 / distance), atol=1e-6)
    inside = distance[:, 0] < 2
    assert_array_equal(projected[inside], POINTS[inside])


def test_ball_keeps_the_direction_of_a_huge_point():
    assert_allclose(Ball(5.0)(jnp.array([3e37, -4e37])), [3, -4], rtol=1e-6)


def test_ball_spans_all_leaves():
    assert_allclose(jax.tree.leaves(Ball(5.0)({"a": 6.0, "b": 8.0})), [3, 4], rtol=1e-6)


def test_degenerate_balls():
    assert Ball(0.0, 2.0)(jnp.array([7.0, -1.0])).tolist() == [2, 2]
    assert Ball(np.inf)(jnp.array([7.0, -1.0])).tolist() == [7, -1]


def test_box_matches_numpy():
    upper = np.array([0.0, 0.5, 1.0, np.inf], np.float32)
    assert_array_equal(jax.vmap(Box(-0.5, upper))(POINTS), np.clip(POINTS, -0.5, upper))
    assert Box(upper={"a": 1.0, "b": 5.0})({"a": 3.0, "b": 3.0}) == {"a": 1, "b": 3}


def test_bad_sets_are_named():
    with pytest.raises(ValueError, match="radius"):
        Ball(-1.0)
    with pytest.raises(ValueError, match="lower must not exceed upper"):
        Box(1.0, 0.0)
    with pytest.raises(ValueError, match="lower must not exceed upper"):
        Box(1.0, {"a": 2.0, "b": 0.0})
    with pytest.raises(ValueError, match="center has shape"):
        Ball(1.0, jnp.zeros(3))(jnp.zeros(2))
