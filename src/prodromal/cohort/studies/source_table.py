"""The declaration of a study's formats, and typed access to the columns of one input table."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from prodromal.cohort.ids import read_ids, remove_leading_zeros
from prodromal.cohort.issues import (
    ValidationIssue,
    build_cell_issue,
    capture_errors,
    format_setting,
)
from prodromal.cohort.reader import parse_numbers
from prodromal.cohort.studies.options import ReaderOptions
from prodromal.cohort.visit_records import TimeOrigin, VisitRecords, build_rows
from prodromal.errors import format_list
from prodromal.files.dates import find_month_only_dates, read_dates
from prodromal.files.numbers import NumberReader, is_missing
from prodromal.files.tables import RawTable

_NEGATIVE_CODES = ("-4", "-1", "-4.0", "-1.0")
_SEXES = dict.fromkeys(["1", "m", "male"], "male") | dict.fromkeys(["2", "f", "female"], "female")


@cache
def to_alphanumeric_key(header: str) -> str:
    """Return the letters and digits of `header`. R, for one, saves 'MR Delay' as 'MR.Delay'."""
    return re.sub(r"[\W_]", "", header.casefold())


def stack_rows(parts: Sequence[pd.DataFrame], headers: Sequence[str]) -> pd.DataFrame:
    """Concatenate rows derived from one table. A fraction of the row number keeps them distinct."""
    step = (1e-4 if parts[0].index.dtype == float else 1) / len(parts)
    frames = [part.set_axis(part.index + index * step) for index, part in enumerate(parts)]
    return pd.concat(frames).reindex(columns=headers).astype("str").fillna("")


@dataclass(frozen=True)
class TableFormat:
    """One kind of study table. In its headers, 'A|B' stands for either."""

    title: str
    required_headers: tuple[str, ...]
    read: Callable[["SourceTable"], VisitRecords]
    #: Matches the features whose meaning may differ between two tables of this format.
    unpoolable_pattern: str | None = None
    forbidden_headers: str = ""
    #: The only columns to load, if the table is very wide.
    loaded_headers: tuple[str, ...] = ()

    def matches(self, headers: Iterable[str]) -> bool:
        keys = set(map(to_alphanumeric_key, headers))

        def has_header(choices: str) -> bool:
            return not keys.isdisjoint(map(to_alphanumeric_key, filter(None, choices.split("|"))))

        has_required = all(map(has_header, self.required_headers))
        return has_required and not has_header(self.forbidden_headers)


@dataclass(frozen=True)
class StudyFormat:
    """A study is detected by one of its `diagnosis_formats`."""

    name: str
    diagnosis_formats: tuple[TableFormat, ...] = ()
    other_formats: tuple[TableFormat, ...] = ()
    #: The headers of its IDs, and a pattern whose group is common to all spellings of one ID.
    id_headers: str = ""
    id_pattern: str | None = None
    #: Whether -4 and -1 mean missing.
    has_negative_codes: bool = False
    default_day_first: bool | None = None
    #: Matches the headers whose values are filled in or changed after the visit.
    post_baseline_pattern: str | None = None

    def find_format(self, headers: Iterable[str]) -> TableFormat | None:
        formats = (*self.diagnosis_formats, *self.other_formats)
        return next((candidate for candidate in formats if candidate.matches(headers)), None)


class SourceTable:
    """In `choices`, 'A|B' is the first of these headers that the table has.

    An absent column reads as missing. So does one that cannot be parsed, which adds to `issues`.
    """

    def __init__(self, table: RawTable, study: StudyFormat, options: ReaderOptions) -> None:
        self.table, self.study, self.options = table, study, options
        self.table_format = study.find_format(table.cells.columns)
        self.replace_cells(table.cells)
        #: Whether `age` and `sex` are features without a declaration.
        self.has_standard_demographics = False
        #: Becomes `VisitRecords.labels`.
        self.labels: pd.DataFrame | None = None
        self.notes: list[str] = []
        self.issues: list[ValidationIssue] = []
        #: The headers that a reader has read, and those among them that may be features.
        self.used_headers: set[str] = set()
        self.feature_headers: set[str] = set()
        #: The headers that are from after baseline, although their names do not show it.
        self.post_baseline_headers: set[str] = set()
        self._bounded_features: set[str] = set()
        self._missing_codes = _NEGATIVE_CODES if study.has_negative_codes else ()
        #: Becomes `VisitRecords.headers`.
        self.field_headers: dict[str, str] = {}

    def replace_cells(
        self,
        cells: pd.DataFrame,
        codes: Mapping[str, Mapping[str, str]] | None = None,
        **role_headers: str,
    ) -> None:
        """Replace the table's cells and `codes`, and declare the header of each given role."""
        self.table = replace(self.table, cells=cells, codes=codes or self.table.codes)
        self.reader = NumberReader(self.table, self.options.schema.decimal)
        self._headers_by_key = {to_alphanumeric_key(h): h for h in reversed(cells.columns)}
        roles = {role: [header] for role, header in role_headers.items()}
        self.options = replace(self.options, role_headers={**self.options.role_headers, **roles})

    def find_header(self, choices: str) -> str | None:
        if choices in self.table.cells:
            return choices
        keys = filter(None, map(to_alphanumeric_key, choices.split("|")))
        return next(filter(None, map(self._headers_by_key.get, keys)), None)

    def find_declared_header(self, role: str) -> str | None:
        """Return the header that an option gives for `role`, if the table has it."""
        headers = self.options.role_headers.get(role, ())
        return next(filter(None, map(self.table.find_header, headers)), None)

    def omit_declared(self, choices_by_name: Mapping[str, str]) -> dict[str, str]:
        """Return those of a format's default features whose columns the user has not declared."""
        return {
            name: choices
            for name, choices in choices_by_name.items()
            if not self.options.is_declared(self.find_header(choices) or "")
        }

    def read_text(self, choices: str) -> pd.Series:
        if (header := self._mark_used(choices)) is None:
            return pd.Series("", index=self.table.cells.index, dtype="str")
        return self.get_cells(header)

    def get_cells(self, header: str) -> pd.Series:
        """Return a column's text with "" for missing values, without marking it as used."""
        cells = self.table.cells[header]
        return cells.mask(is_missing(cells) | cells.isin(self._missing_codes), "")

    def read_ids(self, choices: str) -> pd.Series:
        header = self.field_headers["subject"] = self._mark_used(choices) or choices
        ids = read_ids(self.table, header)
        # An export writes the ID 42 as 42.0 if any cell of its column is empty.
        if ids.str.fullmatch(r"[0-9]+([.,]0+)?").all():
            ids = ids.str.replace(r"[.,]0+$", "", regex=True)
        is_numeric = self.options.schema.get_settings(header, wildcards=False).type == "number"
        return remove_leading_zeros(ids) if is_numeric else ids

    def read_numbers(self, choices: str, *, max_value: float = np.inf) -> pd.Series:
        """Return NaN for the study's missing codes, and for codes above `max_value`."""
        if (header := self._mark_used(choices)) is None:
            return pd.Series(np.nan, index=self.table.cells.index)
        reader = self.reader
        if codes := self.table.codes.get(header):  # a study defines its codes, and not their labels
            reader = NumberReader(
                replace(self.table, cells=self.table.cells[[header]].replace(codes))
            )
        values = self.mask_missing_codes(header, parse_numbers(reader, header, self.issues))
        return values.where(values <= max_value)

    def mask_missing_codes(self, header: str, numbers: np.ndarray) -> pd.Series:
        """Replace the study's missing codes by NaN, and note the column's assay limits."""
        if (limits := self.reader.limits.get(header)) is not None:
            note = f"{len(limits)} in '{header}', such as '{limits.min()}', read as the limit."
            self.notes.append(note)
        values = pd.Series(numbers, index=self.table.cells.index)
        if not self.study.has_negative_codes:
            return values
        values = values.mask(values == -4)
        # -1 is a value in a column that has other negative ones.
        return values if ((values < 0) & (values != -1)).any() else values.mask(values == -1)

    def read_dates(self, choices: str, field: str | None = None) -> pd.Series:
        """Return days since 1970. `field` is the column of `VisitRecords.rows` that they fill."""
        if header := self._mark_used(choices):
            self.field_headers |= {field: header} if field else {}
            if count := len(find_month_only_dates(self.table.cells[header])):
                self.notes.append(f"{count:,} dates in '{header}' have no day: read as mid-month.")
            with capture_errors(self.issues, "invalid-date"):
                return read_dates(
                    self.table,
                    header,
                    day_first=self.options.day_first,
                    default_day_first=self.study.default_day_first,
                    missing=self._missing_codes,
                )
        return pd.Series(np.nan, index=self.table.cells.index)

    def read_codes(
        self, choices: str, meanings: Mapping[int, str] | Mapping[float, str]
    ) -> pd.Series:
        """Return the meaning of each numeric code, "" where missing. Other codes are errors."""
        codes = self.read_numbers(choices)
        if len(unknown := codes[codes.notna() & ~codes.isin(list(meanings))].map("{:g}".format)):
            unknown.name = header = self.find_header(choices)
            values = list(unknown.unique())
            cause = f"{format_list(values)} is none of the codes {format_list(meanings, 10)}."
            resolution = f"Correct it, or set {format_setting(header, 'missing', values[:5])}."
            self.issues += [build_cell_issue("unknown-code", cause, resolution, unknown)]
        return codes.map(meanings).astype("str").fillna("")

    def read_sex(self, choices: str) -> dict[str, pd.Series]:
        """Return the feature `demographics.sex`, from words or from 1 (male) and 2 (female)."""
        if (header := self.find_header(choices)) is None:
            return {}
        self.feature_headers.add(header)
        self.field_headers["demographics.sex"] = header
        labels = self.read_text(header).str.lower().str.removesuffix(".0")
        return {"demographics.sex": labels.map(_SEXES).astype("str")}

    def read_measures(
        self, choices_by_name: Mapping[str, str], *, max_value: float = np.inf
    ) -> dict[str, pd.Series]:
        """Return the numbers of each feature whose header the table has."""
        matches = {name: self.find_header(choices) for name, choices in choices_by_name.items()}
        headers = {name: header for name, header in matches.items() if header}
        self.feature_headers.update(headers.values())
        self.field_headers |= headers
        self._bounded_features.update(headers if max_value < np.inf else ())
        return {
            name: self.read_numbers(header, max_value=max_value) for name, header in headers.items()
        }

    def build_records(
        self,
        subject: pd.Series,
        values: Mapping[str, pd.Series],
        *,
        time_origin: TimeOrigin | None = None,
        volumes: Iterable[str] = (),
        **row_fields: pd.Series | float,
    ) -> VisitRecords:
        frame = pd.DataFrame(values, index=subject.index)
        if "site" in frame:
            frame["site"] = frame["site"].str.removesuffix(".0").mask(frame["site"] == "")
        return VisitRecords(
            self.table.name,
            build_rows(subject, **row_fields),
            frame,
            time_origin,
            tuple(name for name in volumes if name in frame),
            is_ranked="preference" in row_fields,
            has_study_format=self.table_format is not None,
            bounded_features=frozenset(self._bounded_features),
            labels=self.labels,
        )

    def _mark_used(self, choices: str) -> str | None:
        if header := self.find_header(choices):
            self.used_headers.add(header)
        return header
