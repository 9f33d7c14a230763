"""The tables of participants: by group, by cohort, and by completeness of follow-up."""

import re

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.features import MIN_SUBJECT_COUNT, find_absent_modalities
from prodromal.cohort.groups import normalise_group
from prodromal.cohort.incidence import CENSORED
from prodromal.cohort.participants import Participants
from prodromal.cohort.reader import read_column_categories, read_column_numbers
from prodromal.cohort.strata import read_demographics
from prodromal.cohort.validation.header_rules import is_post_baseline_header
from prodromal.errors import InputError
from prodromal.evaluation.result import Evaluation
from prodromal.files.tables import get_header_key
from prodromal.report.rendering import format_count, format_number

_DEVELOPMENT_TITLE = "Development beside validation"

_DESCRIPTOR_PATTERN = re.compile(
    r"(demographics|cognition|cognitive)\..+|(clinical\.|_)?"
    r"(educ(ation)?|apoe.?4?|(mmse|moca|ace|faq)(_(score|total|bl|baseline))?|(cdr|adas|ravlt).*)"
)
_MAX_DESCRIPTOR_COUNT = 14
_MAX_LEVEL_COUNT = 6


def describe_groups(participants: Participants) -> pd.DataFrame:
    """Return a table of formatted statistics, such as '75.2 ± 7.4', with a column per group."""
    cohort, task = participants.cohort, participants.task
    # Show each group under the user's label, such as 'Control' for 'CN'.
    user_labels = {normalise_group(group): group for group in task.positive + task.negative}
    groups = cohort.people["group"].replace(user_labels)
    target, auxiliary = participants.target, participants.auxiliary
    roles = np.select([target & auxiliary, target], ["target and auxiliary", "target"], "auxiliary")
    classes = np.where(participants.positive, "positive", "negative")
    rows = {
        "Role": pd.Series(roles, groups.index).groupby(groups).first(),
        "Class": pd.Series(classes, groups.index).groupby(groups).first(),
        "People": groups.value_counts().map(format_count),
    }
    columns = _read_descriptors(cohort)
    if not task.diagnostic:
        columns["months to conversion or last visit"] = cohort.people["months"]
    for name, values in (columns | _read_sites(cohort)).items():
        for label, row in _encode_rows(name, values).items():
            rows[label] = _format_cells(row, groups)
    for modality, missing_mask in find_absent_modalities(cohort).items():
        if missing_mask.any():
            rows[f"without {modality}"] = _format_cells(missing_mask, groups)
    order = np.lexsort([~participants.positive, ~target])
    return pd.DataFrame(rows).T[list(groups.iloc[order].unique())].fillna("–")


def compare_populations(result: Evaluation) -> dict[str, pd.DataFrame]:
    """Return, by title, the tables that set two groups of people side by side."""
    tables, scored = {}, result.scored_cohort
    if trained := result.trained:
        cohorts = trained.cohort.take(trained.target), scored
        first, second = map(_read_descriptors_by_key, cohorts)
        columns = {key: [first[key], second[key]] for key in first if key in second}
        sizes = {"Development": len(cohorts[0]), "Validation": len(scored)}
        if columns and min(sizes.values()) >= MIN_SUBJECT_COUNT:
            tables[_DEVELOPMENT_TITLE] = _compare_groups(columns, sizes)
    elif result.design == "validation" and len(table := _compare_with_profile(result)):
        tables[_DEVELOPMENT_TITLE] = table
    times, outcomes = result.follow_up.times, result.follow_up.outcomes
    if times and outcomes:
        cohort, is_dropout = (
            result.at_risk_cohort,
            (times.events == CENSORED) & (outcomes.weights == 0),
        )
        masks = {"Completed": ~is_dropout, "Dropped out": is_dropout}
        sizes = {name: int(mask.sum()) for name, mask in masks.items()}
        columns = {
            name: [values[mask] for mask in masks.values()]
            for name, values in (_read_descriptors(cohort) | _read_sites(cohort)).items()
            if values.notna().any()
        }
        if columns and min(sizes.values()) >= MIN_SUBJECT_COUNT:
            tables["Completers beside dropouts"] = _compare_groups(columns, sizes)
    return tables


def _compare_groups(columns: dict[str, list[pd.Series]], sizes: dict[str, int]) -> pd.DataFrame:
    """Tabulate each column's two parts, and their standardised mean difference."""
    groups = pd.Series(np.repeat(list(sizes), list(sizes.values())))
    rows = {"People": pd.Series(sizes).astype("str")}
    for name, parts in columns.items():
        if parts[0].dtype != parts[1].dtype:  # numbers in one table, and text in the other
            continue
        for label, values in _encode_rows(name, pd.concat(parts, ignore_index=True)).items():
            rows[label] = cells = _format_cells(values, groups)
            is_exact = len(cells) == 2 and not cells.str.contains("[<>]").any()
            if is_exact and values.dtype in (float, bool):
                moments = values.groupby(groups).agg(["mean", "std"]).loc[list(sizes)]
                cells["SMD"] = _format_difference(*moments.to_numpy(float).T)
    return pd.DataFrame(rows).T.reindex(columns=[*sizes, "SMD"]).astype("str").fillna("–")


