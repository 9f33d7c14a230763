"""Read a cohort table: apply its schema, parse every used column once, and validate it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import (
    check_declared_columns,
    find_feature_columns,
    find_role_columns,
    parse_qc_verdicts,
)
from prodromal.cohort.config import Config, build_schema, load_config, merge_options
from prodromal.cohort.groups import GROUPS, normalise_group
from prodromal.cohort.ids import read_ids
from prodromal.cohort.issues import (
    ValidationIssue,
    build_cell_issue,
    capture_errors,
    format_setting,
    raise_errors,
    resolve_issues,
)
from prodromal.cohort.preparation import check_hidden_rows, filter_rows, recode_cells
from prodromal.cohort.schema import ROLES, Schema, has_wildcard
from prodromal.cohort.time_to_event import convert_to_months
from prodromal.cohort.validation.registry import collect_table_issues
from prodromal.errors import InputError, format_list
from prodromal.files.checksums import compute_file_checksum
from prodromal.files.numbers import NumberReader, is_missing
from prodromal.files.tables import RawTable, read_table

type TableSource = str | Path | pd.DataFrame

_EVENT_WORDS = {
    **dict.fromkeys(["no", "n", "false", "stable", "censored", "non-converter"], 0.0),
    **dict.fromkeys(["yes", "y", "true", "converted", "converter", "progressed"], 1.0),
    **dict.fromkeys(["dead", "died", "death", "deceased"], 2.0),
}
_SUMMARY_ROW = r"(grand )?(totals?|sum|mean|average):?"
_MIN_MEASUREMENT_LEVELS = 10


def read_cohort(
    source: TableSource | None = None,
    *,
    config: Config = None,
    subject_column: str | None = None,
    group_column: str | None = None,
    site_column: str | None = None,
    study_column: str | None = None,
    months_column: str | None = None,
    converted_column: str | None = None,
    time_unit: str | None = None,
    window: float | None = None,
    follow_up_months: float | None = None,
    modality: Mapping[str, str | Sequence[str]] | None = None,
    exclude_columns: str | Sequence[str] | None = None,
    filter: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    sheet: str | None = None,
    hidden_rows: str | None = None,
    decimal: str | None = None,
) -> Cohort:
    """Read and validate a table with one row a person.

    Parameters
    ----------
    source : path or DataFrame, optional
        A CSV, TSV, Excel, SPSS, Stata, SAS or Parquet file, or a DataFrame. The default is the
        `table` of `config`.
    config : path or dict, optional
        A study.toml, or its content. The other keywords override it.
    subject_column, group_column, site_column, study_column : str, optional
        The headers of the ID, the label, the site and the study, if they are not recognised.
    months_column, converted_column : str, optional
        The headers of the time to the event or last visit, and of the event: 0 for none, 1 for
        conversion, 2 for a competing event such as death.
    time_unit : {"months", "years", "weeks", "days"}, default "months"
        The unit of `months_column`.
    window : float, optional
        The months within which a conversion counts as progression.
    follow_up_months : float, optional
        The follow-up, in months, of non-converters who have no time.
    modality : dict, optional
        The header patterns of each modality, as in `{"csf": ["tau", "Ab_*"]}`. Columns named
        MODALITY.NAME are features without it.
    exclude_columns : str or list of str, optional
        Header patterns that are never features.
    filter : str or list of str, optional
        Conditions such as "age>=60". A row must meet all of them.
    accept : str or list of str, optional
        Checks whose findings are valid data, as "CHECK" or "CHECK:COLUMN".
    sheet : str, optional
        The worksheet, if several hold a table.
    hidden_rows : {"include", "exclude"}, optional
        Required if the worksheet hides rows.
    decimal : {".", ","}, optional
        The decimal mark, if the values leave it ambiguous.

    Returns
    -------
    Cohort

    Raises
    ------
    InputError
        Lists every problem found. It is a `LeakageError` if an ID is on two rows.
    """
    options = dict(locals())
    cohort = load_cohort(options.pop("source"), load_config(options.pop("config")), options)
    raise_read_errors(cohort)
    return cohort


def load_cohort(
    source: TableSource | None, config: Mapping[str, Any], options: Mapping[str, Any]
) -> Cohort:
    """Read a cohort, and keep its errors in `Cohort.issues` to be raised with later ones.

    `config` is the result of `load_config`, and `options` are the keywords of `read_cohort`.
    """
    if source is None and (source := config.get("table")) is None:
        raise InputError("No table was given, and config has no `table`. Give its path.")
    schema = build_schema(merge_options(config, options))
    schema = replace(schema, optional_patterns=schema.patterns - build_schema(options).patterns)
    table = read_table(source, sheet=schema.sheet)
    if table.path:
        table = replace(table, sha256=compute_file_checksum(table.path))
    return parse_cohort(table, schema)


def raise_read_errors(cohort: Cohort) -> None:
    """Raise the errors of reading, except that study.toml may name columns that `cohort` lacks.

    A table of new patients has no outcome columns. Training still raises those errors.
    """
    raise_errors(_get_required_issues(cohort))


def _get_required_issues(cohort: Cohort) -> tuple[ValidationIssue, ...]:
    optional = cohort.schema.optional_patterns
    return tuple(issue for issue in cohort.issues if issue.pattern not in optional)


def apply_defaults(cohort: Cohort, defaults: Schema) -> Cohort:
    """Return `cohort` as read with a training table's schema below its own.

    Entries of `defaults` or of study.toml for columns that the table lacks are ignored.
    """
    table = cohort.source or cohort.table
    roles = {
        role: header
        for role, name in defaults.roles.items()
        if (header := table.find_header(name)) and header != cohort.headers.get(role)
    }
    columns = {
        pattern: replace(settings, role=None, modality=None)
        for pattern, settings in defaults.columns.items()
        if has_wildcard(pattern) or table.find_header(pattern)
    }
    schema = cohort.schema.add_defaults(replace(defaults, roles=roles, columns=columns))
    months_header = table.find_header(schema.roles.get("months", "months"))
    if months_header and months_header == table.find_header(defaults.roles.get("months", "")):
        schema = replace(schema, time_unit=schema.time_unit or defaults.time_unit)
    if schema != cohort.schema:
        cohort = reparse_cohort(cohort, schema)
    return replace(cohort, issues=_get_required_issues(cohort))


def reparse_cohort(cohort: Cohort, schema: Schema) -> Cohort:
    """Parse the same rows with another schema, whose added patterns are optional."""
    optional = cohort.schema.optional_patterns | (schema.patterns - cohort.schema.patterns)
    schema = replace(schema, optional_patterns=optional)
    parsed = parse_cohort(cohort.source or cohort.table, schema)
    if len(cohort) == len(cohort.table.cells):
        return parsed
    return parsed.take(parsed.people.index.isin(cohort.people.index))


def parse_cohort(source: RawTable, schema: Schema) -> Cohort:
    """Build the typed cohort. A cell that cannot be parsed is missing, and yields an error."""
    issues = [*check_declared_columns(source, schema), *check_hidden_rows(source, schema)]
    unfiltered = recode_cells(source, schema)
    table, reasons = unfiltered, pd.Series(dtype="str")
    with capture_errors(issues, "filter"):
        table, reasons = filter_rows(unfiltered, schema)
    numbers = NumberReader(table, schema.decimal)
    roles = find_role_columns(table, schema, issues)
    headers = find_feature_columns(table, schema, roles, issues)
    people = _read_people(numbers, roles, schema, issues)
    features = _read_features(numbers, headers, schema, issues)
    filtered = _read_text_roles(unfiltered, roles, reasons.index)[["subject", "group"]]
    filtered["reason"] = reasons
    if "subject" not in roles:
        row_numbers = pd.Series(range(1, len(source.cells) + 1), source.cells.index).astype("str")
        people["subject"], filtered["subject"] = row_numbers, row_numbers[filtered.index]
    cohort = Cohort(
        people, features, roles | headers, table, schema, source=source, filtered=filtered
    )
    issues = resolve_issues(issues, schema, table.name) + collect_table_issues(cohort)
    errors = [issue for issue in issues if issue.severity == "error"]
    notes = [str(issue) for issue in issues if issue.severity != "error"]
    if "subject" not in roles:
        notes.append(f"{table.name} has no ID column, so people are numbered by row, from 1.")
    limits = {name: numbers.limits.get(headers[name], ()) for name in features.select_dtypes(float)}
    if counts := [f"{len(cells)} in {name}" for name, cells in limits.items() if len(cells)]:
        notes.append(f"Values such as '>1700' were read as the limit: {format_list(counts)}.")
    return replace(cohort, notes=tuple(notes), issues=tuple(errors))


def _read_text_roles(table: RawTable, roles: Mapping[str, str], rows: pd.Index) -> pd.DataFrame:
    people = pd.DataFrame("", index=rows, columns=list(ROLES), dtype="str")
    for role, header in roles.items():
        cells = table.cells[header].loc[rows]
        people[role] = cells if role == "subject" else cells.mask(is_missing(cells), "")
    return people


def _read_people(
    numbers: NumberReader, roles: Mapping[str, str], schema: Schema, issues: list[ValidationIssue]
) -> pd.DataFrame:
    """Build the frame `Cohort.people` from the header of each role."""
    table = numbers.table
    people = _read_text_roles(table, roles, table.cells.index)
    issues += _check_summary_rows(table, roles.get("subject"))
    if "subject" in roles:
        with capture_errors(issues, "invalid-id"):
            people["subject"] = read_ids(table, roles["subject"])
    people["group"] = _merge_spellings(people["group"])
    if "site" in roles:
        people["site"] = _read_sites(table.cells[roles["site"]], people["site"], issues)
    if "qc" in roles:
        people["qc"] = parse_qc_verdicts(people["qc"], roles["qc"])
    for role in ("months", "last_stable_months", "window"):
        people[role] = _read_months(numbers, roles[role], issues) if role in roles else np.nan
    people["converted"] = (
        _read_events(numbers, roles["converted"], issues) if "converted" in roles else np.nan
    )
    with capture_errors(issues, "window"):
        people = convert_to_months(people, table, schema)
    return people


def _check_summary_rows(table: RawTable, header: str | None) -> list[ValidationIssue]:
    cells = table.cells.iloc[:, 0] if header is None else table.cells[header]
    return [
        ValidationIssue(
            "summary-row",
            f"'{text}' looks like a summary, not a person.",
            f"Delete the row, or add `filter={f'{cells.name}!={text}'!r}`. If it is a person, add "
            "`accept='summary-row'`.",
            rows=[row],
        )
        for row, text in cells[cells.str.fullmatch(_SUMMARY_ROW, case=False)].items()
    ]


def _merge_spellings(labels: pd.Series) -> pd.Series:
    """Give standard groups their standard name, and other labels one of the user's spellings."""
    names = {group: group for group in GROUPS}
    spellings = sorted(labels.unique())
    return labels.map({text: names.setdefault(normalise_group(text), text) for text in spellings})


