"""Build a labelled cohort from study files, and save it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.config import (
    CONFIG_FILE,
    Config,
    format_config,
    load_config,
    merge_options,
    to_list,
)
from prodromal.cohort.groups import DEATH
from prodromal.cohort.issues import ValidationIssue, capture_errors, raise_errors
from prodromal.cohort.reader import TableSource, read_cohort
from prodromal.cohort.studies.format_detection import ParsedTables, parse_tables
from prodromal.cohort.studies.options import ReaderOptions
from prodromal.cohort.tasks import Groups
from prodromal.cohort.temporal_leakage import find_follow_up_summaries
from prodromal.cohort.tracers import DEFAULT_TRACER
from prodromal.cohort.validation.registry import collect_visit_issues
from prodromal.cohort.validation.visit_tables import VisitTables
from prodromal.cohort.visit_records import VisitRecords
from prodromal.cohort.visits import baseline, participant_flow
from prodromal.cohort.visits.config import CohortConfig
from prodromal.cohort.visits.id_matching import match_subjects
from prodromal.cohort.visits.labels import apply_given_labels, label_subjects
from prodromal.cohort.visits.scans import find_scans
from prodromal.cohort.visits.timeline import NO_DATE, assign_days
from prodromal.cohort.visits.volumes import unify_volume_units
from prodromal.errors import InputError, format_list, render_options
from prodromal.files.csv_writer import write_csv
from prodromal.files.dates import format_iso_dates
from prodromal.files.manifest import Output

type Names = str | Sequence[str] | None


@dataclass(frozen=True)
class BuiltCohort:
    """The result of `build_cohort`. Printing it gives `summary`.

    Attributes
    ----------
    table : DataFrame
        The cohort table: one row for each included person, with times in months.
    people : DataFrame
        One row for everyone in the input, with their outcome or the reason for excluding them.
    summary : str
        The counts of groups, exclusions and missing values, and the assumptions made.
    inputs : tuple of Path
        The files that were read.
    config : dict
        The options that repeat the run.
    """

    table: pd.DataFrame
    people: pd.DataFrame
    summary: str
    inputs: tuple[Path, ...] = ()
    config: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str:
        table = self.table.to_html(max_rows=10, max_cols=12, index=False)
        return f"<pre>{escape(self.summary)}</pre>{table}"

    @property
    def cohort(self) -> Cohort:
        """The table as `evaluate` and `train` take it."""
        return read_cohort(self.table)

    def save(self, path: str | Path) -> list[Path]:
        """Write the table, the people and the summary, and return those three paths.

        Also writes the options to NAME_study.toml, unless that file is the run's `config`.
        """
        output = build_cohort_output(Path(path), self.inputs)
        paths = [output.directory / name for name in output.names]
        directory = paths[0].parent.resolve()
        table = self.table.copy()
        for role in {"t1", "pet"} & set(table):
            table[role] = table[role].map(lambda scan: _make_relative(scan, directory), "ignore")
        with output.stage() as staging_directory:
            write_csv(table, staging_directory / paths[0].name)
            write_csv(self.people, staging_directory / paths[1].name)
            summary = render_options(self.summary) + "\n"
            (staging_directory / paths[2].name).write_text(summary, "utf-8", "replace")
            for config_path in paths[3:]:
                text = self._format_config(config_path.name, directory)
                (staging_directory / config_path.name).write_text(text, "utf-8", errors="replace")
        return paths[:3]

    def _format_config(self, file_name: str, directory: Path) -> str:
        options = dict(self.config)
        if "tables" in options:
            options["tables"] = [_make_relative(path, directory) for path in options["tables"]]
        if "scans" in options:
            options["scans"] = _make_relative(options["scans"], directory)
        return format_config(options, f"Repeat with: prodromal cohort --config {file_name} -o CSV")


def build_cohort(
    visits: TableSource | None = None,
    *more_tables: TableSource,
    config: Config = None,
    window: float | None = None,
    tolerance: float | None = None,
    gap: float | None = None,
    reversions: str | None = None,
    any_dementia: bool | None = None,
    scans: str | Path | None = None,
    tracer: str | None = None,
    subject_column: Names = None,
    date_column: Names = None,
    time_column: Names = None,
    time_unit: str | None = None,
    visit_column: Names = None,
    diagnosis_column: Names = None,
    diagnosis: Mapping[str, Groups] | None = None,
    visit_schedule: Mapping[str, float] | None = None,
    event_column: Names = None,
    event_time_column: Names = None,
    death_column: Names = None,
    site_column: Names = None,
    head_size_column: Names = None,
    analyte_column: Names = None,
    modality: Mapping[str, Names] | None = None,
    exclude_columns: Names = None,
    filter: Names = None,
    accept: Names = None,
    volumes: Names = None,
    trust: Names = None,
    day_first: bool | None = None,
    sheet: Names = None,
    hidden_rows: str | None = None,
    decimal: str | None = None,
) -> BuiltCohort:
    """Label people from their history of diagnoses, and select their baseline features.

    Parameters
    ----------
    visits, *more_tables : path or DataFrame
        The tables of one study, BIDS directories, or a REDCap data dictionary. The default is the
        `tables` of `config`.
    config : path or dict, optional
        A study.toml, or its content. The other keywords override it.
    window : float, default 36
        The months within which a conversion counts as progression.
    tolerance : float, default 3
        The months by which the closing visit may miss the window's end.
    gap : float, default 3
        The maximum months between baseline and a measurement.
    reversions : {"unknown", "first", "exclude"}, default "unknown"
        The rule for a progression that a later visit withdraws.
    any_dementia : bool, default False
        Count every dementia as conversion, and not only Alzheimer's.
    scans : path, optional
        A BIDS directory or an ADNI download, from which to select each person's baseline scans.
    tracer : str, default "FDG"
        The PET tracer to select from `scans`.
    subject_column, date_column, visit_column, diagnosis_column : str or list of str, optional
        The headers of the ID, the date, the visit code and the diagnosis, if they are not
        recognised. Each `*_column` takes several headers, for tables that differ.
    time_column : str or list of str, optional
        The header of a time since any origin, in place of a date.
    time_unit : {"days", "weeks", "months", "years"}, optional
        The unit of `time_column`, and then of `death_column` too.
    visit_schedule : dict, optional
        The months since baseline of visits that have a name and no date, as in `{"v2": 12}`.
    event_column, event_time_column : str or list of str, optional
        The headers of a flag for dementia at any time, and of the age, time or date of it.
    death_column, site_column, head_size_column, analyte_column : str or list of str, optional
        The headers of the date of death, the site, the intracranial volume, and the test's name
        in a table with one row a test.
    diagnosis : dict, optional
        The cell values of each stage, as in `{"MCI": ["2"], "AD": ["3"]}`.
    volumes : str or list of str, optional
        Patterns of the features to divide by head size. By default their names decide.
    trust : str or list of str, optional
        Patterns of features that were known at their visit, although they seem to be later ones.
    day_first : bool, optional
        Whether 01/02/2024 is 1 February, if the other dates do not show it.
    sheet : str or list of str, optional
        One worksheet for each workbook, in order.
    modality, exclude_columns, filter, accept, hidden_rows, decimal : optional
        As in `read_cohort`. A person must meet `filter` at baseline.

    Returns
    -------
    BuiltCohort
    """
    options = dict(locals())
    del options["visits"], options["more_tables"], options["config"]
    options = merge_options(load_config(config, "cohort"), options)
    inputs = to_list(options.get("tables")) if visits is None else [visits, *more_tables]
    if not inputs:
        raise InputError("No table was given, and config has no `tables`. Give their paths.")
    if options.get("tracer") and "scans" not in options:
        raise InputError("`tracer` applies only with `scans`. Leave it out.")
    cohort_config = CohortConfig.from_options(options)
    reader_options = ReaderOptions.from_options(options, cohort_config.gap)
    issues: list[ValidationIssue] = []
    with capture_errors(issues, "invalid-table"):
        parsed = parse_tables(inputs, reader_options, issues)
        try:
            results = _build_tables(parsed, options, cohort_config, reader_options, issues)
        except InputError:
            raise_errors(
                issues
            )  # unreadable cells may have caused this error, so report them first
            raise
    raise_errors(issues)
    saved_options = asdict(cohort_config) | reader_options.export() | _export_paths(inputs, options)
    if "window" not in options and any(table.labels is not None for table in parsed.records):
        del saved_options["window"]
    config_files = [Path(config)] if isinstance(config, str | os.PathLike) else []
    return BuiltCohort(*results, (*parsed.files, *config_files), saved_options)


def _export_paths(inputs: Sequence[TableSource], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options `tables`, unless one is a DataFrame, and `scans` with its `tracer`."""
    paths = [str(Path(item).absolute()) for item in inputs if not isinstance(item, pd.DataFrame)]
    exported: dict[str, Any] = {"tables": paths} if len(paths) == len(inputs) else {}
    if "scans" in options:
        exported["scans"] = str(Path(options["scans"]).absolute())
        exported["tracer"] = options.get("tracer") or DEFAULT_TRACER
    return exported


