"""The options that declare how the input tables of `build_cohort` are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self

from prodromal.cohort.config import build_schema, export_schema, split_names, to_list
from prodromal.cohort.preparation import RowFilter
from prodromal.cohort.schema import Schema, matches_any
from prodromal.cohort.studies.visit_codes import format_month_code, normalise_visit
from prodromal.cohort.visit_records import DAYS_PER_UNIT
from prodromal.errors import InputError, format_list

#: Each has the keyword ROLE_column.
_ROLES = (
    *("subject", "date", "time", "visit", "diagnosis", "death", "site", "head_size", "analyte"),
    *("event", "event_time"),
)
_SCHEMA_OPTIONS = {"columns", "modality", "exclude_columns", "filter", "accept"}
_SCHEMA_OPTIONS |= {"decimal", "hidden_rows"}


@dataclass(frozen=True)
class ReaderOptions:
    """The keywords of `build_cohort` that apply to single tables."""

    #: The features, column settings, filters and accepted checks, shared by all tables.
    schema: Schema = field(default_factory=Schema)
    #: The headers of each role, such as "date". Each table may have one of them.
    role_headers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    time_unit: str | None = None
    #: The cell values or patterns of each stage.
    diagnosis: Mapping[str, Sequence[str]] = field(default_factory=dict)
    volumes: Sequence[str] = ()
    trust: Sequence[str] = ()
    day_first: bool | None = None
    #: One worksheet name for each workbook, in order.
    sheets: Sequence[str] = ()
    #: The months since baseline of each visit name.
    visit_schedule: Mapping[str, float] = field(default_factory=dict)
    #: `CohortConfig.gap`.
    gap: float = 0

    @classmethod
    def from_options(cls, options: Mapping[str, Any], gap: float) -> Self:
        """Select from the keywords of `build_cohort`, merged with those of study.toml."""
        schema = build_schema({name: options[name] for name in _SCHEMA_OPTIONS if name in options})
        headers = {role: options.get(f"{role}_column") or schema.roles.get(role) for role in _ROLES}
        return cls(
            schema,
            {role: _to_names(names) for role, names in headers.items()},
            options.get("time_unit"),
            {stage: split_names(labels) for stage, labels in options.get("diagnosis", {}).items()},
            split_names(options.get("volumes")),
            split_names(options.get("trust")),
            options.get("day_first"),
            _to_names(options.get("sheet")),
            {str(name): months for name, months in options.get("visit_schedule", {}).items()},
            gap,
        )

    def export(self) -> dict[str, Any]:
        """Return the plain options from which `from_options` builds an equivalent object."""
        options = export_schema(self.schema)
        options |= {f"{role}_column": headers for role, headers in self.role_headers.items()}
        for name in ("time_unit", "diagnosis", "volumes", "trust", "day_first", "visit_schedule"):
            options[name] = getattr(self, name)
        options["sheet"] = self.sheets
        return {name: value for name, value in options.items() if value or value is False}

    def __post_init__(self) -> None:
        units = format_list(DAYS_PER_UNIT)
        if bool(self.role_headers.get("time")) != bool(self.time_unit):
            raise InputError(f"`time_column` and `time_unit` require each other. Units: {units}.")
        if self.time_unit not in (None, *DAYS_PER_UNIT):
            raise InputError(f"`time_unit` '{self.time_unit}' is none of {units}.")
        for name, months in self.visit_schedule.items():
            if not name or not isinstance(months, Real) or not 0 <= float(months) <= 1200:
                raise InputError(
                    f"`visit_schedule` gives {months!r} for '{name}'. Give a visit's name and its "
                    "months since baseline, as in `visit_schedule={'v2': 12}`."
                )

    @cached_property
    def schedule(self) -> dict[str, str]:
        """The code with the time, such as 'm12', for the code of each visit in `visit_schedule`."""
        items = self.visit_schedule.items()
        return {normalise_visit(name): format_month_code(months) for name, months in items}

    @cached_property
    def row_filters(self) -> list[RowFilter]:
        return list(map(RowFilter.from_text, self.schema.filters))

    def is_declared(self, header: str) -> bool:
        """Return whether a role or a feature pattern other than a lone '*' matches `header`."""
        patterns = [pattern for pattern, _ in self.schema.feature_patterns if pattern != "*"]
        return any(matches_any(header, group) for group in (patterns, *self.role_headers.values()))

    def is_referenced(self, header: str) -> bool:
        """Return whether `header` is declared, or named by a column setting or a filter."""
        patterns = [*self.schema.columns, *self.schema.exclude_columns, *self.volumes]
        patterns += [row_filter.column for row_filter in self.row_filters]
        return self.is_declared(header) or matches_any(header, [p for p in patterns if p != "*"])

    def is_trusted(self, header: str, feature: str) -> bool:
        """Return whether the user has confirmed that a column was known at its visit."""
        is_listed = matches_any(header, self.trust) or matches_any(feature, self.trust)
        return is_listed or self.schema.is_accepted("later-visit", header)


def _to_names(value: object) -> list[str]:
    return [str(name).strip() for name in to_list(value)]