def _compare_with_profile(result: Evaluation) -> pd.DataFrame:
    """Compare the scored people with the summary that a saved model holds of its features."""
    cohort, record = result.scored_cohort, result.fold_results[0].model.training
    sizes, rows = record.target_sizes, {}
    if not (profile := record.class_profile) or min(*sizes, len(cohort)) < MIN_SUBJECT_COUNT:
        return pd.DataFrame()
    features = {header: name for name, header in cohort.headers.items()}
    for header, values in _read_descriptors(cohort).items():
        moments = profile.moments.get(features.get(header, ""))
        if moments and _is_measurement(values) and values.count() >= MIN_SUBJECT_COUNT:
            means, deviations = np.reshape(moments, (2, 2))
            mean = np.average(means, weights=sizes)
            deviation = np.sqrt(np.average(deviations**2 + (means - mean) ** 2, weights=sizes))
            pairs = np.array([[mean, deviation], [values.mean(), values.std()]])
            cells = [_format_moments(pair[0], pair[1], deviation or 1) for pair in pairs]
            rows[f"{header}, mean ± SD"] = [*cells, _format_difference(*pairs.T)]
    people = {"People": [str(sum(sizes)), str(len(cohort)), "–"]} if rows else {}
    return pd.DataFrame(people | rows, index=["Development", "Validation", "SMD"]).T


def _format_difference(means: np.ndarray, deviations: np.ndarray) -> str:
    scale = np.sqrt((deviations**2).mean())
    return format_number((means[1] - means[0]) / scale if scale else np.nan)


def _read_descriptors(cohort: Cohort) -> dict[str, pd.Series]:
    """Return age, sex, education and baseline test scores by header, features or not."""
    features = {header: name for name, header in cohort.headers.items()}
    headers = [str(values.name) for values in read_demographics(cohort).values()]
    headers += (
        header
        for header in cohort.table.cells
        if any(
            map(_DESCRIPTOR_PATTERN.fullmatch, [get_header_key(header), features.get(header, "")])
        )
        and not is_post_baseline_header(header)
    )
    columns = {}
    for header in list(dict.fromkeys(headers))[:_MAX_DESCRIPTOR_COUNT]:
        try:
            columns[header] = read_column_numbers(cohort, header)
        except InputError:
            columns[header] = read_column_categories(cohort, header)
    return columns


def _read_descriptors_by_key(cohort: Cohort) -> dict[str, pd.Series]:
    """Return the descriptors under names that are equal for 'Age' and 'demographics.age'."""
    columns = _read_descriptors(cohort).items()
    return {get_header_key(header).split(".", 1)[-1]: values for header, values in columns}


def _read_sites(cohort: Cohort) -> dict[str, pd.Series]:
    return {"site": cohort.people["site"].replace("", np.nan)}


def _is_measurement(values: pd.Series) -> bool:
    """Two values up to 2 are category codes. Two larger ones are measurements, such as months."""
    count = values.nunique()
    return values.dtype == float and count > 1 and (count > 2 or values.max() > 2)


def _encode_rows(name: str, values: pd.Series) -> dict[str, pd.Series]:
    """Return a column's table rows by label: measurements, masks to count, or many categories."""
    observed = values.dropna()
    if _is_measurement(values):
        rows = {f"{name}, mean ± SD": observed}
    elif observed.nunique() > _MAX_LEVEL_COUNT:
        rows = {f"{name}, number of values": observed}
    else:
        counts = observed.value_counts().sort_index()
        frequent = counts.index[counts >= MIN_SUBJECT_COUNT]
        rows = {
            f"{name}: {level:{'g' if values.dtype == float else ''}}": observed == level
            for level in (frequent[-1:] if len(counts) == 2 else frequent)
        }
    if rows and len(values) - len(observed) >= MIN_SUBJECT_COUNT:
        rows[f"{name}, missing"] = values.isna()
    return rows


def _format_cells(values: pd.Series, groups: pd.Series) -> pd.Series:
    """Summarise a row of `_encode_rows` in each group that is large enough to identify nobody."""
    cells = {}
    for group, rows in values.groupby(groups):
        if len(rows) < MIN_SUBJECT_COUNT:
            continue
        if values.dtype == bool:
            count = format_count(rows.sum(), len(rows))
            cells[group] = f"{count} ({rows.mean():.0%})" if count.isdigit() else count
        elif values.dtype == float:
            cells[group] = _format_moments(rows.mean(), rows.std(), values.std())
        else:
            cells[group] = str(rows.nunique())
    return pd.Series(cells, dtype="str")


def _format_moments(mean: float, deviation: float, scale: float) -> str:
    digits = max(1, 1 - int(np.floor(np.log10(scale))))
    return f"{mean:.{digits}f} ± {deviation:.{digits}f}"
