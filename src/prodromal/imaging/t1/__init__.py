"""The processing steps for a T1. `pipeline.analyse_t1` runs them."""
