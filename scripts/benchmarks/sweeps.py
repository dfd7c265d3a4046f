"""The paper's clean sweeps in JAX: with ``cs.sweep``, and as plain nested vmaps with optax."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import clipsgd_jax as cs
from benchmarks.measure import Case
from benchmarks.workload import ALPHAS, DIMENSION, KAPPAS, SEEDS, STEPS, sweep_answer


def ours(
    task: str, steps: int = STEPS, dimension: int = DIMENSION, alphas: int = len(ALPHAS)
) -> Case:
    parts, drift = cs.streams, cs.streams.PowerWalk(0.5, steps)
    loss: Any = cs.losses.mean
    stream: Any = parts.Mean(dimension, drift, parts.Radial(parts.Pareto(3.0, 5**0.5)))
    if task == "regression":
        loss, noise = cs.losses.linear_regression, parts.Pareto(2.5, 3**0.5)
        stream = parts.Regression(
            dimension, drift, noise, dimension**-0.5, features=parts.Pareto(4.1)
        )
    estimator = cs.ClippedSGD(loss, cs.schedules.DoublingRate(0.5), cs.schedules.DoublingClip())
    grid = {"alpha": np.linspace(0, 1, alphas), "kappa": KAPPAS}
    return lambda: sweep_answer(
        cs.sweep(estimator, stream, grid, steps=steps, seeds=SEEDS).regret
    ), 1


def _pareto(key: jax.Array, tail: float, shape: tuple[int, ...]) -> jax.Array:
    raw = (1 - jax.random.uniform(key, shape)) ** (-1 / tail)
    return (raw - tail / (tail - 1)) * (tail - 1) * (1 - 2 / tail) ** 0.5


def plain(task: str) -> Case:
    """One vmap for each axis, so settings share a seed's noise, which is drawn inside the scan."""

    def regret(alpha: jax.Array, kappa: jax.Array, seed: jax.Array) -> jax.Array:
        deviation = STEPS ** (kappa - 1) / DIMENSION**0.5

        def step(carry: Any, t: jax.Array) -> tuple[Any, None]:
            params, truth, total = carry
            keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), t), 3)
            truth = truth + deviation * jax.random.normal(keys[0], (DIMENSION,))
            if task == "mean":
                way = jax.random.normal(keys[1], (DIMENSION,))
                size = 5**0.5 * _pareto(keys[2], 3.0, ()) / jnp.linalg.norm(way)
                gradient = params - (truth + size * way)
            else:
                features = _pareto(keys[1], 4.1, (DIMENSION,))
                target = features @ truth + 3**0.5 * _pareto(keys[2], 2.5, ())
                gradient = (features @ params - target) * features
            horizon = 2.0 ** (32 - jax.lax.clz(t - 1))
            clip = optax.clip_by_global_norm(2 * horizon**0.25)
            optimizer = optax.chain(clip, optax.sgd(horizon**-alpha))
            params = params + optimizer.update(gradient, optimizer.init(params))[0]
            return (params, truth, total + jnp.linalg.norm(params - truth)), None

        truth = jnp.full(DIMENSION, 0.0 if task == "mean" else DIMENSION**-0.5)
        first = jnp.zeros(DIMENSION), truth, jnp.zeros(())
        return jax.lax.scan(step, first, jnp.arange(1, STEPS + 1))[0][2]

    grid = jax.vmap(jax.vmap(jax.vmap(regret, (None, None, 0)), (None, 0, None)), (0, None, None))
    program = jax.jit(grid)
    return lambda: sweep_answer(np.asarray(program(ALPHAS, KAPPAS, np.arange(SEEDS)))), 1
