"""Score a classifier's labels: one confident mistake, or more mistakes than it expects to make."""

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.alarms import rarity
from clipsgd_jax.adaptive.alarms.rarity import Rarity
from clipsgd_jax.core.pytree import component

SPANS = (8.0, 64.0)
SUREST = 1e-12


@component
class Mistakes:
    """``regrets`` average the log loss, less the loss that the prediction itself implies."""

    rarity: Rarity
    regrets: jax.Array


def init() -> Mistakes:
    return Mistakes(rarity.init(1 + len(SPANS)), jnp.zeros(len(SPANS)))


def start(summary: dict[str, jax.Array]) -> Mistakes:
    usual = jnp.pad(summary["usual_loss"][None], (0, len(SPANS)))
    return Mistakes(rarity.start(usual, summary["rows"]), jnp.zeros(len(SPANS)))


def step(state: Mistakes, probabilities: jax.Array, label: jax.Array) -> tuple[Mistakes, jax.Array]:
    """Score a class's number, or NaN, against each class's predicted probability."""
    present, past = jnp.isfinite(label), state.rarity
    losses = -jnp.log(jnp.maximum(probabilities, SUREST))
    loss = jnp.sum(jnp.where(jnp.arange(len(losses)) == label, losses, 0))
    regret = jnp.minimum(loss - jnp.sum(probabilities * losses), past.usual[0])
    regrets = state.regrets + present * (regret - state.regrets) / jnp.array(SPANS)
    measures = jnp.append(loss, jnp.maximum(regrets, 0))
    excess = jnp.max(rarity.excess(past, measures) * (past.usual > 0))
    score = jnp.where(present, rarity.score(past, excess, loss), 0)
    return Mistakes(rarity.learn(past, measures, loss, present), regrets), score
