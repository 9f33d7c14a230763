"""Two auxiliary studies, one of them no help: python benchmarks/auxiliary_studies.py

The default simulated table gets as many AD and CN people again, from a second study in which the
features' names were permuted within each modality. Models score the MCI people of another table.
"""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import prodromal
from prodromal.execution import run_jobs


def measure_aucs(seed):
    near, far, test = (
        prodromal.simulate_table(people=count, seed=seed + offset).table
        for count, offset in ((202, 0), (202, 1000), (4000, 2000))
    )
    far, test = far[far["group"].isin(["AD", "CN"])].copy(), test[test["months"].notna()]
    for modality in ("mri", "pet", "csf"):
        values = far.filter(like=f"{modality}.")
        z_scores = ((values - values.mean()) / values.std()).to_numpy()
        permuted = np.roll(z_scores, 1 + seed % (values.shape[1] - 1), axis=1)
        far.loc[:, values.columns] = permuted * values.std().to_numpy() + values.mean().to_numpy()
    both = pd.concat([near.assign(study="near"), far.assign(study="far")])
    tables = {
        "near alone": near,
        "both, as one": both.drop(columns="study"),
        "both, weighted": both,
    }
    test_cohort, aucs = prodromal.read_cohort(test), {}
    for name, table in tables.items():
        for method in ("auto", "dtl"):
            model = prodromal.train(prodromal.read_cohort(table), method=method, jobs=1, quiet=True)
            aucs[method, name] = roc_auc_score(
                test["group"] == "pMCI", model.predict(test_cohort)["score"]
            )
    return aucs


if __name__ == "__main__":
    results = pd.DataFrame(run_jobs(measure_aucs, range(200, 212), title="Seeds", jobs=None))
    print(results.agg(["mean", "sem"]).T.sort_index().round(3).to_string())
