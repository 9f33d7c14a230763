"""Metrics, intervals and tests, from arrays of predictions."""
