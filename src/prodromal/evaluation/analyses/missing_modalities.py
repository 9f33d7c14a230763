"""Performance for each pattern of missing modalities, and the gain from each modality."""

from dataclasses import replace

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.eligibility import FEATURE_INPUTS
from prodromal.cohort.features import find_absent_modalities, hide_modalities
from prodromal.evaluation.analyses.added_value import GAIN_COLUMNS, compute_auc_gain
from prodromal.evaluation.analyses.subgroups import GROUP_COLUMNS, compute_group_metrics
from prodromal.evaluation.predictions import FoldResult
from prodromal.evaluation.result import Evaluation

#: Modalities are withheld from at most this many methods, those with the highest AUC.
_MAX_METHOD_COUNT = 4


def compute_pattern_metrics(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each method and set of missing modalities. Empty if there is one set."""
    absent = find_absent_modalities(evaluation.at_risk_cohort)
    modalities = absent.columns.to_numpy()
    patterns = [" + ".join(modalities[mask]) or "nothing" for mask in absent.to_numpy(bool)]
    order = sorted(
        set(patterns[: len(evaluation.scored_cohort)]),
        key=lambda pattern: (pattern != "nothing", pattern.count(" + "), pattern),
    )
    table = pd.DataFrame(columns=GROUP_COLUMNS)
    if len(order) > 1:
        groups, arrays = pd.Series(pd.Categorical(patterns, order)), evaluation.prediction_arrays
        error_factor, strata = evaluation.standard_error_factor, evaluation.auc_strata
        table = compute_group_metrics(arrays, groups, error_factor, strata)
    return table.rename(columns={"group": "missing"})


def add_withheld_predictions(evaluation: Evaluation) -> Evaluation:
    """Set `withheld_predictions`, if the scored subjects differ in their modalities."""
    cohort = evaluation.scored_cohort
    present = ~find_absent_modalities(cohort)
    if (present.all() | ~present.any()).all():
        return evaluation
    modalities = list(present.columns[present.any()])
    inputs = {method: _get_table_modalities(evaluation, method) for method in evaluation.methods}
    methods = [method for method, names in inputs.items() if len(names & set(modalities)) > 1]
    if len(methods) > _MAX_METHOD_COUNT:
        methods = [name for name in evaluation.ranked_methods if name in methods]
    predictions = {}
    for method in methods[:_MAX_METHOD_COUNT]:
        withheld = [name for name in modalities if name in inputs[method]]
        outputs = _score_without_each(evaluation.get_fold_results(method), cohort, withheld)
        predictions[method] = dict(zip(withheld, outputs, strict=True))
    return replace(evaluation, withheld_predictions=predictions)


def _get_table_modalities(evaluation: Evaluation, method: str) -> set[str]:
    """Return the modalities that `method` reads, or none if it also requires an image."""
    if evaluation.get_models(method)[0].predictor.required_inputs != FEATURE_INPUTS:
        return set()
    return set(map(get_modality, evaluation.get_input_features(method)))


def _score_without_each(
    fold_results: list[FoldResult], cohort: Cohort, modalities: list[str]
) -> np.ndarray:
    """Return held-out scores and risks without each modality: (modalities, 2, repeats, subjects).

    The cohort is stacked once for each modality, so that each model is called only once.
    """
    copies = [hide_modalities(cohort, [name]) for name in modalities]
    stacked = replace(
        cohort,
        people=pd.concat([copy.people for copy in copies], ignore_index=True),
        features=pd.concat([copy.features for copy in copies], ignore_index=True).copy(),
    )
    indices = np.arange(len(stacked)).reshape(len(modalities), len(cohort))
    outputs = np.full((2, max(result.repeat for result in fold_results), len(stacked)), np.nan)
    for result in fold_results:
        rows = indices[:, cohort.people.index.isin(result.predictions.index)].ravel()
        table = result.model.score_cohort(stacked.take(rows))
        risks = table.get("risk_without_pattern", table["risk"])
        outputs[:, result.repeat - 1, rows] = table["score"], risks
    return np.moveaxis(outputs[..., indices], 2, 0)


def compute_modality_gains(evaluation: Evaluation) -> pd.DataFrame:
    """Compare AUCs with and without each modality, among subjects who have it and another."""
    present, strata = ~find_absent_modalities(evaluation.scored_cohort), evaluation.auc_strata
    error_factor, rows = evaluation.standard_error_factor, []
    for method in evaluation.ranked_methods:
        arrays = evaluation.prediction_arrays[method]
        withheld = evaluation.withheld_predictions.get(method, {})
        has_several = present[list(withheld)].sum(axis="columns") > 1
        for modality, (scores, risks) in withheld.items():
            baseline = replace(arrays, scores=scores, risks_without_pattern=risks)
            mask = (present[modality] & has_several).to_numpy()
            sites = None if strata is None else strata[mask]
            gain = compute_auc_gain(arrays.take(mask), baseline.take(mask), error_factor, sites)
            rows.append((method, modality, *gain))
    return pd.DataFrame(rows, columns=["method", "modality", *GAIN_COLUMNS])
