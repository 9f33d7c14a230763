"""Functions that compute the tables of an `Evaluation`. `registry` lists them."""
