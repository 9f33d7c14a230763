"""The held-out performance of decision rules whose cut-offs come from the training people."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from prodromal.evaluation.comparator import ComparatorPredictor
from prodromal.evaluation.predictions import FoldResult
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.rates import (
    estimate_predictive_value,
    estimate_rate,
    to_columns,
)
from prodromal.model.model import Model
from prodromal.model.thresholds import RATE_PERCENTAGES


def compute_threshold_metrics(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each method with risks, and each rule that all its fits support."""
    rows = [
        {"method": method, **row}
        for method, arrays in evaluation.prediction_arrays.items()
        if arrays.risks is not None and evaluation.has_enough_events
        for row in _summarise_rules(evaluation, method)
    ]
    return pd.DataFrame(rows)


def _summarise_rules(evaluation: Evaluation, method: str) -> Iterator[dict[str, object]]:
    arrays, results = evaluation.prediction_arrays[method], evaluation.get_fold_results(method)
    fit_indices = _index_fits(evaluation, results)
    # A saved model has only one threshold.
    is_saved = evaluation.design == "validation"
    cutoffs = [_list_cutoffs(result.model, is_saved=is_saved) for result in results]
    for rule in [rule for rule in cutoffs[0] if all(rule in item for item in cutoffs)]:
        pairs = [(result.model, item[rule]) for result, item in zip(results, cutoffs, strict=True)]
        risks = np.array([_compute_risks(model, scores) for model, scores in pairs])
        is_above_lower, is_positive = (arrays.risks > limits[fit_indices] for limits in risks.T)
        if is_model_rule := rule == _get_model_rule(results[0].model):
            is_above_lower = is_positive = arrays.predicted
        values = [
            list(map(model.predictor.invert_score, scores))
            for model, scores in pairs
            if isinstance(model.predictor, ComparatorPredictor)
        ]
        negative_cutoff, cutoff = np.quantile(values or risks, 0.5, axis=0, method="lower")
        row = {
            "threshold_rule": rule,
            "threshold": cutoff,
            "negative_threshold": negative_cutoff,
            "threshold_scale": "value" if values else "risk",
            **_summarise_results(evaluation, arrays.positive, is_positive, ~is_above_lower),
        }
        if is_model_rule:  # these figures are also in `metrics`, with limits from the bootstrap
            metrics = evaluation.metrics.set_index("method").loc[method]
            row |= metrics.filter(regex="^(sensitivity|specificity)").to_dict()
        yield row


def _index_fits(evaluation: Evaluation, results: list[FoldResult]) -> np.ndarray:
    """Return (repeats, subjects): the index in `results` of the fit that scored each subject."""
    rows = evaluation.scored_cohort.people.index
    indices = np.zeros((results[-1].repeat, len(rows)), int)
    for index, result in enumerate(results):
        indices[result.repeat - 1, rows.get_indexer(result.predictions.index)] = index
    return indices


def _get_model_rule(model: Model) -> str:
    return "youden" if model.training.threshold_rule == "youden" else "chosen"


def _list_cutoffs(model: Model, *, is_saved: bool) -> dict[str, tuple[float, float]]:
    """Return each rule's two scores: negative up to the first, and positive above the second."""
    scores = ({} if is_saved else model.rule_thresholds) | {_get_model_rule(model): model.threshold}
    cutoffs = {rule: (score, score) for rule, score in scores.items()}
    for percentage in RATE_PERCENTAGES:
        lower, upper = (
            scores.get(f"{name}_{percentage}") for name in ("sensitivity", "specificity")
        )
        if lower is not None and upper is not None:
            # If the two cross, one cut-off between them reaches both rates.
            middle = (lower + upper) / 2
            cutoffs[f"two_cutoff_{percentage}"] = min(lower, middle), max(upper, middle)
    return cutoffs


def _compute_risks(model: Model, scores: tuple[float, float]) -> np.ndarray:
    assert model.calibration is not None
    return model.calibration.compute_risks(np.array(scores))


def _summarise_results(
    evaluation: Evaluation, positive: np.ndarray, is_positive: np.ndarray, is_negative: np.ndarray
) -> dict[str, float]:
    """Summarise a rule's (repeats, subjects) results. `positive` holds the true labels."""
    factor = evaluation.standard_error_factor
    prevalence = evaluation.prevalence or evaluation.follow_up.incidence
    is_classified, row = is_positive | is_negative, dict[str, float]()
    for rate_name, value_name, results, mask, prior in (
        ("sensitivity", "ppv", is_positive, positive, prevalence),
        ("specificity", "npv", is_negative, ~positive, 1 - prevalence),
    ):
        true_rate, false_rate = (estimate_rate(results, rows, factor) for rows in (mask, ~mask))
        row |= to_columns(rate_name, estimate_rate(results, mask & is_classified, factor))
        row |= to_columns(value_name, estimate_predictive_value(true_rate, false_rate, prior))
    value = low = high = 0.0
    if not is_classified.all():
        # The classes are mixed at `prevalence`, and so are the distances to their limits.
        rates = np.array([estimate_rate(~is_classified, m, factor) for m in (positive, ~positive)])
        rates *= [[prevalence], [1 - prevalence]]
        margins = np.linalg.norm(rates - rates[:, :1], axis=0)
        value, low, high = rates[:, 0].sum() + margins * [0, -1, 1]
    return row | {"prevalence": prevalence} | to_columns("intermediate", (value, low, high))
