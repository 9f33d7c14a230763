"""How the risks agree with the observed incidence: overall, by level of risk, and in decisions."""

import numpy as np
import pandas as pd

from prodromal.evaluation.analyses.subgroups import estimate_observed_risk
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.curves import compute_net_benefit
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE, PredictionArrays
from prodromal.evaluation.statistics.rates import NO_ESTIMATE, Estimate, to_columns
from prodromal.evaluation.statistics.uncertainty import summarise_difference
from prodromal.model.calibration import fit_logistic, sigmoid

_PEOPLE_PER_BIN, _MIN_BIN_COUNT, _MAX_BIN_COUNT = 20, 2, 10
_CURVE_COLUMNS = ["people", "mean_risk", "observed_risk", "observed_low", "observed_high"]
_RISK_THRESHOLDS = np.arange(1, 91) / 100


def compute_overall_calibration(evaluation: Evaluation) -> pd.DataFrame:
    """Return each method's calibration intercept, and its ratio of observed to expected events."""
    rows, cohort = [], evaluation.at_risk_cohort
    for arrays in evaluation.prediction_arrays.values():
        intercept = ratio = NO_ESTIMATE
        if arrays.risks is not None and arrays.min_class_size >= MIN_CLASS_SIZE:
            intercept = estimate_calibration_intercept(arrays, evaluation.standard_error_factor)
            summary = estimate_observed_risk(arrays, np.arange(len(cohort)))
            low, high = (summary.get(name, np.nan) for name in ("observed_low", "observed_high"))
            ratio = tuple(np.divide([evaluation.follow_up.incidence, low, high], arrays.mean_risk))
        rows.append(
            to_columns("calibration_intercept", intercept) | to_columns("observed_expected", ratio)
        )
    return pd.DataFrame(rows)


def estimate_calibration_intercept(arrays: PredictionArrays, error_factor: float) -> Estimate:
    """Return the shift in log-odds that makes the mean risk right, averaged over repeats.

    0 is ideal, and less means that the risks are too high. The error is the sandwich estimate.
    """
    all_risks, observed, weights = arrays.get_calibration_sample()
    intercepts, influences = [], []
    for risks in np.clip(all_risks, 1e-12, 1 - 1e-12):
        log_odds = np.log(risks / (1 - risks))
        (intercept,) = fit_logistic(np.ones((len(risks), 1)), observed, weights, log_odds)
        fitted = sigmoid(log_odds + intercept)
        intercepts.append(intercept)
        influences.append(weights * (observed - fitted) / (weights @ (fitted * (1 - fitted))))
    error = error_factor * float(np.linalg.norm(np.mean(influences, axis=0)))
    return summarise_difference(float(np.mean(intercepts)), error, arrays.min_class_size)[:3]


def compute_calibration_curves(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each method and quantile bin of its risks, averaged over repeats."""
    rows = []
    for method, arrays in evaluation.prediction_arrays.items():
        all_risks = arrays.risks if arrays.at_risk_risks is None else arrays.at_risk_risks
        if all_risks is None or arrays.min_class_size < MIN_CLASS_SIZE:
            continue
        # Without the risks of the unresolved, the weighted labels represent them.
        arrays = arrays.take(np.arange(all_risks.shape[1])) if all_risks is arrays.risks else arrays
        count = min(all_risks.shape[1] // _PEOPLE_PER_BIN, arrays.min_class_size // MIN_CLASS_SIZE)
        count = np.clip(count, _MIN_BIN_COUNT, _MAX_BIN_COUNT)
        for risks in all_risks:
            bins = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
            for index in np.flatnonzero(np.bincount(bins) >= MIN_CLASS_SIZE):
                members = np.flatnonzero(bins == index)
                weights = arrays.weights[members] if all_risks is arrays.risks else None
                row = estimate_observed_risk(arrays, members) | {
                    "people": len(members),
                    "mean_risk": np.average(risks[members], weights=weights),
                }
                rows.append({"method": method, "bin": index + 1, **row})
    table = pd.DataFrame(rows, columns=["method", "bin", *_CURVE_COLUMNS]).dropna()
    return table.groupby(["method", "bin"], sort=False, as_index=False).mean()


def compute_net_benefits(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each method with risks, and each risk at which one would act."""
    tables = [
        pd.DataFrame(
            {
                "method": method,
                "risk_threshold": _RISK_THRESHOLDS,
                "net_benefit": compute_net_benefit(arrays, _RISK_THRESHOLDS),
                "net_benefit_all": compute_net_benefit(arrays, _RISK_THRESHOLDS, treat_all=True),
            }
        )
        for method, arrays in evaluation.prediction_arrays.items()
        if arrays.risks is not None and arrays.min_class_size >= MIN_CLASS_SIZE
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["method"])
