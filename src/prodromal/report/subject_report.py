"""Write a page for each scored subject, with the risk and its contributions, and an index."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.eligibility import FEATURE_INPUTS
from prodromal.cohort.run_config import CohortSource, to_cohort
from prodromal.files.manifest import Output
from prodromal.methods.base import SupportsExplanation, format_risk_column
from prodromal.model.model import Model
from prodromal.report.rendering import remove_directories, render_page

INDEX_FILE = "index.html"
#: A page is about 15 kB, and a browser must be able to open the index.
MAX_SUBJECT_PAGES = 10_000
_MAX_CONTRIBUTION_COUNT = 10


@dataclass(frozen=True)
class GroupInterval:
    """A group's mean, and the limits one standard deviation from it."""

    name: str
    low: float
    mean: float
    high: float

    @classmethod
    def from_moments(cls, name: str, mean: float, standard_deviation: float) -> Self:
        return cls(name, mean - standard_deviation, mean, mean + standard_deviation)


@dataclass(frozen=True)
class FeatureContribution:
    feature: str
    #: `label` and `unit` are declared in study.toml. `label` defaults to `feature`.
    label: str
    unit: str | None
    #: A number or a category.
    value: Any
    #: The term that the feature adds to the score.
    effect: float
    #: For a numeric feature: its distribution in the training cohort.
    intervals: list[GroupInterval]
    #: For a categorical feature: the fraction of each class that has `value`.
    category_frequencies: list[tuple[str, float]]

    @property
    def is_missing(self) -> bool:
        return bool(pd.isna(self.value))

    @property
    def axis_limits(self) -> tuple[float, float]:
        """The limits of an axis that is centred on `intervals` and includes `value`."""
        low = min(interval.low for interval in self.intervals)
        high = max(interval.high for interval in self.intervals)
        centre = (low + high) / 2
        half_width = max(1.25 * (high - low), abs(self.value - centre))
        return centre - half_width, centre + half_width


@dataclass(frozen=True)
class SubjectReport:
    """The contents of one subject's page. A number that the model cannot give is NaN."""

    subject: str
    score: float
    risk: float
    risk_low: float
    risk_high: float
    #: The risk at the mean feature values of all training subjects, auxiliary ones included.
    baseline_risk: float
    #: Whether the limits include the score's error as well as the calibration's.
    has_score_error: bool
    #: Whether the risk is averaged over missing values, which widen the limits.
    has_missing_variance: bool
    #: The risk by each horizon, in months, if the model predicts event times.
    risk_by_horizon: dict[str, float]
    predicted: bool
    notes: list[str]
    #: The largest first.
    contributions: list[FeatureContribution]
    #: The sum of all contributions of each modality.
    modality_effects: dict[str, float]


def write_person_pages(
    model: Model,
    cohort: CohortSource,
    output_directory: str | Path,
    *,
    hide: Sequence[str] = (),
    risks: pd.DataFrame | None = None,
) -> Path:
    """Write an HTML page for each person, with the risk and what drives it, and an index.

    Parameters
    ----------
    model
        The result of `train` or `load_model`.
    cohort
        The people to score, at most 10,000: a `Cohort`, a DataFrame or the path of a table.
    output_directory
        Created if necessary. The pages of an earlier run are replaced.
    hide
        Modalities to treat as missing.
    risks
        The result of `model.predict(cohort, hide=hide)`, to avoid computing it again.

    Returns
    -------
    Path
        The path of `index.html`.
    """
    cohort, output_directory = to_cohort(cohort), Path(output_directory)
    validate_person_pages(cohort, output_directory)
    risks = model.predict(cohort, hide=hide) if risks is None else risks
    scored_cohort = model.apply_schema(cohort, hide=hide)
    numbered = enumerate(build_subject_reports(model, scored_cohort, risks), 1)
    reports = {_build_file_name(number, report.subject): report for number, report in numbered}
    context = _build_model_context(model)
    table_name = remove_directories(cohort.table.name, [cohort.table.path])
    with _create_output(cohort, output_directory, reports).stage() as directory:
        for file_name, report in reports.items():
            page = render_page("subject.html", report=report, **context)
            (directory / file_name).write_text(page, encoding="utf-8")
        index = render_page("subject_index.html", reports=reports, table_name=table_name, **context)
        (directory / INDEX_FILE).write_text(index, encoding="utf-8", errors="replace")
    return output_directory / INDEX_FILE


def validate_person_pages(cohort: Cohort, output_directory: Path) -> None:
    """Raise `InputError` if the pages of `cohort` cannot be written to `output_directory`."""
    if len(cohort) > MAX_SUBJECT_PAGES:
        raise cohort.table.build_error(
            f"it has {len(cohort):,} people, and a report has at most {MAX_SUBJECT_PAGES:,} pages. "
            "Pass only the rows that need a page: a risk does not depend on the other rows."
        )
    _create_output(cohort, output_directory, []).validate()


def _create_output(cohort: Cohort, output_directory: Path, page_names: Iterable[str]) -> Output:
    names = [INDEX_FILE, *page_names]
    return Output("predict", output_directory, names, [cohort.table.path], "report")


