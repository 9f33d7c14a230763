"""The cohort: one row a person."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from prodromal.cohort.columns import get_modality
from prodromal.cohort.issues import ValidationIssue
from prodromal.cohort.schema import ROLES, Schema
from prodromal.files.tables import RawTable

#: The file in which `preprocess` stores its options, beside the table that it writes.
PREPROCESSING_FILE = "preprocessing.json"
#: The format version of that directory.
PREPROCESSING_FORMAT = 1


@dataclass(frozen=True)
class Cohort:
    """A parsed table with one row a person, as `read_cohort` returns it.

    Attributes
    ----------
    people : DataFrame of shape (people, roles)
        `months`, `last_stable_months`, `window` (all in months) and `converted` are floats, NaN if
        unknown. `subject`, `group`, `site` and the other roles are text, "" if unknown.
    features : DataFrame of shape (people, features)
        A float or text column for each MODALITY.NAME, NaN if missing.
    headers : dict
        The table's header for each role and feature that it has.
    table : RawTable
        The text cells after recoding and filtering. Its row numbers index all frames.
    schema : Schema
        The options with which the table was read.
    notes : tuple of str
        The assumptions made in reading.
    issues : tuple of ValidationIssue
        Errors that reading deferred. A run that uses labels raises them with its own.
    source : RawTable or None
        `table` before recoding and filtering.
    filtered : DataFrame
        `subject`, `group` and `reason` of the rows that a filter removed.
    """

    people: pd.DataFrame
    features: pd.DataFrame
    headers: dict[str, str]
    table: RawTable
    schema: Schema
    notes: tuple[str, ...] = ()
    issues: tuple[ValidationIssue, ...] = ()
    source: RawTable | None = None
    filtered: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["subject", "group", "reason"], dtype="str")
    )

    def __len__(self) -> int:
        return len(self.people)

    def __repr__(self) -> str:
        return f"<Cohort of {len(self)} people, {self.features.shape[1]} features>"

    def _repr_html_(self) -> str:
        people = self.people[list(dict.fromkeys(["subject", *self.role_headers]))]
        table = people.join(self.features).to_html(max_rows=10, max_cols=12)
        return f"<p>{repr(self).strip('<>')}</p>{table}"

    @property
    def row_count(self) -> int:
        """The number of rows of the table, including those that a filter removed."""
        return len(self.table.cells) + len(self.filtered)

    @property
    def modalities(self) -> list[str]:
        """The distinct prefixes of the features, such as "mri"."""
        return list(dict.fromkeys(map(get_modality, self.features)))

    @property
    def role_headers(self) -> dict[str, str]:
        """`headers` without the features."""
        return {name: header for name, header in self.headers.items() if name in ROLES}

    @property
    def unused_columns(self) -> list[str]:
        """The headers that have no role and are not features."""
        used = set(self.headers.values())
        return [header for header in self.table.cells if header not in used]

    @property
    def has_event_times(self) -> bool:
        """Whether any person has a value of `months`, `converted` or `window`."""
        return bool(self.people[["months", "converted", "window"]].notna().any(axis=None))

    @property
    def is_simulated(self) -> bool:
        return bool(self.people["simulated"].str.lower().isin(["yes", "true", "1"]).any())

    def get_image_paths(self, role: str) -> list[Path | None]:
        """Return each person's `t1` or `pet` path, resolved against the table's directory."""
        directory = self.table.path.parent if self.table.path else Path()
        return [directory / path if path else None for path in self.people[role]]

    def take(self, rows: np.ndarray | slice) -> Self:
        """Return the people that `rows` selects: indices, a Boolean mask or a slice."""
        return replace(self, people=self.people.iloc[rows], features=self.features.iloc[rows])
