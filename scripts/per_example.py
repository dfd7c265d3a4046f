"""Train an equinox network on batches with corrupted labels, clipping each example or their mean.

It needs equinox, which the `test` extra installs.
"""

import argparse
import functools
import itertools
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import clipsgd_jax as cs
from clipsgd_jax.experiments import tables
from clipsgd_jax.plots import style

BATCH, FEATURES, SHARE, BAD_LABEL = 32, 4, 0.05, 1000.0
STEPS, POINTS, SEEDS = 3000, 30, 10
SETTINGS = list(itertools.product([0.003, 0.01, 0.03, 0.1, 0.3], [0.3, 1.0, 3.0, 10.0]))
_COLORS = style.METHOD_COLORS
METHODS = {
    "per_example": ("each example clipped", _COLORS["clipped_sgd"], "-"),
    "batch_mean_alike": ("the batch's mean clipped alike", style.SKY, "-"),
    "batch_mean": ("the batch's mean clipped, at its best", style.SKY, "-."),
    "clean_labels": ("plain SGD, no label corrupted", _COLORS["plain_sgd"], ":"),
}


def truth(x: jax.Array) -> jax.Array:
    return jnp.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2


def batch(key: jax.Array, share: float) -> tuple[jax.Array, jax.Array]:
    keys = jax.random.split(key, 3)
    x = jax.random.normal(keys[0], (BATCH, FEATURES))
    y = truth(x) + 0.1 * jax.random.normal(keys[1], (BATCH,))
    return x, jnp.where(jax.random.uniform(keys[2], (BATCH,)) < share, BAD_LABEL, y)


def loss(net: eqx.Module, x: jax.Array, y: jax.Array) -> jax.Array:
    return (net(x) - y) ** 2 / 2


@functools.partial(jax.jit, static_argnames=("method", "steps"))
def train(method: str, rate: float, level: float, seed: int, steps: int) -> jax.Array:
    """The mean squared error on clean test rows, at ``POINTS`` times during the training."""
    first, rows = jax.random.split(jax.random.key(seed))
    params, rest = eqx.partition(eqx.nn.MLP(FEATURES, "scalar", 32, 1, key=first), eqx.is_array)
    clean, per_example = method == "clean_labels", method == "per_example"
    tx = optax.sgd(rate) if clean else cs.clipped_sgd(rate, level, per_example=per_example)

    def step(carry, key):
        net, state = eqx.combine(carry[0], rest), carry[1]
        x, y = batch(key, 0.0 if clean else SHARE)
        if per_example:
            gradient = jax.vmap(lambda x, y: eqx.filter_grad(loss)(net, x, y))(x, y)
        else:
            gradient = eqx.filter_grad(lambda net: loss(jax.vmap(net), x, y).mean())(net)
        updates, state = tx.update(gradient, state, net)
        return (eqx.apply_updates(carry[0], updates), state), None

    def stretch(carry, keys):
        carry, _ = jax.lax.scan(step, carry, keys)
        x = held_out()
        return carry, jnp.mean((jax.vmap(eqx.combine(carry[0], rest))(x) - truth(x)) ** 2)

    keys = jax.random.split(rows, (POINTS, steps // POINTS))
    return jax.lax.scan(stretch, (params, tx.init(params)), keys)[1]


def held_out() -> jax.Array:
    return jax.random.normal(jax.random.key(10**6), (2000, FEATURES))


def tune(method: str) -> tuple[float, float]:
    """The setting with the least error towards the end, on three seeds that are not shown."""

    def error(setting: tuple[float, float]) -> float:
        ends = [train(method, *setting, SEEDS + extra, STEPS)[-5:] for extra in range(3)]
        return np.nan_to_num(np.mean(ends), nan=np.inf)

    return min(SETTINGS, key=error)


def measure(method: str, rate: float, level: float) -> list[tables.Row]:
    curves = np.array([train(method, rate, level, seed, STEPS) for seed in range(SEEDS)])
    setting = {"learning_rate": rate} | ({} if method == "clean_labels" else {"clip_norm": level})
    return [
        {"method": method, "step": (point + 1) * STEPS // POINTS} | setting | tables.spread(errors)
        for point, errors in enumerate(curves.T)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/paper"), metavar="DIR")
    out = parser.parse_args().out
    settings = {method: tune(method) for method in ("per_example", "batch_mean", "clean_labels")}
    settings["batch_mean_alike"] = settings["per_example"]
    rows = [row for method in METHODS for row in measure(method, *settings[method])]
    rows.append({"method": "constant", "median": float(truth(held_out()).var())})
    table = tables.read(tables.write(out / "per_example.csv", rows))
    with style.figure(out / "per_example.png", size=(8, 5)) as (figure, axes):
        for method, (label, color, dashes) in METHODS.items():
            own = table.where(method=method)
            label += f": η = {own['learning_rate'][0]:g}"
            label += "" if method == "clean_labels" else f", λ = {own['clip_norm'][0]:g}"
            tables.band(axes, own, "step", color=color, linestyle=dashes, marker="", label=label)
        trivial = {"color": style.METHOD_COLORS["trivial"], "linestyle": "--"}
        axes.axhline(rows[-1]["median"], label="the best constant", **trivial)
        axes.set(yscale="log", xlabel="batches", ylabel="mean squared error on clean test rows")
        axes.set_title(
            f"A 4–32–1 network on batches of {BATCH}, with {SHARE:.0%} of labels set to "
            f"{BAD_LABEL:,.0f}\nMedian and 5–95% of {SEEDS} seeds"
        )
        figure.legend(loc="outside lower center", ncols=2)


if __name__ == "__main__":
    main()
