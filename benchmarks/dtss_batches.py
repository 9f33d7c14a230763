"""What selecting people in batches does to DTL: python benchmarks/dtss_batches.py

Each simulated table has twice the people of one batch. Models score the MCI people of another.
"""

import time

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import prodromal
from prodromal.execution import run_jobs


def measure_batching(seed):
    training, test = (
        prodromal.simulate_table(people=count, seed=seed + offset).table
        for count, offset in ((800, 0), (4000, 1000))
    )
    test = test[test["group"].isin(["pMCI", "sMCI"])]
    domain = np.where(training["group"].isin(["AD", "CN"]), "auxiliary", "target")
    columns, results = training.filter(regex=r"^(mri|pet|csf)\.").columns, {}
    for name, options in (("batches", {}), ("all at once", {"batch": None})):
        start, model = time.process_time(), prodromal.DomainTransferClassifier(**options)
        model.fit(training[columns], training["group"].isin(["AD", "pMCI"]), domain)
        results[f"CPU s, {name}"] = time.process_time() - start
        scores = model.decision_function(test[columns])
        results[f"AUC, {name}"] = roc_auc_score(test["group"] == "pMCI", scores)
    return results | {"AUC, difference": results["AUC, batches"] - results["AUC, all at once"]}


if __name__ == "__main__":
    results = pd.DataFrame(run_jobs(measure_batching, range(300, 306), title="Seeds", jobs=None))
    print(results.agg(["mean", "sem"]).T.sort_index().round(3).to_string())
