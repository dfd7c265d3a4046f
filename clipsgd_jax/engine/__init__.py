"""Runs any monitor over many streams. It knows no statistics."""
