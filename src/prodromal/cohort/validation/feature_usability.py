"""Report the features that a model cannot learn from, and the people with missing values."""

from dataclasses import replace

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.features import MIN_SUBJECT_COUNT, find_absent_modalities, find_rare_features
from prodromal.cohort.issues import Issues, ValidationIssue
from prodromal.cohort.participants import Participants
from prodromal.cohort.validation.label_leakage import format_exclusion
from prodromal.errors import format_list

_MAX_CATEGORY_COUNT = 50


def validate_feature_usability(cohort: Cohort, participants: Participants) -> Issues:
    features = participants.cohort.features
    if len(features) < 2:  # the task's own error names the cause
        return
    empty, constant, sparse, rare, rare_levels = [], [], [], [], []
    for name, column in features.items():
        if column.dtype == float:
            values = column.to_numpy()
            known_count = len(values) - np.count_nonzero(np.isnan(values))
            is_varying = known_count and np.fmin.reduce(values) < np.fmax.reduce(values)
        else:
            level_counts = column.value_counts()
            known_count, is_varying = level_counts.sum(), len(level_counts) > 1
            if len(level_counts) > min(_MAX_CATEGORY_COUNT, max(8, known_count / 2)):
                yield _build_free_text_issue(cohort.headers[str(name)], level_counts)
                continue
            levels = sorted(level_counts.index[level_counts < MIN_SUBJECT_COUNT])
            rare_levels += [f"{name} = {level}" for level in levels]
        if not known_count:
            empty.append(name)
        elif not is_varying:
            constant.append(name)
        elif known_count < min(MIN_SUBJECT_COUNT, len(features)):
            sparse.append(name)
        elif column.dtype == float and find_rare_features(values[:, np.newaxis])[0]:
            rare.append(name)
    if 0 < len(empty) + len(constant) == features.shape[1]:
        cause = "no feature differs between people, so there is nothing to learn."
        yield ValidationIssue("constant-features", cause, acceptable=False)
        return
    unused: dict[str, list] = {
        "Empty, and so not used": empty,
        "The same for everyone, and so not used": constant,
        f"Known for fewer than {MIN_SUBJECT_COUNT} people, and so not used": sparse,
        f"The same for all but fewer than {MIN_SUBJECT_COUNT} people, and so not used": rare,
        f"Categories of fewer than {MIN_SUBJECT_COUNT} people, which count as missing": rare_levels,
    }
    for reason, names in unused.items():
        if names:
            cause = f"{reason}: {format_list(names, 10)}."
            yield ValidationIssue("unused-feature", cause, severity="applied")
    used = replace(participants.cohort, features=features.drop(columns=empty + constant))
    for note in build_missing_value_notes(used, "people"):
        yield ValidationIssue("missing-values", note, severity="applied")


def _build_free_text_issue(header: str, level_counts: pd.Series) -> ValidationIssue:
    return ValidationIssue(
        "free-text",
        f"it holds {len(level_counts)} different texts, such as '{level_counts.index[0]}', so it "
        "looks like an ID, a date or free text and not a category.",
        f"Leave it out with {format_exclusion(header)}.",
        header,
        acceptable=False,
    )


def build_missing_value_notes(cohort: Cohort, description: str) -> list[str]:
    """Count the people with missing features. `description` is their name in the note."""
    if not (incomplete_count := cohort.features.isna().to_numpy().any(axis=1).sum()):
        return []
    counts = find_absent_modalities(cohort).sum()
    absent = "".join(f" {count} have no {name}." for name, count in counts.items() if count)
    return [
        f"{incomplete_count} of {len(cohort)} {description} have missing values.{absent} "
        "Table methods estimate them from each person's other values."
    ]
