"""The command line: a thin layer over the Python API. Commands import their work lazily."""
