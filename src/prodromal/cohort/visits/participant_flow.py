"""The participant flow: a row for everyone in the tables, and a text summary."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from prodromal.cohort.columns import get_modality
from prodromal.cohort.groups import GROUPS
from prodromal.cohort.visits.config import REVERSION_RULES, CohortConfig
from prodromal.cohort.visits.labels import GIVEN_OUTCOME
from prodromal.errors import format_list


def build_people_table(
    people: pd.DataFrame, values: pd.DataFrame, baseline_rows: pd.DataFrame
) -> pd.DataFrame:
    """Return one row a person. `values` and `baseline_rows` cover those in the cohort."""
    included = people["left_out"] == ""
    table = pd.DataFrame(
        {
            "subject": people["subject"],
            "group": people["group"].where(included),
            "outcome": people["outcome"].where(included),
            "left_out": people["left_out"].mask(included),
            "visits": people["visits"].fillna(0).astype(int),
            "reverted": np.where(people["reverted"].eq(True), "yes", "no"),
        }
    )
    for name, columns in _group_by_modality(values).items():
        table[f"missing_{name}"] = values[columns].isna().sum(axis="columns").astype("Int64")
    if len(failed_rows := baseline_rows[baseline_rows["qc_failure"] != ""]):
        table["failed_qc"] = failed_rows.groupby("person")["qc_failure"].first()
    return table.reset_index(drop=True)


def format_summary(
    people: pd.DataFrame,
    values: pd.DataFrame,
    config: CohortConfig,
    tables: Sequence[str],
    notes: Sequence[str],
) -> str:
    """Format the tables, the groups, the exclusions, the missing values and the notes."""
    included, excluded = people[people["left_out"] == ""], people[people["left_out"] != ""]
    counts = included.groupby(["group", "outcome"]).size()
    groups = [
        f"{group:<5}{count:>7,}  {outcome}"
        for group in dict.fromkeys([*GROUPS, *counts.index.get_level_values(0)])
        if group in counts
        for outcome, count in counts[group].items()
    ]
    has_given_labels = (included["outcome"] == GIVEN_OUTCOME).all()
    window = f". The window is {config.window:g} months, give or take {config.tolerance:g}"
    sections = {
        "Tables": tables,
        f"Cohort: {len(included):,} people{'' if has_given_labels else window}": groups,
        f"Left out: {len(excluded):,}": [
            f"{len(subjects):>12,}  {reason} ({format_list(subjects, 3)})"
            for reason, subjects in excluded.groupby("left_out")["subject"]
        ],
        f"Baseline values, within {config.gap:g} months": _format_missing_values(values),
        "Notes": [*_build_history_notes(people, included, config), *notes],
    }
    return "\n\n".join(
        "\n".join([title, *(f"  {line}" for line in lines)]) for title, lines in sections.items()
    )


def _group_by_modality(values: pd.DataFrame) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for name in values:
        if "." in name:
            columns.setdefault(get_modality(name), []).append(name)
    return columns | {f"{role}_scan": [role] for role in ("t1", "pet") if role in values}


def _format_missing_values(values: pd.DataFrame) -> list[str]:
    lines = [f"{'':<14}{'features':>9}{'people with none':>18}{'values missing':>16}"]
    for name, columns in _group_by_modality(values).items():
        missing = values[columns].isna().to_numpy()
        lines.append(
            f"{name:<14}{len(columns):>9}{missing.all(axis=1).sum():>18,}{missing.mean():>16.0%}"
        )
    return lines if lines[1:] else ["None. Name features with `modality`, or give `scans`."]


def _build_history_notes(
    people: pd.DataFrame, included: pd.DataFrame, config: CohortConfig
) -> list[str]:
    reverted = people["reverted"].eq(True).sum()
    notes = [
        f"Reversions: {reverted:,}."
        + f" The rule: {REVERSION_RULES[config.reversions]}." * bool(reverted)
    ]
    if (conflicts := people.loc[people["conflict"].eq(True), "subject"]).size:
        notes.append(
            f"Two diagnoses on one day, of which the later stage counts: {format_list(conflicts)}."
        )
    followed = included[included["visits"] > 1]
    if len(followed) and followed["worsened"].isna().all() and not reverted:
        notes.append("Nobody's diagnosis ever changes. Is the column that of each visit?")
    return notes
