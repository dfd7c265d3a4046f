"""Clipped SGD as pure functions over pytrees."""
