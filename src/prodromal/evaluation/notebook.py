"""The HTML summary with which a result displays in a notebook."""

from collections.abc import Iterable
from html import escape

import pandas as pd


def format_html_summary(
    title: str, metrics: pd.DataFrame, notes: Iterable[str], *, is_simulated: bool
) -> str:
    """Return a heading, the table `metrics` without its index, and `notes`, all HTML-escaped."""
    table = metrics.to_html(index=False, float_format="{:.3f}".format, na_rep="–", border=0)
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
    heading = f"<p><b>{escape(title)}{' (simulated data)' * is_simulated}</b></p>"
    # These classes stop MathJax from typesetting the text between two $ in a user's names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{table}{paragraphs}</div>'
