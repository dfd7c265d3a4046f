"""The paper's clean sweeps in JAX: with ``cs.sweep``, and as plain vmaps with optax."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import clipsgd_jax as cs
from benchmarks.measure import Case
from benchmarks.workload import ALPHAS, DIMENSION, KAPPAS, SEEDS, STEPS, sweep_answer
from clipsgd_jax.core.cores import cores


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


def by_row(steps: int) -> Case:
    """A shorter mean sweep, whose unit is one row of all its runs."""
    return ours("mean", steps)[0], steps


def _pareto(key: jax.Array, tail: float, shape: tuple[int, ...]) -> jax.Array:
    raw = (1 - jax.random.uniform(key, shape)) ** (-1 / tail)
    return (raw - tail / (tail - 1)) * (tail - 1) * (1 - 2 / tail) ** 0.5


def plain(task: str, alphas: int = len(ALPHAS)) -> Case:
    """A vmap for each axis of the grid, and ``lax.map`` over the seeds, which fit a core's cache.

    The settings share a seed's noise. Without the barrier XLA would draw it again for each.
    Each core takes a share of the seeds, as it does in ``cs.sweep`` and in numba. A GPU takes
    all the seeds at once, in one more vmap.
    """

    def regret(alpha: jax.Array, kappa: jax.Array, seed: jax.Array) -> jax.Array:
        deviation = STEPS ** (kappa - 1) / DIMENSION**0.5

        def step(carry: Any, t: jax.Array) -> tuple[Any, None]:
            params, truth, total = carry
            keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), t), 3)
            move = jax.random.normal(keys[0], (DIMENSION,))
            if task == "mean":
                way = jax.random.normal(keys[1], (DIMENSION,))
                drawn = move, way, 5**0.5 * _pareto(keys[2], 3.0, ()) / jnp.linalg.norm(way)
            else:
                drawn = (
                    move,
                    _pareto(keys[1], 4.1, (DIMENSION,)),
                    3**0.5 * _pareto(keys[2], 2.5, ()),
                )
            move, vector, noise = jax.lax.optimization_barrier(drawn)
            truth = truth + deviation * move
            if task == "mean":
                gradient = params - (truth + noise * vector)
            else:
                gradient = (vector @ params - (vector @ truth + noise)) * vector
            horizon = 2.0 ** (32 - jax.lax.clz(t - 1))
            clip = optax.clip_by_global_norm(2 * horizon**0.25)
            optimizer = optax.chain(clip, optax.sgd(horizon**-alpha))
            params = params + optimizer.update(gradient, optimizer.init(params))[0]
            return (params, truth, total + jnp.linalg.norm(params - truth)), None

        truth = jnp.full(DIMENSION, 0.0 if task == "mean" else DIMENSION**-0.5)
        first = jnp.zeros(DIMENSION), truth, jnp.zeros(())
        return jax.lax.scan(step, first, jnp.arange(1, STEPS + 1))[0][2]

    grid = jax.vmap(jax.vmap(regret, (None, 0, None)), (0, None, None))
    of_seed = functools.partial(grid, np.linspace(0, 1, alphas, dtype=np.float32), KAPPAS)
    on_cpu = jax.default_backend() == "cpu"
    program = jax.jit(
        functools.partial(jax.lax.map, of_seed) if on_cpu else jax.vmap(of_seed),
        compiler_options={"xla_cpu_prefer_vector_width": 512},  # As ``cs.sweep`` asks.
    )

    def work() -> np.ndarray:
        shares = np.array_split(np.arange(SEEDS), min(cores(), SEEDS) if on_cpu else 1)
        with ThreadPoolExecutor(len(shares)) as pool:
            parts = list(pool.map(lambda seeds: np.asarray(program(seeds)), shares))
        return sweep_answer(np.moveaxis(np.concatenate(parts), 0, -1))

    return work, 1
