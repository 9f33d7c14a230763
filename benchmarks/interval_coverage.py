"""Coverage of the 95% interval of the AUC, on simulated cohorts.

For each simulated cohort, `evaluate` gives the interval of `logistic`. The true value is the AUC of
the model trained on that whole cohort, in 20,000 other subjects of the same population.

    python benchmarks/interval_coverage.py [--cohorts 200] [--people 202] [--repeats 10] [--jobs N]
"""

import argparse
from functools import cache, partial

import pandas as pd
from sklearn.metrics import roc_auc_score

import prodromal
from prodromal.evaluation.statistics.uncertainty import (
    CROSS_VALIDATION_ERROR_FACTOR,
    summarise_predictions,
)
from prodromal.execution import run_jobs


@cache
def load_population():
    table = prodromal.simulate_table(people=40_800, seed=1_000_000).table
    return prodromal.read_cohort(table[table["group"].isin(["pMCI", "sMCI"])])


def measure_coverage(subject_count, repeats, seed):
    cohort = prodromal.read_cohort(prodromal.simulate_table(people=subject_count, seed=seed).table)
    options = {"seed": seed, "jobs": 1, "quiet": True, "allow_circular": True}
    result = prodromal.evaluate(cohort, methods=["logistic"], repeats=repeats, **options)
    model = prodromal.train(cohort, method="logistic", **options)
    population = load_population()
    true_auc = roc_auc_score(
        population.people["group"] == "pMCI", model.score_cohort(population)["score"]
    )
    uncorrected, _ = summarise_predictions(
        result.prediction_arrays, cross_validated=False, seed=seed
    )
    row = result.metrics.iloc[0]
    return {
        "estimate": row["auc"],
        "truth": true_auc,
        "width": row["auc_high"] - row["auc_low"],
        "covered": row["auc_low"] <= true_auc <= row["auc_high"],
        "too_high": row["auc_low"] > true_auc,
        "covered_unwidened": uncorrected["auc_low"][0] <= true_auc <= uncorrected["auc_high"][0],
        "calibration_slope": row["calibration_slope"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"cohorts": 200, "people": 202, "repeats": 10, "jobs": None}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    measure = partial(measure_coverage, arguments.people, arguments.repeats)
    rows = run_jobs(measure, range(arguments.cohorts), title="Cohorts", jobs=arguments.jobs)
    print(
        f"Means over {arguments.cohorts} simulated cohorts, "
        f"with errors widened by {CROSS_VALIDATION_ERROR_FACTOR}:"
    )
    print(pd.DataFrame(rows).mean().round(3).to_string())
