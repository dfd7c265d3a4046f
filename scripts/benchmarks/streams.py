"""``cs.run`` on one stream, with its guards and without."""

from typing import Any

import jax
import jax.numpy as jnp

import clipsgd_jax as cs
from benchmarks import workload
from benchmarks.measure import Case
from clipsgd_jax.core.sums import total


def run(task: str, dimension: int) -> Case:
    features, targets, rate = workload.stream(dimension)
    samples = jax.device_put(features if task == "mean" else (features, targets))
    loss = cs.losses.mean if task == "mean" else cs.losses.linear_regression
    estimator = cs.ClippedSGD(loss, rate, workload.CLIP)
    first = estimator.init(jnp.zeros(dimension))
    return lambda: jax.block_until_ready(cs.run(estimator, first, samples))[0].params, len(features)


def unguarded(task: str, dimension: int) -> Case:
    """The same scan with the same sums, but no care for overflow, NaN or counts."""
    features, targets, rate = workload.stream(dimension)

    def step(params: jax.Array, row: Any) -> Any:
        if task == "mean":
            gradient = params - row[0]
            squares = total(gradient * gradient)
            norm = jnp.sqrt(squares)
        else:
            residual = total(params * row[0]) - row[1]
            gradient, squares = residual * row[0], residual**2
            norm = jnp.abs(residual) * jnp.sqrt(total(row[0] * row[0]))
        return params - rate * jnp.minimum(1, workload.CLIP / norm) * gradient, (squares / 2, norm)

    program = jax.jit(lambda rows: jax.lax.scan(step, jnp.zeros(dimension), rows))
    rows = jax.device_put((features, targets))
    return lambda: jax.block_until_ready(program(rows))[0], len(features)