def _read_sites(cells: pd.Series, sites: pd.Series, issues: list[ValidationIssue]) -> pd.Series:
    """'NA' is a site among other codes in capitals, such as 'EU'. Elsewhere it is missing."""
    if not (is_na := cells == "NA").any():
        return sites
    header = str(cells.name)
    if sites.str.fullmatch("([A-Z]{2,})?").all():
        cause = f"'NA' was read as a site ({is_na.sum()} people), like the other codes."
        resolution = f"If it means no site, set {format_setting(header, 'missing', ['NA'])}."
        sites = sites.mask(is_na, "NA")
    else:
        cause = f"'NA' was read as no site ({is_na.sum()} people)."
        setting = format_setting(header, "recode", {"NA": "site NA"})
        resolution = f"If it is a site's name, set {setting}."
    issues.append(ValidationIssue("site-na", cause, resolution, header, severity="applied"))
    return sites


def _read_months(numbers: NumberReader, header: str, issues: list[ValidationIssue]) -> np.ndarray:
    months = parse_numbers(numbers, header, issues)
    if len(negative := numbers.table.cells[header][months < 0]):
        setting = format_setting(header, "missing", list(negative.unique()[:5]))
        resolution = f"Correct it, or set {setting} if it is a code for no time."
        cause = "a time cannot be negative."
        issues.append(build_cell_issue("negative-time", cause, resolution, negative))
    return np.where(months < 0, np.nan, months)


