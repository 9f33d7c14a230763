"""Select, hide and describe a cohort's features."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.schema import ROLES
from prodromal.cohort.tracers import DEFAULT_TRACER, normalise_tracer
from prodromal.errors import format_list
from prodromal.files.tables import get_header_key

_DIAGNOSTIC_SCORE = re.compile(r"cdr|mmse|mmscore|cdglobal|sumbox|mini.?mental|dementia.?rating")
_TESTED_PREFIX = "tested."
#: A model ignores a feature or category with fewer people: its statistics would identify them.
MIN_SUBJECT_COUNT = 5


def select_features(
    cohort: Cohort, *, modalities: Sequence[str] = (), diagnostic_scores: bool = True
) -> Cohort:
    """Keep the features of `modalities` (all by default), with or without CDR and MMSE."""
    if cohort.features.columns.empty:
        raise cohort.table.build_error(
            "no column is a feature. Call them MODALITY.NAME, as in 'mri.hippocampus', or name "
            f"them with `modality={{'mri': 'hippo*,amyg*'}}`. {cohort.table.column_hint}"
        )
    selected = resolve_modalities(cohort, modalities, "modalities") or cohort.modalities
    names = [name for name in cohort.features if get_modality(name) in selected]
    circular = [] if diagnostic_scores else list(filter(_DIAGNOSTIC_SCORE.search, names))
    notes, expected = cohort.notes, cohort.schema.expected_modalities
    if dotted := [cohort.headers[name] for name in names if get_modality(name) not in expected]:
        notes += (
            f"Read as MODALITY.NAME because of the dot: {format_list(dotted)}. If any was not "
            "known at baseline, rename it or choose `modalities`.",
        )
    if circular:
        resolution = "Add `keep_diagnostic_scores=True` to use them."
        if circular == names:
            problem = f"every feature is a score that defines the diagnosis. {resolution}"
            raise cohort.table.build_error(problem)
        scores = format_list(circular)
        notes += (f"Scores that define the diagnosis were left out: {scores}. {resolution}",)
    features = cohort.features[names].drop(columns=circular)
    headers = {
        name: header for name, header in cohort.headers.items() if name in ROLES or name in features
    }
    return replace(cohort, features=features, headers=headers, notes=notes)


def hide_modalities(cohort: Cohort, modalities: Sequence[str]) -> Cohort:
    """Return `cohort` with all values of `modalities` missing. It records who had each."""
    hidden = [name for name in cohort.features if get_modality(name) in modalities]
    if hidden:
        cohort = mark_tested_modalities(cohort, find_tested_modalities(cohort))
    columns = {name: cohort.features[name].where(np.zeros(len(cohort), bool)) for name in hidden}
    people = cohort.people.assign(pet="") if "pet" in modalities else cohort.people
    return replace(cohort, people=people, features=cohort.features.assign(**columns))


def mark_tested_modalities(cohort: Cohort, tested: pd.DataFrame) -> Cohort:
    """Record `tested` for `find_tested_modalities`, unless a modality has a record already."""
    columns = tested.add_prefix(_TESTED_PREFIX)
    columns = columns.drop(columns=cohort.people.columns, errors="ignore")
    return replace(cohort, people=cohort.people.assign(**columns))


def find_tested_modalities(cohort: Cohort) -> pd.DataFrame:
    """Return (people, modalities): 1 if measured, even if now hidden, 0 if not, NaN if unknown."""
    tested = 1.0 - find_absent_modalities(cohort)
    return tested.assign(
        **{name: cohort.people.get(_TESTED_PREFIX + name, tested[name]) for name in tested}
    )


def normalise_modalities(names: Sequence[str]) -> list[str]:
    """Return one modality name or several as a list in lower case."""
    return [name.lower() for name in ([names] if isinstance(names, str) else names)]


def resolve_modalities(cohort: Cohort, names: Sequence[str], keyword: str) -> list[str]:
    """Return `names` in the cohort's spelling. `keyword` is the parameter that gave them."""
    keys = [get_header_key(name) for name in normalise_modalities(names)]
    if unknown := [key for key in keys if key not in cohort.modalities]:
        raise cohort.table.build_error(
            f"`{keyword}` names {format_list(unknown)}, but the modalities are "
            f"{format_list(cohort.modalities)}."
        )
    return keys


