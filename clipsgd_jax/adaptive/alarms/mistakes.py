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


def step(state: Mistakes, prediction: jax.Array, label: jax.Array) -> tuple[Mistakes, jax.Array]:
    """Score a label of 0 or 1 against its predicted probability of being 1."""
    present, past = jnp.isfinite(label), state.rarity
    chance = jnp.clip(jnp.where(label == 1, prediction, 1 - prediction), SUREST, 1 - SUREST)
    loss = -jnp.log(chance)
    regret = jnp.minimum((1 - chance) * (loss + jnp.log1p(-chance)), past.usual[0])
    regrets = state.regrets + present * (regret - state.regrets) / jnp.array(SPANS)
    measures = jnp.append(loss, jnp.maximum(regrets, 0))
    excess = jnp.max(rarity.excess(past, measures) * (past.usual > 0))
    score = jnp.where(present, rarity.score(past, excess, loss), 0)
    return Mistakes(rarity.learn(past, measures, loss, present), regrets), score
