"""What predicts a target from features."""
