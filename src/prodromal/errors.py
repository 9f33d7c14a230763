"""The errors that a user can fix, and the wording of their messages.

Messages and notes name a parameter as its Python keyword in backticks, alone or with a literal:
`window`, `split='site'`. `render_options` rewrites these for the command line.
"""

import ast
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_KEYWORDS = """
    base_features comparator_column prevalence
    accept allow_circular analyte_column anatomy any_dementia atlas augment aux_negative
    aux_positive batch conditional config context converted_column date_column day_first
    death_column decimal device diagnosis diagnosis_column direction epochs exclude_columns filter
    folds follow_up_months gap group_column harmonise head_size_column hidden_rows hide horizon jobs
    joint_epochs keep_diagnostic_scores method missing modalities modality months_column negative
    outcome_name people pet_fwhm positive precision preset prevalence pvc quiet recalibrate
    reference repeats
    report resolution reversions scans scheduler search_rounds seed session sheet site_column sites
    smooth_to split study_column subject_column synthesis_epochs task test test_sheet threshold
    time_column time_unit tolerance tracer trust visit_column volumes window
    panel_size permutations
    event_column event_time_column visit_schedule
"""
#: The command-line option of each Python keyword that has one.
OPTION_FLAGS = {keyword: "--" + keyword.replace("_", "-") for keyword in _KEYWORDS.split()} | {
    "methods": "--method",
    "tasks": "--task",
    "horizons": "--horizon",
    "tests": "--test",
    "output": "-o",
}
#: The option that sets a Boolean keyword to False.
NEGATED_FLAGS = {"harmonise": "--no-harmonise", "day_first": "--month-first"}
_KEYWORD_PATTERN = re.compile(rf"`({'|'.join(OPTION_FLAGS)})(?:=([^`]+))?`")


class InputError(ValueError):
    """Bad input. The message names the file, the row or column, and the remedy."""

    #: The `ValidationIssue` of each problem, if validation raised the error.
    issues: tuple = ()

    @property
    def parameters(self) -> tuple[str, ...]:
        """The keywords that the message names, in order of first appearance."""
        return tuple(dict.fromkeys(match[1] for match in _KEYWORD_PATTERN.finditer(str(self))))


class LeakageError(InputError):
    """Input that would let a method see the people or outcomes that it is tested on."""


def render_options(message: str) -> str:
    """Rewrite backticked keywords as options: "`split='site'`" becomes "--split site"."""
    return _KEYWORD_PATTERN.sub(lambda match: _format_option(*match.groups()), message)


def _format_option(keyword: str, literal: str | None) -> str:
    flag = OPTION_FLAGS[keyword]
    if literal is None:
        return flag
    try:
        value = ast.literal_eval(literal)
    except (ValueError, SyntaxError):  # a placeholder, as in `window=MONTHS`
        return f"{flag} {literal}"
    if isinstance(value, bool):
        return flag if value else NEGATED_FLAGS.get(keyword, f"no {flag}")
    if isinstance(value, dict):
        value = [f"{name}={','.join(_to_strings(items))}" for name, items in value.items()]
    return " ".join(f"{flag} {shlex.quote(text)}" for text in _to_strings(value))


def _to_strings(value: object) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join items for a message, truncating after `max_count`: 'a, b and 7 more'."""
    names = [str(item) for item in items]
    if len(names) > max_count:
        names = [*names[:max_count], f"{len(names) - max_count} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs '{error.name}', which is not installed. In prodromal's source directory, "
            f"run: pip install '.[{extra}]'"
        ) from error
