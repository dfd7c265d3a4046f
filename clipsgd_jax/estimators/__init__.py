"""Pure estimators."""
