"""The participants of a task, and the reasons for excluding everyone else."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.tasks import Task
from prodromal.cohort.time_to_event import format_labelling_note, is_labelled_by_times
from prodromal.errors import format_list

#: The exclusion reason of a person whose label depends on a missing time.
NO_TIME_REASON = "no time or event given"


@dataclass(frozen=True)
class Participants:
    """The labelled people. Each has one row, so that a held-out person leaves both domains."""

    cohort: Cohort
    task: Task
    #: Boolean masks over `cohort`.
    positive: np.ndarray
    target: np.ndarray
    auxiliary: np.ndarray
    #: `subject`, `group` and `reason` of everyone else.
    excluded: pd.DataFrame
    #: People at risk who have `months` and no label: dropouts, and conversions in a gap
    #: between visits that contains the window's end.
    unresolved: Cohort
    #: The months within which "progressive" is defined, if the table says.
    window: float | None
    #: People outside the task who have both images, and so can still train the synthesis.
    unlabelled: Cohort
    #: Whether a method uses their times, so that the unresolved people train and are scored.
    uses_event_times: bool = False

    @property
    def classifier_cohort(self) -> Cohort:
        """The labelled people, then the unlabelled who train the synthesis."""
        return _concatenate_cohorts(self.cohort, self.unlabelled)

    @property
    def used_cohort(self) -> Cohort:
        """Everyone whose measurements a method reads."""
        cohort = self.classifier_cohort
        return _concatenate_cohorts(cohort, self.unresolved) if self.uses_event_times else cohort

    @property
    def at_risk(self) -> Cohort:
        """The target people, then the unresolved."""
        return _concatenate_cohorts(self.cohort.take(self.target), self.unresolved)

    def take(self, rows: np.ndarray) -> Self:
        """Select `rows` of `cohort`. `unresolved` and `unlabelled` are unchanged."""
        return replace(
            self,
            cohort=self.cohort.take(rows),
            positive=self.positive[rows],
            target=self.target[rows],
            auxiliary=self.auxiliary[rows],
        )

    def replace_features(self, features: pd.DataFrame, headers: dict[str, str]) -> Self:
        """Return the same people with `features`, which are indexed by table row."""
        cohort, unresolved, unlabelled = (
            replace(part, features=features.loc[part.people.index], headers=headers)
            for part in (self.cohort, self.unresolved, self.unlabelled)
        )
        return replace(self, cohort=cohort, unresolved=unresolved, unlabelled=unlabelled)

    def get_class_sizes(self, domain: np.ndarray) -> tuple[int, int]:
        """Return the positive and the negative count within the mask `domain`."""
        return int((domain & self.positive).sum()), int((domain & ~self.positive).sum())

    def validate_class_sizes(self, min_count: int) -> None:
        """Raise if either target class has fewer than `min_count` people."""
        sizes = self.get_class_sizes(self.target)
        for name, count in zip(self.task.class_names, sizes, strict=True):
            if count < min_count:
                raise self.cohort.table.build_error(
                    f"it has {count} usable {name}, and the task needs at least {min_count}. "
                    f"{self._describe_groups()} Choose `task`, or `positive` and `negative`. "
                    "If another column holds the outcome, name it with `converted_column`."
                )

    def validate_event_times(self) -> None:
        """Raise if the time to conversion cannot be learned from these people."""
        self.validate_class_sizes(2)
        if self.task.diagnostic:
            raise self.cohort.table.build_error(
                f"cox predicts the time to conversion, and {' and '.join(self.task.class_names)} "
                "are stages with no follow-up between them. Choose another `method`, or a task of "
                "progression with `months_column` and `converted_column`."
            )
        if not self.uses_event_times:
            raise self.cohort.table.build_error(
                f"cox needs the time to conversion, and no {self.task.class_names[0]} person has "
                "one. Add the columns 'months' and 'converted', name yours with `months_column` "
                "and `converted_column`, or choose another `method`."
            )

    def _describe_groups(self) -> str:
        groups = pd.concat([self.cohort.people["group"], self.excluded["group"]])
        counts = (f"{name or 'empty'} ({count})" for name, count in groups.value_counts().items())
        return " ".join([f"Its groups are {format_list(counts, 10)}.", *self.notes])

    @property
    def notes(self) -> list[str]:
        counts = self.excluded["reason"].str.partition(":").get(0, pd.Series()).value_counts()
        reasons = "; ".join(f"{reason} ({count})" for reason, count in counts.items())
        notes = [f"Left out of {self.cohort.table.name}: {reasons}."] if reasons else []
        if is_labelled_by_times(self.cohort, self.task):
            notes.append(format_labelling_note(self.cohort, self.window))
        if self.uses_event_times and len(self.unresolved):
            notes.append(
                f"{len(self.unresolved)} people in {self.cohort.table.name} have a time and no "
                "label. They train cox and count for risks, but not for the AUC in metrics.csv."
            )
        if len(rows := self.cohort.people.index[has_only_pet_failure(self.cohort)]):
            notes.append(
                f"PET failed quality control, and counts as missing, for {len(rows)} people "
                f"(rows {format_list(rows)})."
            )
        return notes


def _concatenate_cohorts(cohort: Cohort, others: Cohort) -> Cohort:
    others = others.take(~others.people.index.isin(cohort.people.index))
    if not len(others):
        return cohort
    people = pd.concat([cohort.people, others.people])
    return replace(cohort, people=people, features=pd.concat([cohort.features, others.features]))


def has_only_pet_failure(cohort: Cohort) -> pd.Series:
    """Return the mask of people with a valid T1, and a failed PET that left no values."""
    people = cohort.people
    has_failed = (people["qc_pet"] == "fail") & people["qc_t1"].isin(["pass", "check"])
    has_pet_values = cohort.features.filter(regex=r"^pet\.").notna().any(axis="columns")
    return has_failed & (people["pet"] == "") & ~has_pet_values
