"""Decide which rows and columns of a new table a model can score."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.groups import AD, STAGE_RANKS, get_stage, is_in_groups
from prodromal.cohort.issues import ValidationIssue, format_acceptance, format_setting
from prodromal.cohort.preparation import RowFilter, match_value
from prodromal.cohort.tasks import Task
from prodromal.errors import format_list
from prodromal.files.tables import get_header_key
from prodromal.methods.encoding import FeatureEncoder, split_into_blocks
from prodromal.methods.feature_statistics import (
    IMPLAUSIBLE_LIMITS,
    FeatureStatistics,
    compute_limit_factor,
)
from prodromal.model.input_schema import InputSchema

#: The names of the checks, as `accept` in study.toml takes them.
RANGE_CHECK, CODING_CHECK, GROUP_CHECK = "training-range", "training-coding", "target-group"
FILTER_CHECK = "training-filter"

#: Among more binary features than this, such as rare alleles, an unseen count of 2 is expected.
_MAX_BINARY_FEATURE_COUNT = 10
_MIN_ROW_COUNT_FOR_CODES = 10
#: If no more than this fraction of the columns seems rescaled, the limits widen by this factor.
_MAX_ISOLATED_FRACTION, _ISOLATED_FACTOR = 0.005, 1.6
_MIN_UNKNOWN_COUNT, _MAX_UNKNOWN_FRACTION = 3, 0.25


@dataclass(frozen=True)
class ApplicabilityDomain:
    """The people and the values that a model was trained for.

    Its methods take a cohort from `InputSchema.apply`, which has exactly the model's features.
    """

    task: Task
    encoder: FeatureEncoder
    statistics: FeatureStatistics
    input_schema: InputSchema

    @classmethod
    def from_cohort(cls, task: Task, cohort: Cohort) -> Self:
        encoder = FeatureEncoder.from_cohort(cohort)
        statistics = FeatureStatistics.from_values(cohort.features[encoder.numeric].to_numpy(float))
        return cls(task, encoder, statistics, InputSchema.from_cohort(cohort))

    def find_column_issues(self, cohort: Cohort) -> list[ValidationIssue]:
        """Return an error for each column in another unit or another coding than in training."""
        cohort = cohort.take(~self.find_non_target_rows(cohort))
        issues = [*self._find_declaration_issues(cohort), *self._find_code_issues(cohort)]
        reported_headers = {issue.column for issue in issues}
        return [
            *issues,
            *(
                issue
                for issue in self._find_scale_issues(cohort)
                if issue.column not in reported_headers
            ),
            *self._find_category_issues(cohort),
        ]

    def get_exclusion_reasons(self, cohort: Cohort) -> pd.Series:
        """Return why each row must get no risk, or "". A row's reason depends on no other row."""
        reasons = pd.Series("", cohort.people.index, "str")
        for text, is_outside in self._apply_filters(cohort):
            reasons = reasons.mask(is_outside, f"the model was trained on people with {text}")
        masks = [
            (CODING_CHECK, self._find_unknown_codes(cohort), "a code that training did not have: "),
            (
                RANGE_CHECK,
                self.find_outliers(cohort, IMPLAUSIBLE_LIMITS),
                "far outside the training data (check the units): ",
            ),
        ]
        for check, mask, prefix in masks:
            names = mask.columns[mask.any()]
            names = [
                name for name in names if not cohort.schema.is_accepted(check, cohort.headers[name])
            ]
            rows, texts = format_flagged_columns(mask[names], prefix)
            reasons.loc[rows] = texts
        is_known = cohort.features.notna()
        is_known[list(self.encoder.categories)] &= ~self.encoder.find_unknown_categories(cohort)
        has_only_unknown = cohort.features.notna().any(axis=1) & ~is_known.any(axis=1)
        return reasons.mask(has_only_unknown, "no value but a category not seen in training")

    def find_non_target_rows(self, cohort: Cohort) -> np.ndarray:
        """Return the mask of people at another stage than the one from which the task predicts."""
        task, groups = self.task, cohort.people["group"]
        is_accepted = cohort.schema.is_accepted(GROUP_CHECK, cohort.headers.get("group"))
        if task.diagnostic or is_accepted:
            return np.zeros(len(cohort), bool)
        labels = [*task.positive, *task.negative]
        # Custom labels name no stage, so only dementia is known to be outside the task.
        ranks = {STAGE_RANKS[stage] for stage in map(get_stage, labels) if stage}
        ranks = ranks or set(STAGE_RANKS.values()) - {STAGE_RANKS[AD]}
        stages = {group: get_stage(group) for group in groups.unique()}
        other_groups = [
            group for group, stage in stages.items() if stage and STAGE_RANKS[stage] not in ranks
        ]
        return is_in_groups(groups, other_groups)

    def find_outliers(self, cohort: Cohort, limits: tuple[float, float, float]) -> pd.DataFrame:
        """Return the mask, by person and numeric feature, of the values beyond `limits`."""
        mask = np.zeros((len(cohort), len(self.encoder.numeric)), bool, order="F")
        for columns, values in self._iterate_blocks(cohort):
            statistics = self.statistics.take(columns)
            mask[:, columns] = statistics.find_outliers(values, limits, self._limit_factor)
        return pd.DataFrame(mask, cohort.people.index, self.encoder.numeric)

    @property
    def _limit_factor(self) -> float:
        return compute_limit_factor(len(self.encoder.numeric))

    @property
    def _codes(self) -> dict[str, list[float]]:
        """The stored codes, and 0 and 1 where the moments show them, as formats 1 and 2 need."""
        is_binary = (self.statistics.log_mean == 0) & (self.statistics.log_deviation == 0)
        names = [name for name, flag in zip(self.encoder.numeric, is_binary, strict=True) if flag]
        stored = self.input_schema.codes
        stored = {name: stored[name] for name in self.encoder.numeric if name in stored}
        return {name: [0.0, 1.0] for name in names} | stored

    @property
    def _binary_codes(self) -> dict[str, list[float]]:
        """The features in which a single value outside the codes shows another coding."""
        binary_codes = {name: codes for name, codes in self._codes.items() if len(codes) == 2}
        return binary_codes if len(binary_codes) <= _MAX_BINARY_FEATURE_COUNT else {}

    def _iterate_blocks(self, cohort: Cohort) -> Iterator[tuple[slice, np.ndarray]]:
        values = cohort.features[self.encoder.numeric]
        for columns in split_into_blocks(*values.shape[::-1]):
            yield columns, values.iloc[:, columns].to_numpy(float)

    def _apply_filters(self, cohort: Cohort) -> Iterator[tuple[str, pd.Series]]:
        """Yield each training filter on a feature, and the mask of the rows that fail it.

        A filter on another column may only have split the training people from the test people.
        """
        names = {cohort.headers.get(name): name for name in self.encoder.features}
        for row_filter in map(RowFilter.from_text, self.input_schema.filters):
            header = row_filter.find_header(cohort.table, cohort.schema)
            if header and header in names and not cohort.schema.is_accepted(FILTER_CHECK, header):
                is_known = cohort.features[names[header]].notna()
                matches = row_filter.match_rows(cohort.table, cohort.schema)[is_known.index]
                yield row_filter.text, is_known & ~matches

    def _find_declaration_issues(self, cohort: Cohort) -> Iterator[ValidationIssue]:
        """Find a declared unit that is not the model's, and cells that are recoded already."""
        training_schema = self.input_schema.schema
        for name in self.encoder.features if training_schema.columns else ():
            if (header := cohort.headers.get(name)) is None:
                continue
            expected = training_schema.get_settings(self.input_schema.headers.get(name, name))
            settings = cohort.schema.get_settings(header)
            if expected.unit and get_header_key(settings.unit or expected.unit) != get_header_key(
                expected.unit
            ):
                cause = f"its unit is {settings.unit}, and the model's is {expected.unit}."
                resolution = (
                    "Convert the column, and add "
                    f"{format_setting(header, 'unit', expected.unit)} to study.toml."
                )
                yield ValidationIssue(RANGE_CHECK, cause, resolution, header)
            # {1 = 0, 2 = 1} would turn a column that holds 0 and 1 into zeros.
            keys, targets = set(settings.recode), set(map(str, settings.recode.values()))
            cells = (cohort.source or cohort.table).cells[header]
            is_chained = keys & targets and settings.recode == expected.recode
            if is_chained and any(match_value(cells, value).any() for value in targets - keys):
                recoding = {value: value for value in sorted(keys & targets)}
                observed = sorted(set(cells) - {""})
                yield _build_coding_issue(header, observed, sorted(keys), recoding)

    def _find_unknown_codes(self, cohort: Cohort) -> pd.DataFrame:
        """Mask the numbers outside a binary feature's codes, or in place of named categories."""
        features = cohort.features
        masks = {
            name: (features[name] < low) | (features[name] > high)
            for name, (low, high) in self._binary_codes.items()
        }
        for name, is_unknown in self.encoder.find_unknown_categories(cohort).items():
            if not any(level.isdecimal() for level in self.encoder.categories[str(name)]):
                masks[str(name)] = is_unknown & features[name].astype("str").str.isdecimal()
        return pd.DataFrame(masks, features.index, dtype=bool)

    def _find_code_issues(self, cohort: Cohort) -> Iterator[ValidationIssue]:
        binary_codes = self._binary_codes
        for name, codes in self._codes.items():
            values = cohort.features[name].dropna()
            if len(values) < (1 if name in binary_codes else _MIN_ROW_COUNT_FOR_CODES):
                continue
            # Another coding passes one end of the codes, and leaves the other end unused.
            shifts = values.min() - codes[0], values.max() - codes[-1]
            if shifts[0] * shifts[1] > 0 and values.nunique() <= len(codes) and len(values) > 1:
                offset = min(shifts, key=abs)
                recoding = {f"{code + offset:g}": int(code) for code in codes}
                observed = [f"{value:g}" for value in sorted(values.unique())]
                expected = [f"{code:g}" for code in codes]
                yield _build_coding_issue(cohort.headers[name], observed, expected, recoding)

    def _find_category_issues(self, cohort: Cohort) -> Iterator[ValidationIssue]:
        for name, levels in self.encoder.categories.items():
            values = cohort.features[name].dropna()
            unknown = values[~values.isin(levels)]
            is_frequent = len(unknown) >= max(
                _MIN_UNKNOWN_COUNT, _MAX_UNKNOWN_FRACTION * len(values)
            )
            # Categories that were rare in training occur beside the known ones, not in their place.
            replaces_levels = 2 * len(set(levels) - set(values)) >= len(levels)
            is_all_unknown = len(levels) == 2 and 0 < len(unknown) == len(values)
            if (is_frequent and replaces_levels) or is_all_unknown:
                observed, recoding = sorted(values.unique()), {unknown.iloc[0]: "CATEGORY"}
                yield _build_coding_issue(cohort.headers[name], observed, levels, recoding)

    def _find_rescaled_columns(self, cohort: Cohort, limit_factor: float) -> np.ndarray:
        masks = [
            self.statistics.take(columns).find_rescaled_columns(values, limit_factor)
            for columns, values in self._iterate_blocks(cohort)
        ]
        return np.concatenate(masks)

    def _find_scale_issues(self, cohort: Cohort) -> Iterator[ValidationIssue]:
        is_rescaled = self._find_rescaled_columns(cohort, self._limit_factor)
        # In a proteome, a few columns differ tenfold between sites. A change of unit affects more.
        if 0 < is_rescaled.sum() <= _MAX_ISOLATED_FRACTION * len(is_rescaled):
            is_rescaled = self._find_rescaled_columns(cohort, _ISOLATED_FACTOR * self._limit_factor)
        for index in np.flatnonzero(is_rescaled):
            header = cohort.headers[name := self.encoder.numeric[index]]
            low, high = cohort.features[name].quantile([0.25, 0.75])
            mean, deviation = self.statistics.mean[index], self.statistics.standard_deviation[index]
            yield ValidationIssue(
                RANGE_CHECK,
                f"half of its values are between {low:.5g} and {high:.5g}, and the model was "
                f"trained on {mean:.5g} ± {deviation:.5g}, so the unit seems to differ.",
                "Convert the column to the unit of training. If the unit is the same, add "
                f"{format_acceptance(RANGE_CHECK, header)} to study.toml.",
                header,
            )


def format_flagged_columns(mask: pd.DataFrame, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of rows with a true cell, and for each `prefix` with those columns' names."""
    names, values = mask.columns.to_numpy(), mask.to_numpy(bool)
    rows = values.any(axis=1)
    return rows, np.array([prefix + format_list(names[row], 3) for row in values[rows]], object)


def _build_coding_issue(
    header: str, observed: list[str], expected: list[str], recoding: dict[str, int] | dict[str, str]
) -> ValidationIssue:
    return ValidationIssue(
        CODING_CHECK,
        f"it holds {format_list(observed)}, and the model was trained on {format_list(expected)}, "
        "so the coding seems to differ.",
        f"Translate it in study.toml, as in {format_setting(header, 'recode', recoding)}. If the "
        f"coding is the same, add {format_acceptance(CODING_CHECK, header)}.",
        header,
    )
