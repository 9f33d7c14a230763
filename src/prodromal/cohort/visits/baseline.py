"""Select each person's baseline value of each feature, and apply row filters at baseline."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from prodromal.cohort.studies.options import ReaderOptions
from prodromal.cohort.visit_records import DAYS_PER_UNIT, HEAD_SIZE, VisitRecords, is_time_invariant
from prodromal.cohort.visits.config import DAYS_PER_MONTH, CohortConfig
from prodromal.cohort.visits.timeline import NO_DATE
from prodromal.cohort.visits.volumes import MM3_PER_ML, divide_by_row_head_size, divide_columns
from prodromal.errors import format_list
from prodromal.files.tables import RawTable

_SORT_KEYS = ["distance", "is_after", "table", "preference", "content_hash"]


def select_candidates(
    table: VisitRecords, people: pd.DataFrame, config: CohortConfig, notes: list[str]
) -> VisitRecords:
    """Return the rows that can serve as baseline for `people`, with `distance` and `is_after`.

    A row must lie within the gap, and before the visit that first found a later stage.
    """
    rows = table.rows[table.rows["person"].isin(people.index)]
    offset = rows["day"] - rows["person"].map(people["baseline"])
    is_near = (offset.abs() / DAYS_PER_MONTH).round(1) <= config.gap
    # The tests behind a diagnosis are often dated some days before it.
    lead_days = rows["person"].map(people["worsened"]) - rows["day"]
    is_near &= ~((lead_days <= 0) | ((lead_days < DAYS_PER_MONTH) & (lead_days < offset)))
    is_usable = is_near | rows["timeless"]
    notes += _build_selection_notes(table, rows.assign(is_usable=is_usable), config)
    distance = offset.abs().fillna(config.gap * DAYS_PER_MONTH)
    rows = rows.assign(distance=distance, is_after=offset > 0)
    # Sex, say, is often recorded at an enrolment long before the first diagnosis.
    invariant_names = list(filter(is_time_invariant, table.values))
    is_earlier = ~is_usable & (offset < 0) & bool(invariant_names)
    values = table.values.loc[rows.index[is_usable | is_earlier]]
    if is_earlier.any():
        varying = values.drop(columns=invariant_names).loc[rows.index[is_usable]]
        values = values[invariant_names].join(varying)[values.columns]
    return replace(table, rows=rows[is_usable | is_earlier], values=values)


def _build_selection_notes(
    table: VisitRecords, rows: pd.DataFrame, config: CohortConfig
) -> list[str]:
    notes = []
    has_values = table.values.drop(columns="site", errors="ignore").notna().any(axis="columns")
    rows = rows[has_values.loc[rows.index]]
    timeless_count = rows["timeless"].sum()
    if timeless_count and not table.has_diagnoses and not all(map(is_time_invariant, table.values)):
        notes.append(f"{table.name} gives no times for {timeless_count:,} rows: taken as baseline.")
    if missed_count := rows["person"].nunique() - rows.loc[rows["is_usable"], "person"].nunique():
        undated_count = (rows["day"].isna() & ~rows["timeless"]).sum()
        notes.append(
            f"{table.name}: {missed_count:,} people have values, but none within {config.gap:g} "
            "months of baseline (`gap`) and before progression."
            + f" {undated_count:,} rows have no date, nor a known visit code."
            * bool(undated_count)
        )
    return notes


def rank_rows(candidates: Sequence[VisitRecords]) -> pd.DataFrame:
    """Concatenate the candidates' `rows`, best first, indexed by (table index, row number)."""
    parts = [
        # Ties are broken by content, so that the order of rows never matters.
        table.rows.assign(
            table=index,
            content_hash=pd.util.hash_pandas_object(table.values.assign(_=0), index=False),
        )
        for index, table in enumerate(candidates)
    ]
    return pd.concat(parts, keys=range(len(parts))).sort_values(_SORT_KEYS)


def concatenate_values(frames: Sequence[pd.DataFrame], ranked_rows: pd.DataFrame) -> pd.DataFrame:
    """Concatenate one frame for each table, in the order of `ranked_rows`."""
    return pd.concat(frames, keys=range(len(frames))).reindex(ranked_rows.index)


