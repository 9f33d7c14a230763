"""What a researcher would write with pandas and scikit-learn, with the grid of `logistic`.

    python benchmarks/sklearn_peer.py train|evaluate|predict COHORT

It checks no input, calibrates nothing, and gives no interval or report.
"""

import sys

import joblib
import numpy as np
import pandas as pd


def fit_best_model(table):
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, y = table.filter(like="."), table["group"].isin(["AD", "pMCI"])
    options = {"cv": 10, "scoring": "roc_auc", "use_legacy_attributes": False}
    ridge = LogisticRegressionCV(
        Cs=1 / np.geomspace(10, 0.001, 9) / len(x), l1_ratios=[0], **options
    )
    # For these features, the lasso drops them all below a C of about 3 over the number of people.
    costs = 3 / np.geomspace(0.5, 0.01, 9) / len(x)
    lasso = LogisticRegressionCV(Cs=costs, l1_ratios=[1], solver="liblinear", **options)
    models = [
        make_pipeline(SimpleImputer(), StandardScaler(), model).fit(x, y)
        for model in (ridge, lasso)
    ]
    return max(models, key=lambda model: model[-1].scores_.mean(axis=0).max())


def score_fold(table, held_out):
    return fit_best_model(table.drop(index=held_out)).predict_proba(
        table.loc[held_out].filter(like=".")
    )[:, 1]


if __name__ == "__main__":
    command, table = sys.argv[1], pd.read_csv(sys.argv[2])
    if command == "train":
        joblib.dump(fit_best_model(table), "peer.joblib")
    elif command == "predict":
        risks = joblib.load("peer.joblib").predict_proba(table.filter(like="."))[:, 1]
        table[["subject"]].assign(risk=risks).to_csv("peer.csv", index=False)
    else:
        from sklearn.model_selection import RepeatedStratifiedKFold

        groups = table["group"][table["group"].str.endswith("MCI")]
        splits = RepeatedStratifiedKFold(n_splits=10, n_repeats=int(sys.argv[3])).split(
            groups, groups
        )
        joblib.Parallel(-1)(
            joblib.delayed(score_fold)(table, groups.index[rows]) for _, rows in splits
        )
