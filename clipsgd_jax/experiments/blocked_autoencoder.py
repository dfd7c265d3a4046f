"""``models.score`` for clipped SGD on the autoencoder, with the same results in far less time.

One sample's gradient is an outer product in each layer. So the updates of a block of rows are
kept as their factors, and added to the weights by one matrix product at the end of the block.
Within it, a row reads the decoder twice and writes no weight.
"""

from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.core.clipping import clip
from clipsgd_jax.core.estimators import ClippedSGD
from clipsgd_jax.core.schedules import value_at
from clipsgd_jax.estimators.reconstruction import Layer, Scores

BLOCK = 16
Weights = tuple[jax.Array, jax.Array]


def _with_one(rows: jax.Array) -> jax.Array:
    """Append the input that the bias multiplies."""
    return jnp.concatenate([rows, jnp.ones_like(rows[..., :1])], axis=-1)


def _block(
    estimator: ClippedSGD, weights: Weights, images: jax.Array, counts: jax.Array
) -> tuple[Weights, Scores]:
    encoder, decoder = weights
    inputs = _with_one(images)
    overlaps = inputs @ inputs.T

    def row(pending: Any, given: Any) -> tuple[Any, Any]:
        code_steps, codes, output_steps = pending
        index, count, image, activation, overlap = given
        activation = activation - overlap @ code_steps
        code = _with_one(jax.nn.relu(activation))
        residual = code @ decoder - (codes @ code) @ output_steps - image
        backward = (decoder @ residual - (output_steps @ residual) @ codes)[:-1] * (activation > 0)
        # An outer product's norm is the product of the norms, so this pair has the gradient's.
        input_norm, code_norm = jnp.sqrt(overlap[index]), jnp.linalg.norm(code)
        pair = input_norm * backward, code_norm * residual
        pair = clip(pair, value_at(estimator.clip_norm, count)).gradient
        rate = value_at(estimator.learning_rate, count)
        code_step, output_step = rate / input_norm * pair[0], rate / code_norm * pair[1]
        pending = jax.tree.map(
            lambda rows, new: rows.at[index].set(new), pending, (code_step, code, output_step)
        )
        return pending, (residual @ residual / 2, activation - overlap[index] * code_step)

    sizes = encoder.shape[1], *decoder.shape
    empty = tuple(jnp.zeros((len(images), size), images.dtype) for size in sizes)
    rows = jnp.arange(len(images)), counts, images, inputs @ encoder, overlaps
    (code_steps, codes, output_steps), (before, activations) = jax.lax.scan(row, empty, rows)
    later = _with_one(jax.nn.relu(activations))
    residuals = later @ decoder - jnp.tril(later @ codes.T) @ output_steps - images
    weights = encoder - inputs.T @ code_steps, decoder - codes.T @ output_steps
    return weights, Scores(before, jnp.sum(residuals**2, axis=1) / 2)


@jax.jit
def score(estimator: ClippedSGD, params: dict[str, Layer], images: jax.Array) -> Scores:
    """Score finite rows, from a fresh state at ``params``, without a projection."""
    encoder, decoder = (
        jnp.vstack([params[name]["weights"], params[name]["bias"]])
        for name in ("encoder", "decoder")
    )
    padded = jnp.pad(images, [(0, -len(images) % BLOCK), (0, 0)])
    blocks = padded.reshape(-1, BLOCK, images.shape[1]), jnp.arange(len(padded)).reshape(-1, BLOCK)
    with jax.default_matmul_precision("highest"):
        _, scores = jax.lax.scan(
            lambda weights, block: _block(estimator, weights, *block), (encoder, decoder), blocks
        )
    return jax.tree.map(lambda each: each.ravel()[: len(images)], scores)