def find_column(cohort: Cohort, name: str, keyword: str) -> str:
    """Return the header of the measurement that `name`, a header or a feature, refers to."""
    header = cohort.table.find_header(name) or cohort.headers.get(get_header_key(name))
    if header is None:
        matches = get_close_matches(name, [*cohort.table.cells, *cohort.modalities], n=1)
        hint = f"Did you mean '{matches[0]}'?" if matches else cohort.table.column_hint
        raise cohort.table.build_error(f"there is no column '{name}' for `{keyword}`. {hint}")
    if roles := [role for role, other in cohort.role_headers.items() if other == header]:
        raise cohort.table.build_error(
            f"`{keyword}` needs a baseline measurement, and '{header}' has the role '{roles[0]}'."
        )
    return header


def find_absent_modalities(cohort: Cohort) -> pd.DataFrame:
    """Return a mask of shape (people, modalities): True where every value is missing."""
    missing_mask = cohort.features.isna().to_numpy()
    modalities = cohort.features.columns.map(get_modality)
    absent = {name: missing_mask[:, modalities == name].all(axis=1) for name in cohort.modalities}
    return pd.DataFrame(absent, index=cohort.features.index)


def get_common_levels(categories: pd.Series) -> list[str]:
    counts = categories.value_counts()
    return sorted(counts.index[counts >= MIN_SUBJECT_COUNT])


def find_rare_features(values: np.ndarray) -> np.ndarray:
    """Return the mask of columns in which only 1 to 4 people differ from the majority's value."""
    # In most columns the first rows already differ too much, which saves sorting all of them.
    head = np.sort(values[: 2 * MIN_SUBJECT_COUNT], axis=0)
    is_rare = (head[1:] > head[:-1]).sum(axis=0) < MIN_SUBJECT_COUNT
    if not (len(values) and is_rare.any()):
        return np.zeros(values.shape[1], bool)
    values = values[:, is_rare]
    counts = (~np.isnan(values)).sum(axis=0)
    # A majority's value is the median. NaN sorts last.
    medians = np.take_along_axis(np.sort(values, axis=0), counts[np.newaxis] // 2, axis=0)
    majority_counts = (values == medians).sum(axis=0)
    other_counts = counts - majority_counts
    limits = np.minimum(MIN_SUBJECT_COUNT, majority_counts)
    is_rare[is_rare] = (other_counts > 0) & (other_counts < limits)
    return is_rare


def retain_features(cohort: Cohort, names: Collection[str]) -> Cohort:
    """Return `cohort` with only the features `names`, in its own order."""
    features = cohort.features.loc[:, cohort.features.columns.isin(names)]
    retained = {*ROLES, *names}
    headers = {name: header for name, header in cohort.headers.items() if name in retained}
    return replace(cohort, features=features, headers=headers)


def drop_features(cohort: Cohort) -> Cohort:
    """Return `cohort` without features, as the input of an image method."""
    return replace(cohort, features=cohort.features[[]], headers=cohort.role_headers)


def get_tracer(cohort: Cohort) -> str | None:
    """Return the tracer of the cohort's PET features, or None if it has none."""
    if "pet" not in cohort.modalities:
        return None
    has_pet = ~find_absent_modalities(cohort)["pet"].to_numpy()
    return get_common_tracer(drop_features(cohort).take(has_pet))


def get_common_tracer(cohort: Cohort) -> str | None:
    """Return the tracer of people who all have PET, FDG by default. Raise if they have several."""
    spellings = cohort.people["tracer"].unique()
    tracers = sorted({normalise_tracer(spelling) or DEFAULT_TRACER for spelling in spellings})
    if len(tracers) > 1:
        raise cohort.table.build_error(
            f"PET from {format_list(tracers)} cannot be pooled. Keep the PET values of one tracer.",
            column="tracer",
        )
    return tracers[0] if tracers else None
