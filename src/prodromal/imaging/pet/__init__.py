"""The processing steps for a PET scan. `uptake.analyse_pet` runs them."""
