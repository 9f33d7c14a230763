"""Read a table that already has one label a person, so that measurements can be joined to it."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from prodromal.cohort.groups import CN, GROUPS, get_stage, normalise_group
from prodromal.cohort.reader import parse_cohort
from prodromal.cohort.schema import Schema
from prodromal.cohort.studies.generic import find_diagnosis_header, find_subject_header
from prodromal.cohort.studies.source_table import SourceTable

_LABEL_ROLES = (
    "group",
    "months",
    "converted",
    "window",
    "last_stable_months",
    "study",
    "simulated",
)
_OUTCOME_GROUPS = {group for group in GROUPS if group[0] in "sp"}


def find_outcome_header(source: SourceTable) -> str | None:
    """Return the header of labels such as pMCI, or of the stages beside a time to conversion."""
    has_times = all(_find_role_header(source, role) for role in ("months", "converted"))
    for header in filter(None, (_find_role_header(source, "group"), find_diagnosis_header(source))):
        groups = set(map(normalise_group, source.table.cells[header].unique()))
        if has_times or groups & _OUTCOME_GROUPS:
            return header
    return None


def _find_role_header(source: SourceTable, role: str) -> str | None:
    return source.table.find_header(source.options.schema.roles.get(role, role))


def extract_labels(sources: Sequence[SourceTable]) -> None:
    """Without a log of visits, set `labels` of the first table of labels, and give it stages."""
    logs = [source for source in sources if find_diagnosis_header(source)]
    if not all(map(_has_unique_ids, logs)):
        return
    headers = [(source, find_outcome_header(source)) for source in sources]
    headers += [] if logs else [(item, _find_role_header(item, "group")) for item in sources]
    for source, header in headers:
        if header and _has_unique_ids(source) and (source.table.cells[header] != "").any():
            break
    else:
        return
    roles = {role: name for role in _LABEL_ROLES if (name := _find_role_header(source, role))}
    roles = {"group": header} | {role: name for role, name in roles.items() if role != "group"}
    subject = find_subject_header(source)
    table = replace(source.table, cells=source.table.cells[[subject, *roles.values()]])
    schema = source.options.schema
    cohort = parse_cohort(
        replace(table, hidden_rows=()),
        Schema(roles | {"subject": subject}, decimal=schema.decimal, accept=schema.accept),
    )
    source.issues += cohort.issues
    source.labels = cohort.people[list(roles)]
    # A stage only makes the row its person's baseline. `labels` replaces the outcome.
    groups = source.labels["group"]
    stages = groups.map({group: group and (get_stage(group) or CN) for group in groups.unique()})
    for item in sources:
        names = [find_diagnosis_header(item), *(_find_role_header(item, role) for role in roles)]
        cells: pd.DataFrame = item.table.cells.drop(columns=list(filter(None, names)))
        item.replace_cells(
            cells.assign(**{header: stages}) if item is source else cells, diagnosis=header
        )


def _has_unique_ids(source: SourceTable) -> bool:
    return source.table.cells[find_subject_header(source)].is_unique
