"""The methods on two real tables, beside plain scikit-learn models on the same 10 × 10 folds.

PRODROMAL_TEST_DATA=... python benchmarks/real_tables.py [METHOD ...]
"""

import os
import sys
from pathlib import Path

from sklearn.linear_model import LogisticRegression

import prodromal

TABLES = Path(os.environ["PRODROMAL_TEST_DATA"], "tables")
COSTS = {"ridge": (0, (0.01, 0.1, 1)), "lasso": (1, (0.1, 0.3, 1))}

if __name__ == "__main__":
    # Each penalty is fixed, so the best of these rows is chosen in hindsight, to their advantage.
    baselines = [
        prodromal.own_method(
            LogisticRegression(C=cost, l1_ratio=ratio, solver="liblinear", intercept_scaling=10),
            name=f"{name}, C = {cost}",
            pooled=True,
        )
        for name, (ratio, costs) in COSTS.items()
        for cost in costs
    ]
    methods = [*(sys.argv[1:] or ["auto", "dtl", "svm", "logistic"]), *baselines]
    oasis = prodromal.read_cohort(TABLES / "oasis1_cohort.csv")
    csf = prodromal.read_cohort(
        TABLES / "craig_schapiro_csf.csv", group_column="Class", modality={"csf": "*"}
    )
    for cohort, task in (
        (oasis, {"task": "mci-vs-cn"}),
        (csf, {"positive": "Impaired", "negative": "Control"}),
    ):
        result = prodromal.evaluate(cohort, methods=methods, quiet=True, **task)
        print(cohort.table.name)
        print(
            result.metrics[
                ["method", "auc", "auc_low", "auc_high", "brier", "calibration_slope"]
            ].round(3)
        )
        print(result.comparisons.query("method == 'auto'").round(3).to_string(), flush=True)
