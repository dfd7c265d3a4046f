"""The parts of the self-tuning scoreboard."""
