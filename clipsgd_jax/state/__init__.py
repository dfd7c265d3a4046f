"""Stored states: the file, each part's summary, and migrations from earlier formats."""