def _select_nearest(frames: Sequence[pd.DataFrame], ranked_rows: pd.DataFrame) -> pd.DataFrame:
    """Return each person's best-ranked value of each column."""
    return concatenate_values(frames, ranked_rows).groupby(ranked_rows["person"]).first()


def compute_baseline_values(
    candidates: Sequence[VisitRecords], ranked_rows: pd.DataFrame, notes: list[str]
) -> pd.DataFrame:
    """Return each person's baseline values, with volumes as fractions of head size."""
    results = [
        divide_by_row_head_size(_average_replicates(table), table.volumes) for table in candidates
    ]
    frames = [frame for frame, _ in results]
    head_sizes = _select_nearest([frame.filter([HEAD_SIZE]) for frame in frames], ranked_rows)
    for index, (frame, undivided) in enumerate(results):
        if undivided and head_sizes.notna().any(axis=None):
            divisors = candidates[index].rows["person"].map(head_sizes[HEAD_SIZE]) * MM3_PER_ML
            frames[index] = divide_columns(frame, undivided, divisors)
        elif undivided:
            notes.append(
                f"No table gives head size, so {format_list(undivided)} are not adjusted. "
                "Name it with `head_size_column`."
            )
    return _select_nearest(frames, ranked_rows)


def _average_replicates(table: VisitRecords) -> pd.DataFrame:
    """Average the numbers of one visit. Unequal ones pass validation only if accepted."""
    keys = table.rows[["person", "day"]]
    numbers = table.values.select_dtypes(float)
    if table.is_ranked or table.has_study_format or numbers.empty or not keys.duplicated().any():
        return table.values
    groups = numbers.groupby([keys["person"], keys["day"]], dropna=False)
    is_unequal = groups.transform("min") < groups.transform("max")
    means = groups.transform("mean").where(is_unequal, numbers)
    return table.values.drop(columns=numbers.columns).join(means)


def finalise_values(
    values: pd.DataFrame, tables: Sequence[VisitRecords], people: pd.DataFrame, notes: list[str]
) -> pd.DataFrame:
    """Return `values` with a row for each of `people`, and with ages from birth dates."""
    values = values.reindex(people.index)
    births = pd.concat([table.rows[["person", "birth"]] for table in tables])
    baseline_days = people["baseline"].where(people["baseline"] > NO_DATE / 2)
    age_days = baseline_days - births.groupby("person")["birth"].min().reindex(people.index)
    if (ages := (age_days / DAYS_PER_UNIT["years"]).round(1)).notna().any():
        values["demographics.age"] = values.get("demographics.age", ages).fillna(ages)
    empty = [name for name in values if values[name].isna().all()]
    if features := [name for name in empty if "." in name]:
        notes.append(f"Nobody has a baseline value of {format_list(features)}.")
    # Empty features stay, since a model needs their columns even for a batch without the test.
    return values.drop(columns=[name for name in empty if name not in features])


def find_filter_failures(
    tables: Sequence[VisitRecords],
    people: pd.DataFrame,
    values: pd.DataFrame,
    config: CohortConfig,
    options: ReaderOptions,
) -> pd.Series:
    """Return the first filter that each of `people` fails at baseline, or "".

    A filter on no table's column applies to the baseline `values`, such as a derived age.
    """
    reasons = pd.Series("", people.index, dtype="str")
    masks = [replace(item, values=item.filter_matches.reindex(item.rows.index)) for item in tables]
    candidates = [select_candidates(table, people, config, []) for table in masks]
    matches = _select_nearest([table.values for table in candidates], rank_rows(candidates))
    name = format_list(table.name for table in tables)
    for row_filter in reversed(options.row_filters):
        if row_filter.text in matches:
            match = matches[row_filter.text].reindex(people.index)
            is_match = (match == 1) | (match.isna() & (row_filter.comparison == "!="))
        else:
            table = RawTable(name, values.astype("str").fillna(""))
            is_match = row_filter.match_rows(table, replace(options.schema, decimal="."))
        reasons = reasons.where(is_match, row_filter.exclusion_reason)
    return reasons
