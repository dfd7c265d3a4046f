"""Estimators and alarms that need no settings."""
