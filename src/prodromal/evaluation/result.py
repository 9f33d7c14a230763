"""The result of `evaluate` and `validate`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.features import hide_modalities
from prodromal.cohort.follow_up import CensoringWeights, compute_censoring_weights
from prodromal.cohort.participants import Participants
from prodromal.cohort.sites import get_sites
from prodromal.evaluation.comparator import ComparatorMethod
from prodromal.evaluation.notebook import format_html_summary
from prodromal.evaluation.predictions import (
    FoldResult,
    build_prediction_table,
    stack_unresolved_risks,
)
from prodromal.evaluation.splits import Split
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE, PredictionArrays
from prodromal.evaluation.statistics.uncertainty import CROSS_VALIDATION_ERROR_FACTOR
from prodromal.methods.base import Method
from prodromal.model.model import Model

type Design = Literal["cross-validation", "external test", "validation"]


class _Analysis[T](cached_property[T]):
    """An attribute that the function of the same name in `Evaluation.analyses` computes once."""

    def __init__(self, doc: str) -> None:
        super().__init__(lambda evaluation: evaluation.analyses[self.attrname](evaluation))
        self.__doc__ = doc


_Table = _Analysis[pd.DataFrame]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The held-out predictions of `evaluate` or `validate`, and tables of statistics on them.

    The fields hold all that the models produced. A table is a DataFrame that is computed from them
    when it is first read, without running a model.
    """

    design: Design
    #: Its target subjects were scored.
    tested: Participants
    #: The training cohort of an external test.
    trained: Participants | None = None
    methods: dict[str, Method]
    fold_results: list[FoldResult]
    seed: int
    hidden_modalities: list[str]
    #: Assumptions, exclusions and warnings about the input.
    input_notes: list[str]
    #: The function that computes each attribute under "Analyses" below, by name.
    analyses: Mapping[str, Callable[["Evaluation"], object]]
    #: Empty except in cross-validation.
    splits: Sequence[Split] = ()
    #: Demographics and clinical features alone, evaluated on the same splits.
    reference: "Evaluation | None" = None
    #: The existing scores of `comparator_column`. They have predictions, but are not `methods`.
    comparators: dict[str, ComparatorMethod] = field(default_factory=dict)
    comparator_results: list[FoldResult] = field(default_factory=list)
    #: The prevalence for the predictive values, if it is not the cohort's.
    prevalence: float | None = None
    #: Each method with each `panel_size`, evaluated on the same splits.
    panel_evaluation: "Evaluation | None" = None
    #: The AUC of each method and panel (columns) in each permutation (rows).
    permuted_aucs: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: For cox: the held-out risks of each method, repeat and subject at risk, at each horizon.
    survival_risks: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: The horizons of `survival_risks`, in months.
    horizons: Sequence[float] = ()
    #: By method and withheld modality: the scores and the risks, as (2, repeats, subjects).
    withheld_predictions: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)
    #: The options of study.toml that repeat the run.
    config: dict[str, Any] = field(default_factory=dict)

    # Analyses
    metrics = _Table("One row for each method: every metric, with its 95% interval.")
    comparisons = _Table("One row for each pair of methods: the difference in the headline AUC.")
    delong = _Table("DeLong's p-value for each pair of methods and each repeat.")
    selection = _Table("For methods that select features, the fraction of fits that used each.")
    strongest = _Table("For dense linear methods, each feature's importance, direction, stability.")
    panels = _Table("For each method and `panel_size`: the AUC, and its loss from the full model.")
    panel_selection = _Table("For each method and `panel_size`, how often each feature was used.")
    permutations = _Table("The permutation test of each method and panel.")
    subgroups = _Table("Each method's performance by sex, age band and site.")
    missing_patterns = _Table("Each method's performance for each set of missing modalities.")
    modality_gains = _Table("The AUC that the best methods lose without each modality.")
    added_value = _Table("Each method's gain in AUC over `reference`.")
    associations = _Table("Each feature's adjusted odds or hazard ratio, p-value, q-value and AUC.")
    thresholds = _Table("For each method and rule: the cut-off, its rates and predictive values.")
    calibration = _Table("Each method's mean and observed risk, in bins of ascending risk.")
    net_benefit = _Table("Each method's decision curve: the net benefit at each risk threshold.")
    site_check = _Table("Whether site alone predicts the label.")
    survival = _Table("For cox: the C-index, and the AUC, mean risk and incidence by horizon.")
    survival_curves = _Table("For cox: cumulative incidence and number at risk, by risk tertile.")
    synthesis = _Table("SSIM and PSNR of each synthetic image, and of the mean training image.")
    bootstrap_tables = _Analysis[tuple[pd.DataFrame, pd.DataFrame]](
        "The metrics and comparisons over all sites, which share their bootstrap samples."
    )
    is_site_confounded = _Analysis[bool]("Whether the AUC over all sites is biased by site.")
    auc_strata = _Analysis[np.ndarray | None]("Each subject's site if AUCs are within sites.")
    notes = _Analysis[list[str]]("All assumptions and warnings that qualify the numbers.")

    def __repr__(self) -> str:
        return f"<Evaluation: {self.design} of {', '.join(self.methods)}>"

    def _repr_html_(self) -> str:
        title = f"{self.tested.task.title}: {self.design}"
        columns = ["method", "auc", "auc_low", "auc_high", "sensitivity", "specificity"]
        metrics = self.metrics[columns].sort_values("auc", ascending=False, kind="stable")
        if self.auc_strata is not None:
            metrics = metrics.rename(columns={"auc": "auc_within_sites"})
        return format_html_summary(title, metrics, self.notes, is_simulated=self.simulated)

    @property
    def cohorts(self) -> list[Participants]:
        """The training cohort if it is a separate one, then the scored cohort."""
        return [self.tested] if self.trained is None else [self.trained, self.tested]

    @property
    def held_out_sites(self) -> list[str]:
        """With `split="site"`, the site of each fold."""
        return [split.site for split in self.splits if split.site]

    @property
    def simulated(self) -> bool:
        return self.tested.cohort.is_simulated or self.fold_results[0].model.training.simulated

    @property
    def left_out(self) -> pd.DataFrame:
        """The excluded subjects, with the reason and the table of each."""
        tables = (item.excluded.assign(table=item.cohort.table.name) for item in self.cohorts)
        return pd.concat(tables, ignore_index=True)

    @property
    def standard_error_factor(self) -> float:
        return CROSS_VALIDATION_ERROR_FACTOR if self.design == "cross-validation" else 1.0

    @property
    def has_enough_events(self) -> bool:
        return min(self.tested.get_class_sizes(self.tested.target)) >= MIN_CLASS_SIZE

    @property
    def at_risk_strata(self) -> np.ndarray | None:
        return get_sites(self.at_risk_cohort) if self.is_site_confounded else None

    @property
    def ranked_methods(self) -> list[str]:
        """The method names, by descending AUC in `metrics`."""
        ranked = self.metrics.sort_values("auc", ascending=False, kind="stable")["method"]
        return [name for name in ranked if name in self.methods]

    @cached_property
    def scored_cohort(self) -> Cohort:
        """The scored subjects, without `hidden_modalities`."""
        return hide_modalities(self.tested.cohort.take(self.tested.target), self.hidden_modalities)

    @property
    def has_pattern_offsets(self) -> bool:
        calibrations = (result.model.calibration for result in self.fold_results)
        return any(calibration and calibration.patterns for calibration in calibrations)

    @cached_property
    def at_risk_cohort(self) -> Cohort:
        """The scored subjects and then, if there are event times, the unresolved ones."""
        if self.follow_up.times is None:
            return self.scored_cohort
        return hide_modalities(self.tested.at_risk, self.hidden_modalities)

    @cached_property
    def follow_up(self) -> CensoringWeights:
        return compute_censoring_weights(self.tested)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row for each method, repeat and subject."""
        results = self.fold_results + self.comparator_results
        return build_prediction_table(results, self.tested, self.follow_up.weights)

    @cached_property
    def prediction_arrays(self) -> dict[str, PredictionArrays]:
        """`predictions` as arrays, by method, with the risks of the unresolved subjects."""
        by_method = {}
        for method, rows in self.predictions.groupby("method", sort=False):
            arrays, results = PredictionArrays.from_table(rows), self.get_fold_results(str(method))
            arrays = replace(arrays, is_ranked_by_score=method in self.comparators)
            if self.follow_up.times is not None:
                risks = stack_unresolved_risks(results, self.tested.unresolved)
                arrays = arrays.add_follow_up(self.follow_up, risks)
            by_method[str(method)] = arrays
        return by_method

    def get_fold_results(self, method: str) -> list[FoldResult]:
        results = self.fold_results + self.comparator_results
        return [result for result in results if result.model.method == method]

    def get_models(self, method: str) -> list[Model]:
        return [result.model for result in self.get_fold_results(method)]

    def get_input_features(self, method: str) -> set[str]:
        """Return the features that any model of `method` reads, or selected from."""
        models = self.get_models(method)
        reduced = {name for model in models for name in model.training.reduced_modalities}
        candidates = {name for name in self.tested.cohort.features if get_modality(name) in reduced}
        return candidates.union(*(model.predictor.encoder.features for model in models))

    def get_chosen_parameters(self) -> list[dict[str, object]]:
        """Return the hyperparameters of each fitted model."""
        return [
            {"method": result.model.method, "repeat": result.repeat, "fold": result.fold}
            | result.model.training.parameters
            for result in self.fold_results
        ]
