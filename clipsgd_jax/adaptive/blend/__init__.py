"""Weighing experts, and the scales and bands of their errors."""
