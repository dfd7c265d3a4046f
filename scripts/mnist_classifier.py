"""Train a 784-32-10 network on MNIST with ``cs.self_tuning``, beside SGD at its best rate."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import clipsgd_jax as cs
from clipsgd_jax.experiments import datasets

BATCHES, BATCH, HELD_OUT = 1500, 32, 10_000
CASES = ("clean", "40% of labels random", "labels permuted twice")
RATES = (0.03, 0.1, 0.2, 0.4, 0.8)
# Each has the optimiser for a setting, and its pairs of a setting and a factor on the loss.
METHODS: dict[str, tuple[Callable[[Any], Any], list[tuple[float, float]]]] = {
    "SGD at its best rate": (optax.sgd, [(rate, 1.0) for rate in RATES]),
    "DoG": (lambda _: optax.contrib.dog(), [(0.0, 1.0)]),
}
_OURS = lambda _: cs.self_tuning()  # noqa: E731
METHODS |= {f"self-tuning, loss × {unit:g}": (_OURS, [(0.0, unit)]) for unit in (1.0, 1e3, 1e-3)}


def split(data: datasets.Labelled, case: str, seed: int) -> tuple[np.ndarray, ...]:
    """Batches of images and labels, then held-out ones under the last labelling."""
    random, rows = np.random.default_rng(seed), BATCHES * BATCH
    order = random.permutation(len(data.labels))
    images = data.features[order].reshape(len(order), -1).astype(np.float32) / 255
    labels = data.labels[order].astype(np.int32)
    if case == CASES[1]:
        wrong = np.flatnonzero(random.random(rows) < 0.4)
        labels[wrong] = random.integers(0, 10, len(wrong))
    for change in (rows // 3, 2 * rows // 3) if case == CASES[2] else ():
        labels[change:] = random.permutation(10)[labels[change:]]
    batches = images[:rows].reshape(BATCHES, BATCH, -1), labels[:rows].reshape(BATCHES, BATCH)
    return *batches, images[-HELD_OUT:], labels[-HELD_OUT:]


def logits(params: Any, images: jax.Array) -> jax.Array:
    return jax.nn.relu(images @ params[0] + params[1]) @ params[2] + params[3]


@functools.partial(jax.jit, static_argnums=0)
def accuracy(build: Any, setting: float, unit: float, seed: int, rows: Any) -> jax.Array:
    tx, keys = build(setting), jax.random.split(jax.random.key(seed))
    draw = jax.nn.initializers.lecun_normal()
    params = (
        draw(keys[0], (784, 32)),
        jnp.zeros((1, 32)),
        draw(keys[1], (32, 10)),
        jnp.zeros((1, 10)),
    )

    def loss(params: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits(params, images), labels)
        return unit * losses.mean()

    def step(carry: Any, batch: Any) -> tuple[Any, None]:
        updates, state = tx.update(jax.grad(loss)(carry[0], *batch), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    (params, _), _ = jax.lax.scan(step, (params, tx.init(params)), rows[:2])
    return 100 * jnp.mean(logits(params, rows[2]).argmax(axis=1) == rows[3])


def measure(data: datasets.Labelled, case: str, seeds: range) -> dict[str, float]:
    """Each method's held-out accuracy in percent: the mean over seeds, at its best setting."""
    found: dict[str, list[Any]] = {name: [] for name in METHODS}
    for seed in seeds:
        rows = jax.device_put(split(data, case, seed))
        for name, (build, settings) in METHODS.items():
            found[name].append([float(accuracy(build, *each, seed, rows)) for each in settings])
    return {name: float(np.mean(each, axis=0).max()) for name, each in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="holds mnist/; by default it is downloaded")
    images = datasets.mnist(parser.parse_args().data_dir)
    for case in CASES:
        for name, percent in measure(images, case, range(10, 15)).items():
            print(f"{case:24}{name:28}{percent:.1f}")