def _build_tables(
    parsed: ParsedTables,
    options: Mapping[str, Any],
    config: CohortConfig,
    reader_options: ReaderOptions,
    issues: list[ValidationIssue],
) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """Return the cohort table, the table of people and the summary."""
    tables = list(map(unify_volume_units, parsed.records))
    notes: list[str] = []
    if not (logs := [table for table in tables if table.has_diagnoses]):
        raise InputError(f"{tables[0].name}: no row has a diagnosis. Check the file.")
    # "calendar" sorts before "study", and so takes precedence.
    time_origin = min((table.time_origin for table in logs if table.time_origin), default=None)
    if "scans" in options:
        tracer = options.get("tracer") or DEFAULT_TRACER
        scans, notes = find_scans(Path(options["scans"]), tracer, time_origin)
        tables.append(scans)
    tables, subjects = match_subjects(tables, parsed.study)
    tables = assign_days(tables, time_origin, notes)
    people = _label_all_subjects(tables, subjects, config)
    included = people[people["left_out"] == ""]
    if reader_options.row_filters and len(included):
        _, values = _select_baseline(tables, subjects, included, config, [])
        people.loc[included.index, "left_out"] = baseline.find_filter_failures(
            tables, included, values, config, reader_options
        )
        included = people[people["left_out"] == ""]
    visits, values = _select_baseline(tables, subjects, included, config, notes)
    issues += collect_visit_issues(visits, reader_options.schema)
    if included.empty:
        counts = people["left_out"].value_counts()
        reasons = format_list(f"{reason} ({count})" for reason, count in counts.items())
        raise InputError(f"{tables[0].name}: everyone is left out: {reasons}.")
    summaries = find_follow_up_summaries(values, included, tables, parsed.untrusted_features)
    values = values.drop(columns=list(summaries))
    notes += [
        f"{name} is no feature: it tells {outcome}. If it is fair, name it with `trust`."
        for name, outcome in summaries.items()
    ]
    notes += [str(issue) for issue in issues]
    outcomes = _select_outcomes(included, tables, config.window, "window" in options)
    return (
        _build_cohort_table(included, outcomes, values, has_dates=time_origin == "calendar"),
        participant_flow.build_people_table(people, values, visits.baseline_rows),
        participant_flow.format_summary(people, values, config, parsed.notes, notes),
    )


