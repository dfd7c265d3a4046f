"""Losses of one sample: ``Loss(params, sample) -> scalar``. Any such function of yours works."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.core.checks import require_same_shapes
from clipsgd_jax.core.clipping import Difference, Outer, formed
from clipsgd_jax.core.pytree import PyTree, all_finite, as_floats, constant_unless, require_real
from clipsgd_jax.core.sums import total

__all__ = ["linear_regression", "logistic", "mean"]

Loss = Callable[[PyTree, Any], jax.Array]


def _difference(params: PyTree, sample: PyTree) -> Difference:
    require_same_shapes("the sample", sample, params)
    require_real(sample)
    params = as_floats(params)
    return Difference(params, jax.tree.map(lambda at, x: jnp.asarray(x, at.dtype), params, sample))


def _half_square(tree: PyTree) -> jax.Array:
    return jnp.asarray(sum(total(leaf * leaf) for leaf in jax.tree.leaves(tree))) / 2


def mean(params: PyTree, sample: PyTree) -> jax.Array:
    """½‖x − θ‖², for a sample shaped like the parameters."""
    return _half_square(formed(_difference(params, sample)))


def linear_prediction(params: jax.Array, features: jax.Array) -> jax.Array:
    """θᵀx as a sum of products: a GPU would round a matrix product to TF32."""
    products = jnp.expand_dims(features, range(1, params.ndim)) * params
    return total(products) if params.ndim == 1 else jnp.sum(products, axis=0)


def linear_parts(params: jax.Array, sample: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return a linear model's features, prediction and target, with their shapes checked."""
    if not isinstance(sample, tuple | list) or len(sample) != 2:
        raise ValueError("a sample of a linear model is a pair (features, target)")
    require_real(sample)
    params = as_floats(params)
    features, target = (jnp.asarray(part, params.dtype) for part in sample)
    if features.ndim != 1 or params.shape != features.shape + target.shape:
        raise ValueError(
            f"features of shape {features.shape} and a target of shape {target.shape} do not fit "
            f"parameters of shape {params.shape}: expected (d,) features with (d,) parameters, "
            "or with (d, k) parameters and a (k,) target"
        )
    return features, linear_prediction(params, features), target


def linear_regression(params: jax.Array, sample: Any) -> jax.Array:
    """½‖y − θᵀx‖², for a sample ``(x, y)``. θ is (d,), or (d, k) for k outputs."""
    _, prediction, target = linear_parts(params, sample)
    return _half_square(prediction - target)


def logistic(params: jax.Array, sample: Any) -> jax.Array:
    """The log loss of σ(θᵀx), for a sample ``(x, y)`` with labels 0 and 1, or −1 and 1."""
    _, logit, label = linear_parts(params, sample)
    positive = jnp.maximum(label, 0)
    return jnp.sum(positive * jax.nn.softplus(-logit) + (1 - positive) * jax.nn.softplus(logit))


def value_and_gradient(loss: Loss, params: PyTree, sample: Any) -> tuple[jax.Array, PyTree | Outer]:
    """Evaluate a loss and its gradient, which stays in two factors for the linear models."""
    if not any(loss is known for known in (mean, linear_regression, logistic)):
        return jax.value_and_grad(loss)(params, sample)
    params = constant_unless(all_finite(sample), params)
    if loss is mean:
        return loss(params, sample), _difference(params, sample)
    features, prediction, target = linear_parts(params, sample)
    if loss is logistic:
        prediction, target = jax.nn.sigmoid(prediction), jnp.maximum(target, 0)
    return loss(params, sample), Outer(features, prediction - target)
