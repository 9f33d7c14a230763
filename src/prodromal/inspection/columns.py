"""Describe the columns of a table, and suggest settings for those that have none."""

import re
from typing import Any

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality, is_id_header
from prodromal.cohort.groups import get_stage
from prodromal.cohort.reader import parse_feature
from prodromal.cohort.schema import ROLES
from prodromal.cohort.studies.format_detection import has_visit_shape
from prodromal.cohort.validation.header_rules import find_post_baseline_headers
from prodromal.errors import format_list
from prodromal.files.dates import contains_dates
from prodromal.files.numbers import NumberReader

_FEATURE, _UNUSED = "feature", "unused"
#: A table with more columns is summarised by modality.
_MAX_LISTED_COLUMNS = 40
_MAX_CATEGORY_COUNT = 20
_EVENT_HEADER = re.compile(r"progress|conver|event|status|outcome", re.IGNORECASE)
_TIME_HEADER = re.compile(r"(?<![a-z])(months?|years?|days?|time)(?![a-z])", re.IGNORECASE)
_VISIT_HEADER = re.compile(r"date|visit|viscode|session|wave|timepoint|days_to", re.IGNORECASE)
_TIME_ONLY_HEADER = re.compile(r"time|years|days", re.IGNORECASE)


def describe_columns(cohort: Cohort) -> pd.DataFrame:
    """Return one row for each column: its role, type, range and count of missing values."""
    names = {header: name for name, header in reversed(cohort.headers.items())}
    numbers = NumberReader(cohort.table, cohort.schema.decimal)
    rows = []
    for header, cells in cohort.table.cells.items():
        name, settings = names.get(header), cohort.schema.get_settings(header)
        if name in cohort.features:
            role, values = _FEATURE, cohort.features[name]
        elif name in ("months", "last_stable_months", "window", "converted"):
            role, values = name, cohort.people[name]
        elif name:
            role, values = name, cohort.people[name].replace("", None)
        else:
            role = "excluded" if cohort.schema.is_excluded(header) else _UNUSED
            values = pd.Series(parse_feature(numbers, header, settings.type, []), cells.index)
        rows.append(
            {
                "table": cohort.table.name,
                "column": header,
                "role": role,
                "modality": get_modality(name) if name and role == _FEATURE else "",
                **_describe_values(values, cells, is_id=role == "subject"),
                "missing": int(values.isna().sum()),
                "label": settings.label or "",
                "unit": settings.unit or "",
            }
        )
    return pd.DataFrame(rows)


def _describe_values(values: pd.Series, cells: pd.Series, *, is_id: bool) -> dict[str, Any]:
    description = {"type": "empty", "range": "", "minimum": np.nan, "maximum": np.nan}
    if values.dtype == float and values.count():
        minimum, maximum = values.min(), values.max()
        text = f"{minimum:.6g} to {maximum:.6g}"
        return {"type": "number", "range": text, "minimum": minimum, "maximum": maximum}
    if not values.count():
        return description
    counts = values.value_counts()
    if is_id or len(counts) > _MAX_CATEGORY_COUNT:
        column_type = "date" if not is_id and contains_dates(cells.head(200)) else "text"
        return description | {"type": column_type, "range": f"{len(counts)} different values"}
    levels = (f"{' '.join(level.split())[:28]} ({count})" for level, count in counts.items())
    return description | {"type": "category", "range": format_list(levels, 4)}


def format_columns(columns: pd.DataFrame, row_count: int) -> str:
    """Format the description of one table. The features of a wide one are grouped by modality."""
    table = columns.assign(role=(columns["role"] + " " + columns["modality"]).str.strip())
    table["range"] = (table["range"] + " " + table["unit"]).str.strip()
    if len(table) > _MAX_LISTED_COLUMNS:
        rows = [
            group if len(group) <= 3 else _summarise_group(group, row_count)
            for _, group in table.groupby("role", sort=False)
        ]
        table = pd.concat(rows)
    fields = ["column", "role", "type", "missing", "range"]
    cells = [fields, *([" ".join(str(v).split()) for v in row] for row in table[fields].to_numpy())]
    widths = [max(len(row[index]) for row in cells) for index in range(len(fields))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _summarise_group(group: pd.DataFrame, row_count: int) -> pd.DataFrame:
    minimum, maximum = group["minimum"].min(), group["maximum"].max()
    summary = {
        "column": f"{len(group):,} columns from {group['column'].iloc[0][:24]}",
        "role": group["role"].iloc[0],
        "type": "/".join(group["type"].value_counts().index),
        "missing": f"{group['missing'].sum() / (len(group) * row_count):.0%}",
        "range": "" if np.isnan(minimum) else f"{minimum:.6g} to {maximum:.6g}",
    }
    return pd.DataFrame([summary])


def is_visit_log(cohort: Cohort, columns: pd.DataFrame) -> bool:
    """Return whether the table has no outcomes, and dates or visits beside repeated IDs."""
    cells = cohort.table.cells
    if "group" in cohort.schema.roles or cohort.people["group"].isin(["pMCI", "sMCI"]).any():
        return False
    if "group" not in cohort.headers and has_visit_shape(cohort.table):
        return True
    if not ((columns["type"] == "date").any() or any(map(_VISIT_HEADER.search, cells))):
        return False
    # A log can have one visit a person so far, but it has a diagnosis and no outcome column.
    has_diagnoses_only = bool(cohort.table.find_header("diagnosis")) and not (
        "group" in cohort.headers or any(map(_EVENT_HEADER.search, cells))
    )
    ids = cells[cohort.headers.get("subject", cells.columns[0])]
    return has_diagnoses_only or ids.duplicated().any()


def suggest_options(cohort: Cohort, columns: pd.DataFrame) -> dict[str, Any]:
    """Return options for the roles and features that `cohort` lacks, guessed from its columns."""
    unused = columns[columns["role"] == _UNUSED].set_index("column")
    cells, post_baseline = cohort.table.cells, find_post_baseline_headers(cohort.table.cells)
    categories = unused.index[unused["type"] == "category"]
    numbers = unused.index[unused["type"] == "number"]
    candidates = {
        "group": [h for h in categories if any(map(get_stage, cells[h].unique()))],
        "converted": [
            h for h in unused.index if _EVENT_HEADER.search(h) and cells[h].nunique() <= 4
        ],
        "months": [
            header
            for header in numbers
            if _TIME_ONLY_HEADER.fullmatch(header)
            or (header in post_baseline and _TIME_HEADER.search(header))
        ],
    }
    options: dict[str, Any] = {
        f"{role}_column": headers[0]
        for role, headers in candidates.items()
        if headers and role not in cohort.headers
    }
    if unit := re.search("year|day", options.get("months_column", "").lower()):
        options["time_unit"] = f"{unit[0]}s"
    if cohort.features.columns.empty:
        outcomes = {
            *post_baseline,
            *(header for headers in candidates.values() for header in headers),
        }
        features = [
            header
            for header in unused.index[unused["type"].isin(["number", "category"])]
            if header not in outcomes and header not in ROLES and not is_id_header(header)
        ]
        if len(features) > _MAX_LISTED_COLUMNS:
            options["modality"] = {"markers": ["*"]}
            excluded = unused.index.difference(features).tolist()
            if excluded := [header for header in excluded if header not in options.values()]:
                options["exclude_columns"] = [*cohort.schema.exclude_columns, *excluded]
        elif features:
            options["modality"] = {"clinical": features}
    return options
