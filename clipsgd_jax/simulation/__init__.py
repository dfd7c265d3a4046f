"""Streams with a known truth, sweeps over them, and the theory that predicts the result."""
