"""Run every validator on a table, without fitting anything."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from html import escape
from inspect import signature
from pathlib import Path
from typing import Any

import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.config import (
    TRAINING_OPTIONS,
    Config,
    build_schema,
    export_schema,
    format_config,
    format_lines,
    load_config,
    merge_options,
    to_list,
)
from prodromal.cohort.issues import ValidationIssue, capture_errors
from prodromal.cohort.reader import TableSource, load_cohort, reparse_cohort
from prodromal.cohort.tasks import Groups
from prodromal.cohort.visits.builder import Names, build_cohort
from prodromal.errors import InputError, render_options
from prodromal.files.atomic_write import stage_outputs, validate_output_files
from prodromal.inspection.columns import (
    describe_columns,
    format_columns,
    is_visit_log,
    suggest_options,
)
from prodromal.methods.registry import DEFAULT_METHOD, get_required_inputs, resolve_methods
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.enrolment import enrol_training_cohort

_SETTING = re.compile(r"`([^`]+ = [^`]+)`")
_DRAFT_COMMENT = """A draft by `prodromal inspect`. Use it with: prodromal COMMAND --config FILE
A line that starts with # has no effect. Remove the # from the settings that are right."""
_SETTINGS_GUIDE = """# Any option of a command can be set here, with _ for -:
#   window = 36
#   outcome_name = "dementia"
#   filter = ["age>=60"]
#   exclude_columns = ["notes_*"]
# So can the role, modality, type, label, unit, missing codes and recoding of a header or pattern:
#   columns."tau".label = "CSF total tau"
#   columns."tau".unit = "pg/mL"
#   columns."score_*".missing = [-4, 999]
#   columns."sex".recode = { "1" = "male", "2" = "female" }
"""


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`. Printing it gives `summary`.

    Attributes
    ----------
    columns : DataFrame
        One row a column: its `table`, `column`, `role`, `modality`, `type`, `range` and `missing`.
    issues : DataFrame
        One row a finding: its `table`, `check`, `severity`, `column`, `rows`, `cause`,
        `resolution` and `leakage`. The severity "error" stops a run.
    summary : str
        Both as text.
    draft : str
        The text of a study.toml for the table.
    """

    columns: pd.DataFrame
    issues: pd.DataFrame
    summary: str
    draft: str
    inputs: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self.summary)}</pre>"

    def save(self, path: str | Path) -> None:
        """Write the draft of study.toml. An existing file may hold edits, and is never replaced."""
        path, content = Path(path), self.draft.encode(errors="replace")
        validate_output_files([path], inputs=self.inputs)
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists and would be replaced. Choose another `output`.")
        with stage_outputs(path.parent) as staging_directory:
            (staging_directory / path.name).write_bytes(content)


def inspect(
    *tables: TableSource,
    config: Config = None,
    task: str | None = None,
    method: Names = None,
    positive: Groups | None = None,
    negative: Groups | None = None,
    aux_positive: Groups | None = None,
    aux_negative: Groups | None = None,
    outcome_name: str | None = None,
    modalities: Names = None,
    keep_diagnostic_scores: bool | None = None,
    allow_circular: bool | None = None,
    harmonise: bool | None = None,
    subject_column: str | None = None,
    group_column: str | None = None,
    site_column: str | None = None,
    study_column: str | None = None,
    months_column: str | None = None,
    converted_column: str | None = None,
    time_unit: str | None = None,
    window: float | None = None,
    follow_up_months: float | None = None,
    modality: Mapping[str, Names] | None = None,
    exclude_columns: Names = None,
    filter: Names = None,
    accept: Names = None,
    sheet: str | None = None,
    hidden_rows: str | None = None,
    decimal: str | None = None,
) -> Inspection:
    """Describe how each table will be read, and list everything that would stop a run.

    If a table lists visits, all tables are checked together as the input of `build_cohort`.

    Parameters
    ----------
    *tables : path or DataFrame
        The tables to check. The default is the `table` or `tables` of `config`.
    config : path or dict, optional
        A study.toml, or its content. The other keywords override it. Options that only
        `build_cohort` has go here, as in `{"date_column": "Seen"}`.
    method : str or list of str, optional
        The methods whose inputs are checked.
    task, positive, negative, aux_positive, aux_negative, outcome_name : optional
        The task, as in `evaluate`.
    modalities, keep_diagnostic_scores, allow_circular, harmonise : optional
        The choice and treatment of features, as in `evaluate`.
    subject_column, group_column, site_column, study_column, months_column, converted_column
        The headers of the roles, as in `read_cohort`.
    time_unit, window, follow_up_months : optional
        As in `read_cohort`. `window` and `follow_up_months` are in months.
    modality, exclude_columns, filter, accept, sheet, hidden_rows, decimal : optional
        As in `read_cohort`.

    Returns
    -------
    Inspection
    """
    options = dict(locals())
    del options["tables"], options["config"]
    options = {name: value for name, value in options.items() if value is not None}
    settings = load_config(config, "evaluate")
    sources = list(tables) or to_list(settings.get("table") or settings.get("tables"))
    if not sources:
        raise InputError("No table was given, and config has no `table`. Give its path.")
    cohorts = [load_cohort(source, settings, options) for source in sources]
    descriptions = [describe_columns(cohort) for cohort in cohorts]
    merged = merge_options(settings, options)
    suggestions, further_issues = dict[str, Any](), list[ValidationIssue]()
    is_log = not tables and "tables" in settings and "table" not in settings
    if is_log := is_log or any(map(is_visit_log, cohorts, descriptions)):
        issues = _collect_log_issues(sources, config, options)
        # `build_cohort` assigns a log's roles, and its summary names them.
        descriptions = [columns.assign(role="log", modality="") for columns in descriptions]
    else:
        issues = [issue for cohort in cohorts for issue in _collect_cohort_issues(cohort, merged)]
        if any(issue.severity == "error" for issue in issues):
            suggestions = suggest_options(cohorts[0], descriptions[0])
            further_issues = _collect_further_issues(cohorts[0], merged, suggestions, issues)
    sections = [
        f"{cohort.table.name}: {cohort.row_count:,} rows, {len(columns):,} columns\n"
        + format_columns(columns, len(cohort))
        for cohort, columns in zip(cohorts, descriptions, strict=True)
    ]
    if is_log:
        sections += ["This is a log of visits, so it was checked as `prodromal cohort` reads it."]
    sections += _format_findings(issues, suggestions, further_issues)
    paths = [cohort.table.path for cohort in cohorts if cohort.table.path]
    if len(paths) == len(cohorts) and (is_log or len(paths) == 1):
        names = [str(path.absolute()) for path in paths]
        merged |= {"tables": names} if is_log else {"table": names[0]}
    draft = _format_draft(merged, cohorts[0], suggestions, issues + further_issues)
    if config is not None and not isinstance(config, Mapping):
        paths.append(Path(config))
    columns = [field.name for field in fields(ValidationIssue) if field.name != "pattern"]
    return Inspection(
        pd.concat(descriptions, ignore_index=True),
        pd.DataFrame([vars(issue) for issue in issues], columns=columns),
        "\n\n".join(sections),
        draft,
        tuple(paths),
    )


def _collect_cohort_issues(cohort: Cohort, options: Mapping[str, Any]) -> list[ValidationIssue]:
    """Return the errors that `evaluate` would raise, or else its notes."""
    keywords = {name: options[name] for name in ("task", *TRAINING_OPTIONS) if name in options}
    config = TrainingConfig.from_options(**keywords)
    methods = resolve_methods(to_list(options.get("method")) or [DEFAULT_METHOD], config)
    issues: list[ValidationIssue] = []
    notes = list(cohort.notes)
    with capture_errors(issues, "task"):
        inputs = get_required_inputs(methods, config)
        uses_times = any(method.requires_event_times for method in methods)
        _, notes = enrol_training_cohort(cohort, config, inputs, uses_event_times=uses_times)
    issues += [ValidationIssue("note", note, severity="note") for note in notes]
    return [
        issue if issue.severity == "note" else replace(issue, table=cohort.table.name)
        for issue in issues
    ]


def _collect_log_issues(
    sources: Sequence[TableSource], config: Config, options: Mapping[str, Any]
) -> list[ValidationIssue]:
    keywords = {key: options[key] for key in options.keys() & signature(build_cohort).parameters}
    issues: list[ValidationIssue] = []
    with capture_errors(issues, "cohort"):
        built = build_cohort(*sources, config=config, **keywords)
        issues.append(ValidationIssue("note", built.summary, severity="note"))
    return issues


def _collect_further_issues(
    cohort: Cohort,
    options: Mapping[str, Any],
    suggestions: Mapping[str, Any],
    known_issues: Sequence[ValidationIssue],
) -> list[ValidationIssue]:
    """Return the errors that appear only once the suggested roles and features are in use."""
    if not suggestions:
        return []
    schema = build_schema({**export_schema(cohort.schema), **suggestions})
    issues = _collect_cohort_issues(reparse_cohort(cohort, schema), options)
    return [issue for issue in issues if issue.severity == "error" and issue not in known_issues]


def _format_findings(
    issues: Sequence[ValidationIssue],
    suggestions: Mapping[str, Any],
    further_issues: Sequence[ValidationIssue],
) -> list[str]:
    errors = [issue for issue in issues if issue.severity == "error"]
    sections = {
        "Notes:": [f"- {issue}" for issue in issues if issue.severity != "error"],
        f"Problems that would stop a run ({len(errors)}):": [f"- [{e.check}] {e}" for e in errors],
        "Suggested lines for study.toml:": [f"  {line}" for line in format_lines(suggestions)],
        "With those lines, these would stop it:": [f"- [{e.check}] {e}" for e in further_issues],
    }
    formatted = ["\n".join([title, *lines]) for title, lines in sections.items() if lines]
    return formatted if errors else [*formatted, "Nothing would stop a run."]


def _format_draft(
    options: Mapping[str, Any],
    cohort: Cohort,
    suggestions: Mapping[str, Any],
    issues: Sequence[ValidationIssue],
) -> str:
    """Given options are active. Guesses and resolutions are comments, for the user to confirm."""
    schema_options = export_schema(cohort.schema)
    other_options = {n: value for n, value in options.items() if n not in ("accept", "columns")}
    sections = [format_config(other_options | schema_options, _DRAFT_COMMENT)]
    if suggestions:
        lines = ["Guessed from the headers and values:", *format_lines(suggestions)]
        sections.append(_format_comment(lines))
    for issue in issues:
        if issue.severity == "error":
            settings = _SETTING.findall(issue.resolution)
            sections.append(_format_comment([render_options(str(issue)), *settings]))
    return "\n".join([*sections, _SETTINGS_GUIDE])


def _format_comment(lines: Sequence[str]) -> str:
    """A table's text may hold line breaks and control characters, which would end a comment."""
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
    return "".join(f"# {line}\n" for line in printable)
