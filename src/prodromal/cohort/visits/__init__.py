"""From tables of visits to a labelled cohort, with its participant flow."""
