"""The declaration of a table: the role of each column, and how its cells are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal

from prodromal.files.tables import get_header_key

#: Columns with a fixed meaning. None is ever a feature.
ROLES = (
    *("subject", "group", "site", "study", "months", "converted", "window"),
    "last_stable_months",
    *("t1", "pet", "tracer", "qc", "qc_reason", "qc_t1", "qc_pet", "simulated"),
)
STANDARD_MODALITIES = {"mri", "pet", "csf", "demographics", "clinical", "cognition", "cognitive"}
STANDARD_MODALITIES |= {"genetics", "blood", "plasma", "amyloid", "dti", "eeg"}

type CellValue = str | int | float


@dataclass(frozen=True)
class ColumnSettings:
    """One `[columns."PATTERN"]` table of study.toml."""

    #: One of `ROLES`, or "ignore" for a column that has no role and is never a feature.
    role: str | None = None
    #: Makes the column a feature of this modality.
    modality: str | None = None
    #: Overrides the type that is inferred from the cells.
    type: Literal["number", "category"] | None = None
    #: The name and the unit that reports show.
    label: str | None = None
    unit: str | None = None
    #: The column that dates this one in a table of visits, if the row's date does not.
    date: str | None = None
    #: Cell values that mean "missing".
    missing: tuple[CellValue, ...] = ()
    #: Replacements of cell values, applied before the column is parsed.
    recode: dict[str, CellValue] = field(default_factory=dict)
    #: Names of the checks whose findings in this column the user has confirmed as valid data.
    accept: tuple[str, ...] = ()

    def merge(self, override: "ColumnSettings") -> "ColumnSettings":
        """Return these settings updated by `override`. Lists and mappings accumulate."""
        values = {item.name: getattr(override, item.name) for item in fields(self)}
        values |= {
            "missing": tuple(dict.fromkeys(self.missing + override.missing)),
            "recode": self.recode | override.recode,
            "accept": tuple(dict.fromkeys(self.accept + override.accept)),
        }
        return replace(self, **{name: value for name, value in values.items() if value is not None})


@dataclass(frozen=True)
class Schema:
    """How a table is read. Options, study.toml, a study format and a model are its sources."""

    #: The header of each role, such as "subject".
    roles: Mapping[str, str] = field(default_factory=dict)
    #: The header patterns of each modality, such as "Ab_*".
    modalities: Mapping[str, Sequence[str]] = field(default_factory=dict)
    decimal: str | None = None
    #: The unit of the `months` column, and the `window` of a table that states none.
    time_unit: str | None = None
    window: float | None = None
    #: The follow-up, in months, of non-converters who have no time.
    follow_up_months: float | None = None
    #: Settings by header or by header pattern.
    columns: Mapping[str, ColumnSettings] = field(default_factory=dict)
    #: Patterns of columns that are never features.
    exclude_columns: Sequence[str] = ()
    #: Row filters such as "age>=60". A row must match all of them.
    filters: Sequence[str] = ()
    #: Names of the checks that are accepted for the whole table.
    accept: Sequence[str] = ()
    #: The worksheet to read, and whether to "include" or "exclude" its hidden rows.
    sheet: str | None = None
    hidden_rows: str | None = None
    #: Those of `patterns` that come from study.toml or a model, and that a new table may lack.
    optional_patterns: frozenset[str] = frozenset()

    @property
    def patterns(self) -> frozenset[str]:
        """Every header and pattern that the schema declares."""
        features = (pattern for pattern, _ in self.feature_patterns)
        return frozenset([*self.roles.values(), *features, *self.columns, *self.exclude_columns])

    @property
    def feature_patterns(self) -> list[tuple[str, str]]:
        """(pattern, modality) of every declared feature, the narrowest pattern first."""
        pairs = [(pattern, name) for name, items in self.modalities.items() for pattern in items]
        pairs += [(key, item.modality) for key, item in self.columns.items() if item.modality]
        return sorted(pairs, key=lambda pair: (has_wildcard(pair[0]), -len(pair[0])))

    @property
    def expected_modalities(self) -> set[str]:
        """The standard modalities, and those that the user named."""
        return STANDARD_MODALITIES | {get_header_key(name) for _, name in self.feature_patterns}

    def get_settings(self, header: str, *, wildcards: bool = True) -> ColumnSettings:
        """Merge the settings of all patterns that match `header`. The narrowest one wins."""
        settings = _DEFAULT_SETTINGS
        for pattern, override in self._wildcard_settings if wildcards else ():
            if matches_pattern(header, pattern):
                settings = settings.merge(override)
        for override in self._exact_settings.get(get_header_key(header), ()):
            settings = settings.merge(override)
        return settings

    @cached_property
    def _wildcard_settings(self) -> list[tuple[str, ColumnSettings]]:
        patterns = sorted(filter(has_wildcard, self.columns), key=len)
        return [(pattern, self.columns[pattern]) for pattern in patterns]

    @cached_property
    def _exact_settings(self) -> dict[str, list[ColumnSettings]]:
        settings: dict[str, list[ColumnSettings]] = {}
        for header, item in self.columns.items():
            settings.setdefault(get_header_key(header), []).append(item)
        return settings

    def add_defaults(self, defaults: "Schema") -> "Schema":
        """Return this schema, with the roles and column settings of `defaults` below."""
        columns = dict(defaults.columns)
        for pattern, settings in self.columns.items():
            columns[pattern] = columns.get(pattern, settings).merge(settings)
        return replace(self, roles={**defaults.roles, **self.roles}, columns=columns)

    def is_excluded(self, header: str) -> bool:
        """Return whether `header` is excluded from the features."""
        has_role = self.get_settings(header).role is not None
        return has_role or matches_any(header, self.exclude_columns)

    def is_accepted(self, check: str, header: str | None = None) -> bool:
        """Return whether the user accepted `check` for the table, or for the column `header`."""
        return check in self.accept or (
            header is not None and check in self.get_settings(header).accept
        )


_DEFAULT_SETTINGS = ColumnSettings()


def matches_pattern(header: str, pattern: str) -> bool:
    # Brackets are common in headers, as in 'tau [pg/ml]', so they are not wildcards.
    return fnmatchcase(get_header_key(header), get_header_key(pattern).replace("[", "[[]"))


def matches_any(text: str, patterns: Sequence[str]) -> bool:
    """Return whether `text` matches a pattern such as 'Ab_*', in any letter case."""
    return any(matches_pattern(text, pattern) for pattern in patterns)


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern
