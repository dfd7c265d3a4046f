"""Measures, rivals and scoreboards. The rest of the package imports nothing from here."""
