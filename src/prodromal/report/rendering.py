"""Render a Jinja template to a self-contained HTML page."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup, escape

from prodromal.cohort.features import MIN_SUBJECT_COUNT
from prodromal.errors import format_list, render_options

_SMALL_COUNT = f"[1-{MIN_SUBJECT_COUNT - 1}]"
#: A count of people in a note: "3 people", "3 of 200", "3 in csf.tau" or "reason (3);".
_SMALL_COUNT_PATTERN = re.compile(
    rf"(?<![^ (]){_SMALL_COUNT}(?= (people|conversions|(non-)?converters|values range|have no"
    rf"|were left out|of \d|of those|in \w+\.\w))|(?<= \(){_SMALL_COUNT}(?=\)[;.,]|\) and )"
)


def format_measurement(value: float, significant_digits: int = 4) -> str:
    """Round to `significant_digits`, but keep every digit before the decimal point."""
    if not 1e-6 <= abs(value) < 1e9:
        return f"{value:z.{significant_digits}g}".replace("-", "−")
    decimal_places = max(0, significant_digits - 1 - int(np.log10(abs(value)) // 1))
    return np.format_float_positional(value, decimal_places, trim="-").replace("-", "−")


def format_number(value: float, decimal_places: int = 2) -> str:
    """Format with a Unicode minus sign and no negative zero. NaN becomes a dash."""
    return "–" if math.isnan(value) else f"{value:z.{decimal_places}f}".replace("-", "−")


def format_percent(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.0%}"


def format_count(count: int, total: float = math.inf) -> str:
    """Format `count` of `total` people, but only as a limit if it reveals a small group."""
    if 0 < count < MIN_SUBJECT_COUNT:
        return f"< {MIN_SUBJECT_COUNT}"
    if 0 < total - count < MIN_SUBJECT_COUNT:
        return f"> {total - MIN_SUBJECT_COUNT:.0f}"
    return f"{count:.0f}"


def format_p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else format_number(value, 3)


def format_interval(value: float, low: float, high: float, decimal_places: int = 2) -> str:
    """Return HTML for `value`, followed by its limits in smaller type."""
    if math.isnan(value):
        return format_number(value)
    markup = Markup('{} <span class="aside">({} to {})</span>')
    return markup.format(*(format_number(number, decimal_places) for number in (value, low, high)))


def redact_note(text: str) -> str:
    """Replace the lists of rows and the small counts in `text`, which point to single people."""
    text = re.sub(r"(?<=[ (])rows? \d+(, \d+)*( and \d+( more)?)?(?=[,.:)])", "some rows", text)

    def format_limit(match: re.Match[str]) -> str:
        is_sentence_start = not match.start() or text.endswith(". ", 0, match.start())
        return f"{'Fewer' if is_sentence_start else 'fewer'} than {MIN_SUBJECT_COUNT}"

    return _SMALL_COUNT_PATTERN.sub(format_limit, text)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("prodromal.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.tests["nan"] = math.isnan
_ENVIRONMENT.globals.update(
    format_count=format_count,
    format_interval=format_interval,
    format_list=format_list,
    format_measurement=format_measurement,
    format_number=format_number,
    redact_note=redact_note,
    render_options=render_options,
    format_p_value=format_p_value,
    format_percent=format_percent,
)


def render_page(template_name: str, **context: object) -> str:
    """Render a file of `templates/`. Values are HTML-escaped, and an undefined name raises."""
    return _ENVIRONMENT.get_template(template_name).render(context)


def remove_directories(text: str, paths: Iterable[Path | None], *, is_html: bool = False) -> str:
    """Replace each of `paths` in `text` with its file name, since reports are shared.

    Files with the same name keep their parent directory's name, which distinguishes them.
    """
    # Decoded as in `RawTable.name`, and the longest first, since one may be a suffix of another.
    texts = {os.fsencode(path).decode(errors="replace") for path in paths if path}
    unique_paths = list(map(Path, sorted(texts, key=len, reverse=True)))
    names = [path.name for path in unique_paths]
    for path in unique_paths:
        short_name = path.name if names.count(path.name) == 1 else str(Path(*path.parts[-2:]))
        old, new = (escape(name) if is_html else name for name in (str(path), short_name))
        text = text.replace(old, new)
    return text
