"""Matplotlib figures. `plot_*` builds a `Figure`, and `embed_figure` encodes it for a page."""
