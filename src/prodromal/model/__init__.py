"""A trained model: calibration, saving, loading and predicting."""