def build_subject_reports(
    model: Model, cohort: Cohort, risks: pd.DataFrame
) -> Iterator[SubjectReport]:
    """Yield a report for each row of `cohort`, which `model.apply_schema` has returned.

    `risks` is the result of `model.predict` for the same rows.
    """
    scores = risks["score"].where(risks["predicted"].notna()).to_numpy(float)
    score_errors, baseline_scores, baseline_risks, lows, highs = np.full((5, len(cohort)), np.nan)
    effects = pd.DataFrame(index=cohort.features.index)
    if isinstance(model.predictor, SupportsExplanation):
        effects = model.predictor.compute_contributions(cohort)
        score_errors = model.predictor.compute_score_errors(cohort)
        baseline_scores = scores - effects.sum(axis="columns").to_numpy()
    if model.calibration:
        lows, highs = model.compute_risk_intervals(cohort, scores)
        baseline_risks = model.calibration.compute_risks(baseline_scores)
    missing_variances = model.predictor.compute_missing_variances(cohort)
    sums = effects.T.groupby(get_modality).sum()
    modality_effects = dict(zip(sums.index, sums.to_numpy(), strict=True))
    horizons, warnings = risks.attrs.get("horizons", ()), model.list_warnings(cohort)
    rows = zip(risks.to_dict("records"), _rank_contributions(model, cohort, effects), strict=True)
    for index, (row, contributions) in enumerate(rows):
        yield SubjectReport(
            subject=row["subject"],
            score=scores[index],
            risk=row["risk"],
            risk_low=lows[index],
            risk_high=highs[index],
            baseline_risk=baseline_risks[index],
            has_score_error=not np.isnan(score_errors[index]),
            has_missing_variance=bool(missing_variances[index]),
            risk_by_horizon={f"{months:g}": row[format_risk_column(months)] for months in horizons},
            predicted=row["predicted"] == 1,
            notes=[row["note"]] if pd.isna(row["score"]) else warnings[index],
            contributions=contributions,
            modality_effects={name: totals[index] for name, totals in modality_effects.items()},
        )


def _rank_contributions(
    model: Model, cohort: Cohort, effects: pd.DataFrame
) -> Iterator[list[FeatureContribution]]:
    """Yield the largest non-zero contributions in each row of `effects` (subjects × features)."""
    features, intervals = list(effects.columns), _get_feature_intervals(model)
    settings = [cohort.schema.get_settings(cohort.headers.get(name, name)) for name in features]
    all_values = cohort.features[features].to_numpy(object)
    for values, terms in zip(all_values, np.nan_to_num(effects.to_numpy(float)), strict=True):
        yield [
            FeatureContribution(
                features[column],
                settings[column].label or features[column],
                settings[column].unit,
                values[column],
                terms[column],
                intervals.get(features[column], []),
                _get_category_frequencies(model, features[column], values[column]),
            )
            for column in np.argsort(-abs(terms), kind="stable")[:_MAX_CONTRIBUTION_COUNT]
            if terms[column]
        ]


def _get_feature_intervals(model: Model) -> dict[str, list[GroupInterval]]:
    """Return each numeric feature's intervals by class if stored, or else over all classes."""
    features, statistics = model.predictor.encoder.numeric, model.predictor.feature_statistics
    overall = zip(features, statistics.mean, statistics.standard_deviation, strict=True)
    intervals = {name: [GroupInterval.from_moments("all", *moments)] for name, *moments in overall}
    if profile := model.training.class_profile:
        for name, moments in profile.moments.items():
            classes = profile.class_names, moments[:2], moments[2:]
            intervals[name] = list(map(GroupInterval.from_moments, *classes))
    return intervals


def _get_category_frequencies(model: Model, feature: str, value: str) -> list[tuple[str, float]]:
    profile = model.training.class_profile
    if profile and (frequencies := profile.category_fractions.get(feature, {}).get(str(value))):
        return list(zip(profile.class_names, frequencies, strict=True))
    return []


def _build_model_context(model: Model) -> dict[str, object]:
    """Return the template values that all subjects share."""
    calibration, risk_intervals, average_risk = model.calibration, [], np.nan
    if calibration and calibration.class_moments is not None:  # each class's held-out score moments
        means, deviations = np.transpose(calibration.class_moments)
        limits = calibration.compute_risks(means + np.outer([-1, 0, 1], deviations))
        risk_intervals = list(map(GroupInterval, model.task.class_names, *limits))
        class_sizes = model.training.recalibration_sizes or model.training.target_sizes
        average_risk = float(calibration.compute_risks(np.average(means, weights=class_sizes)))
    return {
        "model": model,
        "uses_images": model.predictor.required_inputs != FEATURE_INPUTS,
        "risk_intervals": risk_intervals,
        "average_risk": average_risk,
        "threshold_risk": calibration and calibration.compute_risks(np.array(model.threshold)),
        "format_odds_ratio": _format_odds_ratio,
    }


def _format_odds_ratio(log_odds: float) -> str:
    if abs(log_odds) > np.log(100):
        return "> ×100" if log_odds > 0 else "< ×0.01"
    return f"×{np.exp(log_odds):.2f}"


def _build_file_name(number: int, subject: str) -> str:
    """`number` makes the name unique, and the prefix avoids reserved names such as CON."""
    return f"person-{number:05d}-{re.sub(r'[^A-Za-z0-9-]+', '_', subject)[:40]}.html"
