"""Match the rows of all tables to people by their IDs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from prodromal.cohort.studies.source_table import StudyFormat
from prodromal.cohort.visit_records import VisitRecords
from prodromal.errors import InputError

_SESSION_ID = re.compile(
    r"(.+?)_(?:ses-([a-z0-9+]+).*|(?:[a-z]+\d*_)?(d-?\d+)"
    r"|(bl|sc|scmri|baseline|(?:mr|m|v|tp|visit|fu)\d+|\d{4}-?\d\d-?\d\d))"
)


def match_subjects(
    tables: Sequence[VisitRecords], study: StudyFormat
) -> tuple[list[VisitRecords], pd.Series]:
    """Give each table's rows a `person` number, and return each number's ID as it was typed.

    People are numbered in the order of their IDs. Those without a diagnosis come last.
    """
    spellings: dict[str, str] = {}
    logs = [table for table in tables if table.has_diagnoses]
    diagnosed_ids = {subject for log in logs for subject in log.rows["subject"].unique()}
    # Where one person has two spellings, keep the longer: a PTID and not its RID.
    for subject in sorted(diagnosed_ids, key=lambda subject: (-len(subject), subject)):
        spellings.setdefault(_get_id_key(subject, study), subject)
    index = _SubjectIndex(sorted(spellings.values()), study)
    return [index.link_table(table) for table in tables], pd.Series(index.ids, dtype="str")


class _SubjectIndex:
    """Maps every spelling of an ID to a person's number, and grows with each new ID."""

    def __init__(self, ids: list[str], study: StudyFormat) -> None:
        self.ids, self.study, self.diagnosed_count = ids, study, len(ids)
        self.numbers = {_get_id_key(subject, study): number for number, subject in enumerate(ids)}
        labels = list(map(_get_bids_label, ids))
        counts = Counter(labels)
        self.labels = {label: number for number, label in enumerate(labels) if counts[label] == 1}

    def link_table(self, table: VisitRecords) -> VisitRecords:
        rows = table.rows.copy()
        subjects = sorted(rows["subject"].unique())
        matches = {subject: self._find_or_add_subject(subject) for subject in subjects}
        if all(number >= self.diagnosed_count for number, _ in matches.values()):
            raise InputError(
                f"{table.name}: none of its IDs is among the people with a diagnosis. It has "
                f"'{next(iter(matches))}', and they have '{self.ids[0]}'. Make the IDs agree, or "
                "name the right column with `subject_column`."
            )
        rows["person"] = rows["subject"].map({subject: matches[subject][0] for subject in subjects})
        if sessions := {subject: visit for subject, (_, visit) in matches.items() if visit}:
            rows["visit"] = rows["subject"].map(sessions).fillna(rows["visit"])
        return replace(table, rows=rows)

    def _find_or_add_subject(self, subject: str) -> tuple[int, str]:
        """Return the person's number, and the session label that `subject` ends in, if any."""
        if (number := self._find_subject(subject)) is not None:
            return number, ""
        stem, session = re.sub(r"(?i)_t1w?$|\.long\..*", "", subject), ""
        if match := _SESSION_ID.fullmatch(stem.lower()):
            stem, session = stem[: match.end(1)], next(filter(None, match.groups()[1:]))
        if (number := self._find_subject(stem)) is None:
            number = self.numbers[_get_id_key(stem, self.study)] = len(self.ids)
            self.ids.append(stem)
        return number, session

    def _find_subject(self, subject: str) -> int | None:
        if (number := self.numbers.get(_get_id_key(subject, self.study))) is not None:
            return number
        # BIDS allows only letters and digits, so its labels are compared by those.
        number = self.labels.get(_get_bids_label(subject))
        is_bids = number is not None and "sub-" in (subject[:4], self.ids[number][:4])
        return number if is_bids else None


def _get_id_key(subject: str, study: StudyFormat) -> str:
    """Normalise letter case and the study's ID formats. Otherwise IDs are text: 007 is not 7."""
    folded = subject.casefold()
    match = re.fullmatch(study.id_pattern, folded) if study.id_pattern else None
    return match[1] if match else folded


def _get_bids_label(subject: str) -> str:
    return re.sub(r"^sub-(adni|aibl)?|[\W_]", "", subject.casefold())
