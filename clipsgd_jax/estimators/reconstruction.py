"""Models whose loss is an anomaly score. They are not convex, so the theory does not cover them."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.core.checks import require
from clipsgd_jax.core.estimators import Estimator
from clipsgd_jax.core.pytree import PyTree, component
from clipsgd_jax.core.runner import run
from clipsgd_jax.stats.bulk import Bulk, cube_root
from clipsgd_jax.stats.gate import PATIENCE

__all__ = ["Scores", "autoencoder", "init_autoencoder", "init_subspace", "score", "subspace"]

Layer = dict[str, jax.Array]


def _product(a: jax.Array, b: jax.Array) -> jax.Array:
    """A matrix product that a GPU does not round to TF32."""
    return jnp.matmul(a, b, precision="highest")


def _vector(sample: Any, weights: jax.Array) -> jax.Array:
    if jnp.shape(sample) != weights.shape[:1]:
        raise ValueError(
            f"the model takes samples of shape {weights.shape[:1]}, got {jnp.shape(sample)}"
        )
    return jnp.asarray(sample, weights.dtype)


def init_subspace(key: jax.Array, dimension: int, rank: int) -> jax.Array:
    """A random orthonormal basis, of shape (dimension, rank)."""
    require("rank", rank, lambda k: (k >= 1) & (k < dimension), f"from 1 to {dimension - 1}")
    return jnp.linalg.qr(jax.random.normal(key, (dimension, rank)))[0]


def subspace(params: jax.Array, sample: jax.Array) -> jax.Array:
    """‖(I − θ)x‖ with θ = UUᵀ. The parameters are U, of shape (d, k), so θ has rank k at most.

    >>> float(subspace(jnp.array([[1.0], [0.0], [0.0]]), jnp.array([8.0, 3.0, 4.0])))
    5.0
    """
    sample = _vector(sample, params)
    # The loss is proportional to the sample's size, which is taken out so that no square overflows.
    tiny = jnp.finfo(sample.dtype).tiny
    size = jax.lax.stop_gradient(jnp.clip(jnp.max(jnp.abs(sample)), tiny, 0.25 / tiny))
    unit = sample / size
    squares = jnp.sum(jnp.square(unit - _product(params, _product(unit, params))))
    return size * jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def init_autoencoder(key: jax.Array, dimension: int, hidden: int) -> dict[str, Layer]:
    """Weights uniform on ±1/√(inputs of the layer), and zero biases."""
    require("dimension and hidden", [dimension, hidden], lambda size: size >= 1, "at least 1")

    def layer(key: jax.Array, inputs: int, outputs: int) -> Layer:
        weights = jax.random.uniform(key, (inputs, outputs), minval=-1) / math.sqrt(inputs)
        return {"weights": weights, "bias": jnp.zeros(outputs)}

    first, second = jax.random.split(key)
    return {"encoder": layer(first, dimension, hidden), "decoder": layer(second, hidden, dimension)}


def autoencoder(params: dict[str, Layer], sample: jax.Array) -> jax.Array:
    """½‖x − x̂‖², where x̂ comes from one ReLU layer and one linear layer."""
    encoder, decoder = params["encoder"], params["decoder"]
    sample = _vector(sample, encoder["weights"])
    code = jax.nn.relu(_product(sample, encoder["weights"]) + encoder["bias"])
    return jnp.sum(jnp.square(_product(code, decoder["weights"]) + decoder["bias"] - sample)) / 2


@component
class Scores:
    """Each row's loss under the parameters from before and after its own update.

    Attributes:
        outlier: the first of those lies apart from the bulk of the rows before it in this call.
    """

    before: jax.Array
    after: jax.Array
    outlier: jax.Array | None = None


@component
class _Scoring:
    estimator: Any
    bulk: Bulk

    def init(self, params: PyTree) -> Any:
        return self.estimator.init(params), self.bulk.init()

    def step(self, state: Any, sample: Any) -> tuple[Any, Scores]:
        own, bulk = state
        moved, _ = self.estimator.step(own, sample)
        before, after = (self.estimator.loss(each.params, sample) for each in (own, moved))
        bulk, info = self.bulk.step(bulk, cube_root(jax.lax.stop_gradient(before).astype(float)))
        return (moved, bulk), Scores(before, after, info.outlier)


def score(estimator: Estimator, state: Any, samples: PyTree) -> tuple[Any, Scores]:
    """Like ``run``, but return anomaly scores: ``estimator.loss`` of each row, high if unusual.

    The paper uses ``after``, by which time the model has partly learned the anomaly.

    >>> import clipsgd_jax as cs
    >>> estimator = cs.ClippedSGD(cs.losses.mean, learning_rate=0.5, clip_norm=100.0)
    >>> _, scores = score(estimator, estimator.init(0.0), jnp.array([0.0, 4.0]))
    >>> scores.before.tolist(), scores.after.tolist()
    ([0.0, 8.0], [0.0, 2.0])
    """
    bulk = Bulk(float(PATIENCE))
    (state, _), scores = run(_Scoring(estimator, bulk), (state, bulk.init()), samples)
    return state, scores