def _label_all_subjects(
    tables: Sequence[VisitRecords], subjects: pd.Series, config: CohortConfig
) -> pd.DataFrame:
    """Return the labels of everyone in any table."""
    rows = pd.concat([table.rows for table in tables], ignore_index=True)
    deaths = rows.dropna(subset="death")
    events = pd.concat([rows[rows["stage"] != ""], deaths.assign(day=deaths["death"], stage=DEATH)])
    people = label_subjects(events[["person", "day", "stage"]].reset_index(drop=True), config)
    people = people.reindex(subjects.index).assign(subject=subjects)
    people["left_out"] = people["left_out"].fillna("no diagnosis")
    for table in tables:
        if table.labels is not None:
            if (is_repeated := table.rows["person"].duplicated()).any():
                subject = table.rows.loc[is_repeated, "subject"].iloc[0]
                raise InputError(f"{table.name}: '{subject}' has two labels. Keep one row.")
            people = apply_given_labels(people, table.labels.set_axis(table.rows["person"]))
    return people


def _select_baseline(
    tables: Sequence[VisitRecords],
    subjects: pd.Series,
    people: pd.DataFrame,
    config: CohortConfig,
    notes: list[str],
) -> tuple[VisitTables, pd.DataFrame]:
    """Return the input of the validators, and the baseline values of `people`."""
    candidates = [baseline.select_candidates(table, people, config, notes) for table in tables]
    rows = baseline.rank_rows(candidates)
    features = [table.values.filter(like=".") for table in candidates]
    visits = VisitTables(tables, subjects, rows, baseline.concatenate_values(features, rows))
    values = baseline.compute_baseline_values(candidates, rows, notes)
    return visits, baseline.finalise_values(values, tables, people, notes)


def _select_outcomes(
    people: pd.DataFrame, tables: Sequence[VisitRecords], window: float, is_window_given: bool
) -> pd.DataFrame:
    """Return the outcome columns. A table of labels keeps those that it has."""
    names = ["group", "months", "converted", "window", "last_stable_months"]
    for table in tables:
        if table.labels is not None:
            names = list(dict.fromkeys([*table.labels, *["window"] * is_window_given]))
            if is_window_given and "window" in people and (people["window"] != window).any():
                raise InputError(f"{table.name}: its labels have another window. Omit `window`.")
    if "window" not in people:
        people = people.assign(window=int(window) if window % 1 == 0 else window)
    return people.astype({"converted": "Int64"})[names]


def _build_cohort_table(
    people: pd.DataFrame, outcomes: pd.DataFrame, values: pd.DataFrame, *, has_dates: bool
) -> pd.DataFrame:
    table = people[["subject"]].join(outcomes)
    if has_dates and (days := people["baseline"].where(people["baseline"] > NO_DATE / 2)).count():
        table["baseline_date"] = format_iso_dates(days)
    order = sorted(values, key=lambda name: ("." in name, name))
    return table.join(values[order]).reset_index(drop=True)


def build_cohort_output(path: Path, inputs: Sequence[Path]) -> Output:
    """Return the table, the people, the summary and, unless it is an input, the options file."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: the cohort is written as CSV, so `output` must end in .csv.")
    names = [path.name, f"{path.stem}_people.csv", f"{path.stem}_summary.txt"]
    config_path = path.with_name(f"{path.stem}_{CONFIG_FILE}")
    if config_path.resolve() not in map(Path.resolve, inputs):
        names.append(config_path.name)
    return Output("cohort", path.parent, names, inputs)


def _make_relative(path: str, directory: Path) -> str:
    """Return `path` relative to `directory`, if the two are on one drive."""
    target = Path(path).parent.resolve() / Path(path).name
    is_same_drive = target.drive == directory.drive
    return Path(os.path.relpath(target, directory) if is_same_drive else target).as_posix()
