"""The self-tuning estimator for any loss, in its own form and in optax's."""
