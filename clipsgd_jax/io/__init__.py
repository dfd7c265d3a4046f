"""Tables in and out, and checkpoints. Nothing here imports JAX."""
