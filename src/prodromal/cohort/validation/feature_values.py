"""Validate the values of numeric features: missing codes, mixed units and mistyped cells."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.issues import Issues, ValidationIssue, format_acceptance, format_setting
from prodromal.cohort.participants import Participants
from prodromal.cohort.validation.header_rules import normalise_header
from prodromal.cohort.validation.value_statistics import ValueAnomaly, find_value_anomalies
from prodromal.errors import format_list

_SEX_HEADER = re.compile(r"(?:sex|gender|male|m f)$")
#: MMSE and MoCA end at 30, and may be adjusted for age or education.
_MAXIMA = {"age": 122, "mmse": 35, "moca": 35}
#: For quantities with two usual units: the factors between them, as from mmol/L to mg/dL.
_UNIT_FACTORS = {
    re.compile(rf"\b(?:{pattern})\b"): factors
    for pattern, factors in {
        r"weight|wt": (2.2,),
        r"height|waist": (2.54, 39.4),
        r"glucose|glu|fbg": (18.0,),
        r"chol\w*|[lh]dl": (38.7,),
        r"trig\w*|creat\w*": (88.5,),
        r"bilirubin": (17.1,),
        r"urate|uric acid": (59.5,),
        r"calcium": (4.0,),
        r"hb ?a1c|a1c": (6.8,),
        r"age|educ\w*": (12.0,),
    }.items()
}


def validate_feature_values(cohort: Cohort, participants: Participants) -> Issues:
    """Test only the rows that a method reads: a scan that failed QC may have any values."""
    return find_cohort_value_issues(participants.used_cohort)


def find_cohort_value_issues(cohort: Cohort) -> Issues:
    for issue in find_value_issues(cohort.features, cohort.headers):
        if not (issue.check == "mixed-units" and _is_sex_difference(issue, cohort)):
            yield issue


def has_both_units(cohort: Cohort, rows: pd.Index, issue: ValidationIssue) -> bool:
    """Return whether `issue` is of mixed units, and `rows` have values in each of the two."""
    if issue.check != "mixed-units":
        return False
    is_minority = _get_measured_rows(cohort, issue).intersection(rows).isin(issue.rows)
    return bool(is_minority.any() and not is_minority.all())


def _get_measured_rows(cohort: Cohort, issue: ValidationIssue) -> pd.Index:
    name = next(name for name in cohort.features if cohort.headers.get(name) == issue.column)
    return cohort.features[name].dropna().index


def _is_sex_difference(issue: ValidationIssue, cohort: Cohort) -> bool:
    """Return whether the rows of `issue` are one sex, as in a hormone, and the others not."""
    rows = _get_measured_rows(cohort, issue)
    return any(
        pd.crosstab(cohort.table.cells[header].loc[rows], rows.isin(issue.rows)).pipe(
            lambda counts: counts.idxmax().is_unique and counts.max().sum() >= 0.9 * len(rows)
        )
        for header in cohort.table.cells
        if _SEX_HEADER.search(normalise_header(header))
    )


def find_value_issues(features: pd.DataFrame, headers: Mapping[str, str]) -> Issues:
    """Test the numeric columns of `features`, whose index holds row numbers.

    `headers` maps a column's name to the table's header, where the two differ.
    """
    columns = get_numeric_columns(features)
    unit_factors = {name: _get_unit_factors(name) for name in columns}
    all_anomalies = find_value_anomalies(columns, unit_factors)
    for name in columns.keys() - all_anomalies.keys():
        if anomaly := _find_impossible_values(name, columns[name]):
            all_anomalies[name] = [anomaly]
    for name in filter(all_anomalies.__contains__, columns):
        anomalies = all_anomalies[name]
        header, values = headers.get(name, name), columns[name]
        if codes := [anomaly for anomaly in anomalies if anomaly.kind == "missing-code"]:
            rows = features.index[np.isin(values, [code.low for code in codes])]
            yield _build_code_issue(codes, header, rows.tolist())
        for anomaly in anomalies:
            if anomaly.kind != "missing-code":
                yield _build_range_issue(anomaly, header, features[name][anomaly.get_mask(values)])


def _find_impossible_values(name: str, values: np.ndarray) -> ValueAnomaly | None:
    """Find a few values above the maximum of a known scale. Many mean that the scale is another."""
    text = normalise_header(name.rpartition(".")[2])
    maximum = _MAXIMA.get(text.removesuffix(" total").removesuffix(" score"))
    if maximum is None:
        return None
    impossible, others = values[values > maximum], values[values <= maximum]
    if not 0 < len(impossible) <= len(others) / 20:
        return None
    expected_range = (others.min(), others.max())
    return ValueAnomaly("outlier", impossible.min(), impossible.max(), 0.0, expected_range)


def _get_unit_factors(name: str) -> tuple[float, ...]:
    text = normalise_header(name)
    return next((factors for regex, factors in _UNIT_FACTORS.items() if regex.search(text)), ())


def get_numeric_columns(features: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the numeric columns of `features` as arrays, without copying them."""
    return {
        str(name): column.to_numpy() for name, column in features.items() if column.dtype == float
    }


def _format_range(low: float, high: float) -> str:
    return f"from {low:.7g} to {high:.7g}"


def _build_code_issue(codes: list[ValueAnomaly], header: str, rows: list[int]) -> ValidationIssue:
    values = sorted(int(code.low) if code.low.is_integer() else code.low for code in codes)
    return ValidationIssue(
        "missing-code",
        f"{format_list(values)} looks like a code for a missing value, and not like the other "
        f"values, which range {_format_range(*codes[-1].expected_range)}.",
        f"Empty these cells, or add {format_setting(header, 'missing', values)} to study.toml. If "
        f"they are measurements, add {format_acceptance('missing-code', header)}.",
        header,
        rows,
    )


def _build_range_issue(anomaly: ValueAnomaly, header: str, values: pd.Series) -> ValidationIssue:
    rows, expected_range = values.index.tolist(), _format_range(*anomaly.expected_range)
    if anomaly.kind == "mixed-units":
        factor = max(anomaly.factor, 1 / anomaly.factor)
        factor_text = f"{factor:,.{int(factor < 10)}f}"
        cause = (
            f"the column seems to mix two units, a factor of about {factor_text} apart: "
            f"{len(rows)} values range {_format_range(anomaly.low, anomaly.high)}, and the others "
            f"{expected_range}."
        )
        resolution = "Convert them to one unit."
    else:
        cause = (
            f"{format_list(f'{value:.7g}' for value in values)} looks mistyped or in another unit: "
            f"the other values range {expected_range}."
        )
        resolution = f"Correct or empty the cell{'s' * (len(rows) > 1)}."
    acceptance = format_acceptance(anomaly.kind, header)
    resolution += f" If the values are correct, add {acceptance} to study.toml."
    return ValidationIssue(anomaly.kind, cause, resolution, header, rows)
