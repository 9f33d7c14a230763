"""Held-out performance: `api` starts a run, `runner` fits its folds, and `result` holds it."""