def _read_events(numbers: NumberReader, header: str, issues: list[ValidationIssue]) -> np.ndarray:
    cells = numbers.table.cells[header]
    values, _ = numbers.read_leniently(header)
    events = cells.str.lower().map(_EVENT_WORDS).fillna(pd.Series(values, index=cells.index))
    is_valid = events.isin([0, 1, 2])
    if len(unknown := cells[~is_valid & ~is_missing(cells)]):
        examples, example = format_list(map(repr, unknown.unique())), unknown.iloc[0]
        cause = f"{examples} is not 1 (converted), 0 (did not) or 2 (competing event)."
        resolution = (
            f"If it means a conversion, set {format_setting(header, 'recode', {example: 1})}, and "
            "likewise 0 or 2. If it means that the outcome is unknown, set "
            f"{format_setting(header, 'missing', [example])}."
        )
        issues.append(build_cell_issue("unknown-event", cause, resolution, unknown))
    return events.where(is_valid).to_numpy(float)


def _read_features(
    numbers: NumberReader, headers: Mapping[str, str], schema: Schema, issues: list[ValidationIssue]
) -> pd.DataFrame:
    """Parse the features. Numeric ones fill one array, which avoids a copy of a large table."""
    index = numbers.table.cells.index
    values, numeric_names, categories = np.empty((len(headers), len(index))), list[str](), []
    for name, header in headers.items():
        column = parse_feature(numbers, header, schema.get_settings(header).type, issues)
        if isinstance(column, pd.Series):
            categories.append(column.rename(name))
        else:
            values[len(numeric_names)] = column
            numeric_names.append(name)
    frame = pd.DataFrame(values[: len(numeric_names)].T, index, numeric_names, copy=False)
    return pd.concat([frame, *categories], axis="columns")[list(headers)] if categories else frame


