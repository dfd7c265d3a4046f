"""Holds only a name that stored pickles use."""
