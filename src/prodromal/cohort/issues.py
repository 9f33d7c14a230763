"""The result of a validator, and the one error that lists all of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from prodromal.cohort.config import format_line
from prodromal.cohort.schema import Schema
from prodromal.errors import InputError, LeakageError, format_list

#: "error" stops the run. "applied" reports a reading that was the only correct one. "note" is for
#: a finding that leaves every number correct.
type Severity = Literal["error", "applied", "note"]

#: Further errors of one check are counted, and `inspect` lists them.
_MAX_ERRORS_PER_CHECK = 10
_SETTING = re.compile(r"`(columns\.|accept =)")
_SETTING_HINT = (
    "Settings in backticks are lines of a study.toml, which `config` reads. "
    "`prodromal inspect TABLE -o study.toml` drafts one."
)


@dataclass(frozen=True)
class ValidationIssue:
    """One finding of a validator."""

    #: The check's name, such as "missing-code". `accept` in study.toml refers to it.
    check: str
    #: What was found, as a sentence that can follow "FILE, row N, column 'X': ".
    cause: str
    #: The option or the line of study.toml that resolves it, as a sentence.
    resolution: str = ""
    #: The header, as the table spells it.
    column: str | None = None
    #: Row numbers as a spreadsheet shows them, which are the index of `RawTable.cells`.
    rows: Sequence[int] = ()
    severity: Severity = "error"
    leakage: bool = False
    #: False if the run cannot continue with the data as they are, so that `accept` has no effect.
    acceptable: bool = True
    #: The declared header or pattern that the issue is about, if the table has no such column.
    pattern: str | None = None
    #: The table's name. `resolve_issues` fills it in.
    table: str = ""

    def __str__(self) -> str:
        rows = f"row{'s' * (len(self.rows) > 1)} {format_list(self.rows)}" if len(self.rows) else ""
        table = "" if self.cause.startswith((f"{self.table}:", f"{self.table},")) else self.table
        location = ", ".join(filter(None, [table, rows, self.column and f"column '{self.column}'"]))
        return ": ".join(filter(None, [location, f"{self.cause} {self.resolution}".strip()]))


type Issues = Iterator[ValidationIssue]


def build_cell_issue(check: str, cause: str, resolution: str, cells: pd.Series) -> ValidationIssue:
    """Build the error for unreadable `cells`, whose name is their header. It cannot be accepted."""
    return ValidationIssue(check, cause, resolution, str(cells.name), cells.index, acceptable=False)


def format_setting(header: str | None, key: str, value: object) -> str:
    """Format a line of study.toml, such as `columns."tau".missing = [999]`."""
    return f"`{format_line(header, key, value)}`"


def format_acceptance(check: str, header: str | None = None) -> str:
    """Format the line of study.toml that accepts `check` for one column, or for the table."""
    return format_setting(header, "accept", [check])


def convert_error(error: InputError, check: str) -> list[ValidationIssue]:
    """Return the issues of `error`. A plain error becomes one issue that cannot be accepted."""
    is_leakage = isinstance(error, LeakageError)
    issue = ValidationIssue(check, str(error), leakage=is_leakage, acceptable=False)
    return list(error.issues) or [issue]


@contextmanager
def capture_errors(issues: list[ValidationIssue], check: str) -> Iterator[None]:
    """Append an `InputError` of the block to `issues`, so that validation can continue."""
    try:
        yield
    except InputError as error:
        issues += convert_error(error, check)


def resolve_issues(
    issues: Iterable[ValidationIssue], schema: Schema, table_name: str
) -> list[ValidationIssue]:
    """Set each issue's table, and turn the errors that `schema` accepts into notes."""
    resolved = []
    for issue in issues:
        # The rows of BIDS sessions files are text, such as '2 of sub-01_sessions.tsv'.
        rows = tuple(dict.fromkeys(row if isinstance(row, str) else int(row) for row in issue.rows))
        issue = replace(issue, table=issue.table or table_name, rows=rows)
        is_acceptable = issue.severity == "error" and issue.acceptable
        if is_acceptable and schema.is_accepted(issue.check, issue.column):
            issue = replace(issue, severity="note", resolution=f"Accepted ({issue.check}).")
            if rows and not issue.leakage:  # the cause may quote cells, and reports hold the notes
                issue = replace(issue, cause="a check failed.")
        resolved.append(issue)
    return resolved


def raise_errors(issues: Iterable[ValidationIssue]) -> list[str]:
    """Raise one error that lists every issue of severity "error". Return the others as notes."""
    issues = list({str(issue): issue for issue in issues}.values())
    if not (errors := [issue for issue in issues if issue.severity == "error"]):
        return [str(issue) for issue in issues]
    error_type = LeakageError if any(issue.leakage for issue in errors) else InputError
    message = _format_errors(errors)
    if any(_SETTING.search(issue.resolution) for issue in errors):
        message += f"\n{_SETTING_HINT}"
    error = error_type(message)
    error.issues = tuple(errors)
    raise error


def _format_errors(errors: Sequence[ValidationIssue]) -> str:
    if len(errors) == 1:
        return str(errors[0])
    lines = [f"{len(errors)} problems must be resolved:"]
    for check in dict.fromkeys(error.check for error in errors):
        matches = [error for error in errors if error.check == check]
        lines += [f"- {error}" for error in matches[:_MAX_ERRORS_PER_CHECK]]
        if (omitted_count := len(matches) - _MAX_ERRORS_PER_CHECK) > 0:
            lines.append(f"- {omitted_count} more of '{check}'. `prodromal inspect` lists them.")
    return "\n".join(lines)
