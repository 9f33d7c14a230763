"""Coverage of the risk interval in a subject's report, on simulated tables.

There are three true values: the event rate among all subjects with the same score, the optimal risk
given the features, and the risk given the latent severity, which no feature measures exactly.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import prodromal
from prodromal.methods.base import SupportsExplanation
from prodromal.model.calibration import fit_logistic

TEST_SUBJECT_COUNT = 2000


def fit_event_rates(predictors: np.ndarray, true_risk: np.ndarray) -> np.ndarray:
    design = np.c_[(predictors - predictors.mean(0)) / predictors.std(0), np.ones(len(predictors))]
    return expit(design @ fit_logistic(design, true_risk, np.ones(len(design))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", nargs="+", default=["auto", "logistic", "dtl"])
    parser.add_argument("--cohorts", type=int, default=30)
    arguments = parser.parse_args()

    population = prodromal.simulate_table(people=40_000, seed=10_000)
    target = population.table["group"].str.endswith("MCI")
    table, true_risks = population.table[target], population.truth["true_risk"][target].to_numpy()
    optimal_risks = fit_event_rates(np.log(table.filter(like=".").to_numpy()), true_risks)[
        :TEST_SUBJECT_COUNT
    ]
    test_cohort, true_risks = (
        prodromal.read_cohort(table.head(TEST_SUBJECT_COUNT)),
        true_risks[:TEST_SUBJECT_COUNT],
    )
    rows = []
    for seed in range(arguments.cohorts):
        cohort = prodromal.read_cohort(prodromal.simulate_table(seed=seed).table)
        for method in arguments.method:
            model = prodromal.train(cohort, method=method, jobs=1, quiet=True)
            assert isinstance(model.predictor, SupportsExplanation), method
            scores, errors = (
                model.predictor.compute_scores(test_cohort),
                model.predictor.compute_score_errors(test_cohort),
            )
            same_score = fit_event_rates(scores[:, np.newaxis] ** [1, 2, 3], true_risks)
            true_values = {
                "same score": same_score,
                "best from features": optimal_risks,
                "hidden": true_risks,
            }
            for error_sources, score_errors in (
                ("both errors", errors),
                ("calibration alone", errors * np.nan),
            ):
                low, high = model.calibration.compute_risk_intervals(scores, score_errors)
                coverage = {
                    name: np.mean((low <= risk) & (risk <= high))
                    for name, risk in true_values.items()
                }
                rows.append(
                    {"method": method, "range": error_sources, "width": np.mean(high - low)}
                    | coverage
                )
    print(pd.DataFrame(rows).groupby(["method", "range"], sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    main()