def read_categories(cells: pd.Series) -> pd.Series:
    """Return category names in lower case, NaN where missing."""
    is_negative = cells == "-"  # as in an amyloid status of + or -
    categories = cells.str.normalize("NFKC").str.lower().str.removesuffix(".")
    return categories.mask(is_missing(cells) & ~is_negative)


def parse_feature(
    numbers: NumberReader, header: str, column_type: str | None, issues: list[ValidationIssue]
) -> np.ndarray | pd.Series:
    """Return numbers, or categories if `column_type` says so or most values are text."""
    cells = numbers.table.cells[header]
    if column_type == "category":
        return read_categories(cells)
    problems: list[ValidationIssue] = []
    values = parse_numbers(numbers, header, problems)
    if problems and column_type is None:
        known = values[~np.isnan(values)]
        # A column with many distinct numbers is numeric, however many of its cells are text.
        if len(problems[0].rows) > len(known) and len(np.unique(known)) < _MIN_MEASUREMENT_LEVELS:
            return read_categories(cells)
    issues += problems
    return values


def parse_numbers(numbers: NumberReader, header: str, issues: list[ValidationIssue]) -> np.ndarray:
    """Return the column's numbers. Any other text is NaN, and is appended to `issues`."""
    with capture_errors(issues, "decimal-mark"):
        values, text = numbers.read_leniently(header)
        if len(text):
            examples = list(text.unique()[:5])
            resolution = (
                f"Correct it, or set {format_setting(header, 'missing', examples)} if it means no "
                f"value, or {format_setting(header, 'type', 'category')}."
            )
            cause = f"{format_list(map(repr, text.unique()))} is not a number."
            issues.append(build_cell_issue("not-a-number", cause, resolution, text))
        return values
    return np.full(len(numbers.table.cells), np.nan)


def read_required_numbers(numbers: NumberReader, header: str) -> pd.Series:
    """Return a column that a model knows as numbers. Text is an error."""
    cells = numbers.table.cells[header]
    if words := set(cells[cells.str.fullmatch("yes|no|true|false", case=False)]):
        recoding = {word: int(word[0] in "YyTt") for word in sorted(words)}
        setting = format_setting(header, "recode", recoding)
        raise numbers.table.build_error(
            f"'{header}' holds {format_list(map(repr, recoding))}, and the model was trained on "
            f"numbers. To read them as such, add {setting} to study.toml."
        )
    return pd.Series(numbers.read_column(header), cells.index)


def read_column_numbers(cohort: Cohort, header: str) -> pd.Series:
    """Return the numbers of any column, reusing a parsed feature. Text is an error."""
    for name in (name for name in cohort.features if cohort.headers.get(name) == header):
        if (column := cohort.features[name]).dtype == float and column.count():
            return column.rename(None)
    values = NumberReader(cohort.table, cohort.schema.decimal).read_column(header)
    return pd.Series(values, cohort.table.cells.index)[cohort.people.index]


def read_column_categories(cohort: Cohort, header: str) -> pd.Series:
    return read_categories(cohort.table.cells[header])[cohort.people.index]
