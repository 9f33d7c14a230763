"""The common output of all readers of visit tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

DAYS_PER_UNIT = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
HEAD_SIZE = "mri.etiv"
DATE_HEADERS = "date|visit date|exam date|examination date|visdate|acq_time"

#: The origin of `day`: 1970-01-01, or a time that the study chose.
type TimeOrigin = Literal["calendar", "study"]

_ROW_DEFAULTS = {"day": np.nan, "visit": "", "stage": "", "birth": np.nan, "death": np.nan}
_ROW_DEFAULTS |= {"preference": 0.0, "qc_failure": ""}


@dataclass(frozen=True)
class VisitRecords:
    """One parsed table. All frames are indexed by its row numbers.

    `rows` has `subject`; `day`, `birth` and `death` in days since `time_origin` (NaN if unknown);
    the `visit` code, the `stage` and the reason of a `qc_failure` ("" if none); and `preference`,
    lowest first, for rows of one day. `values` has the features, and may have `site`, `t1`, `pet`
    and `tracer`.
    """

    name: str
    rows: pd.DataFrame
    values: pd.DataFrame
    time_origin: TimeOrigin | None = None
    #: The features to divide by `HEAD_SIZE`.
    volumes: tuple[str, ...] = ()
    #: Whether the table's format defines which of several rows of one visit to use.
    is_ranked: bool = False
    has_study_format: bool = False
    #: Whether `birth` and `death` count from 1970, which is possible without a `time_origin`.
    has_calendar_life_dates: bool = False
    #: The table's header for each feature, and for `day` and `death` if they are dates.
    headers: Mapping[str, str] = field(default_factory=dict)
    #: The features whose valid range the study format defines, and has applied.
    bounded_features: frozenset[str] = frozenset()
    #: For each filter on a column of this table: 1 if the visit matches, 0 if not, or NaN.
    filter_matches: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: The `group`, and any other outcome columns, of a table that has one label a person.
    labels: pd.DataFrame | None = None

    @property
    def has_diagnoses(self) -> bool:
        return bool((self.rows["stage"] != "").any())


def is_time_invariant(name: str) -> bool:
    """Return whether a column of `VisitRecords.values` is the same at every visit."""
    return name.startswith(("demographics.sex", "demographics.education", "genetics.", "site"))


def build_rows(subject: pd.Series, **row_fields: pd.Series | float | str) -> pd.DataFrame:
    """Build `VisitRecords.rows`, with defaults for the fields that are not given."""
    return pd.DataFrame({"subject": subject, **_ROW_DEFAULTS, **row_fields})
