"""Half of PET and of CSF missing, on simulated tables: python benchmarks/missing_modalities.py

Each method trains on the default table and scores the MCI people of another, of 8,000, with the
same missing fractions. "complete cases" trains only on the complete quarter.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import prodromal
from prodromal.cohort.columns import get_modality
from prodromal.execution import run_jobs
from prodromal.methods.registry import METHODS
from prodromal.methods.tabular.training_set import TrainingSet
from prodromal.model.calibration import Missingness, fit_calibration, fit_logistic


def compute_missingness(result, features):
    variances = np.zeros(len(features))
    if coefficients := result.coefficients:
        variances = coefficients.compute_missing_covariances(features, coefficients.weights)[
            :, 0, 0
        ]
    return Missingness(variances, pd.DataFrame(index=range(len(features))))


def measure_methods(seed):
    table, test = (
        prodromal.simulate_table(people=count, missing=0.5, seed=seed + offset).table
        for count, offset in ((202, 0), (8000, 1000))
    )
    test = test[test["group"].str.endswith("MCI")]
    x, y = table.filter(like="."), table["group"].isin(["AD", "pMCI"])
    target, modalities = table["group"].str.endswith("MCI").to_numpy(), x.columns.map(get_modality)
    training_set = TrainingSet.from_arrays(
        x.to_numpy(), y.to_numpy(), target=target, auxiliary=~target, modalities=modalities
    )
    test_x, test_y = test.filter(like="."), (test["group"] == "pMCI").to_numpy()
    missing_counts = test_x[["pet.vermis", "csf.tau"]].isna().sum(axis="columns")
    all_rows, complete = np.ones(len(x), bool), x.notna().all(axis="columns").to_numpy()
    runs = {name: (name, all_rows) for name in ("auto", "dtl", "zero", "knn", "logistic")}
    runs |= {f"{name}, complete cases": (name, complete) for name in ("auto", "dtl")}
    rows = []
    for label, (name, row_mask) in runs.items():
        result = (
            METHODS[name].build_classifier().fit_training_set(training_set.select_rows(row_mask))
        )
        scores, positive = result.compute_scores(test_x.to_numpy(), None), y[row_mask & target]
        missingness = compute_missingness(result, x[row_mask & target].to_numpy())
        row = {"method": label, "seed": seed, "auc": roc_auc_score(test_y, scores)}
        if calibration := fit_calibration(
            result.inner_scores, positive.to_numpy(), np.ones(len(positive)), None, missingness
        ):
            missingness = compute_missingness(result, test_x.to_numpy())
            scores = calibration.adjust_scores(scores, missingness)
            row["brier"] = np.mean((calibration.compute_risks(scores) - test_y) ** 2)
            for pattern, mask in {
                "all three": missing_counts == 0,
                "MRI alone": missing_counts == 2,
            }.items():
                design = np.c_[calibration.slope * scores[mask], np.ones(mask.sum())]
                row[f"slope, {pattern}"] = fit_logistic(design, test_y[mask], design[:, 1])[0]
        rows.append(row)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(100, 140), metavar=("FROM", "TO"))
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    seeds = range(*options.seeds)
    results = pd.concat(run_jobs(measure_methods, seeds, title="Seeds", jobs=options.jobs))
    aucs = results.pivot(index="seed", columns="method", values="auc")
    methods = results.drop(columns="seed").groupby("method", sort=False)
    summary = methods.median().assign(auc=aucs.mean(), brier=methods["brier"].mean())
    print(
        summary.assign(error_against_zero=aucs.sub(aucs["zero"], axis=0).sem()).round(3).to_string()
    )
