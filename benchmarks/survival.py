"""What counting short follow-up, and transfer, add to the Cox method. All data are simulated.

Half of the people with MCI leave at a random time within the window. Each model then scores a
large new cohort in which nobody left.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import prodromal

QUIET = {"jobs": 1, "quiet": True}


def simulate_with_dropouts(seed: int) -> pd.DataFrame:
    table, rng = prodromal.simulate_table(seed=seed).table, np.random.default_rng(seed)
    dropout_months = np.where(rng.random(len(table)) < 0.5, rng.uniform(0, 24, len(table)), np.inf)
    dropped_out = dropout_months < table["months"]
    table.loc[dropped_out, "months"] = dropout_months[dropped_out]
    table.loc[dropped_out, ["group", "converted"]] = "MCI", 0
    return table


def build_variants(table: pd.DataFrame, seed: int) -> dict[str, tuple[str, pd.DataFrame]]:
    auxiliary = table["group"].isin(["AD", "CN"])
    shuffled = table.copy()
    shuffled.loc[auxiliary, "group"] = np.random.default_rng(seed).permutation(
        table["group"][auxiliary]
    )
    return {
        "cox": ("cox", table),
        "cox, dropouts removed": ("cox", table[table["group"] != "MCI"]),
        "cox, no auxiliary people": ("cox", table[~auxiliary]),
        "cox, auxiliary labels shuffled": ("cox", shuffled),
        "logistic": ("logistic", table),
        "auto": ("auto", table),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=40)
    test = prodromal.simulate_table(people=4000, seed=1000).table
    test = test[test["group"].isin(["pMCI", "sMCI"])]
    test_cohort, converts, rows = (
        prodromal.read_cohort(test),
        (test["group"] == "pMCI").to_numpy(),
        [],
    )
    for seed in range(parser.parse_args().cohorts):
        for name, (method, table) in build_variants(simulate_with_dropouts(seed), seed).items():
            model = prodromal.train(prodromal.read_cohort(table), method=method, **QUIET)
            risk = model.score_cohort(test_cohort)["risk"].to_numpy()
            brier = np.mean((risk - converts) ** 2)
            rows.append((name, seed, roc_auc_score(converts, risk), brier, risk.mean()))
    results = pd.DataFrame(rows, columns=["model", "seed", "auc", "brier", "mean_risk"])
    aucs = results.pivot(index="seed", columns="model", values="auc")
    summary = results.drop(columns="seed").groupby("model", sort=False).mean()
    summary["error_of_auc_difference"] = aucs.sub(aucs["cox"], axis=0).sem()
    print(summary.round(4).to_string())
    print(f"True incidence: {converts.mean():.3f}")
    cohort, start = prodromal.read_cohort(simulate_with_dropouts(0)), time.process_time()
    print(prodromal.evaluate(cohort, methods=["cox"], **QUIET).survival.round(3).to_string())
    print(f"10 x 10 folds on {cohort}: {time.process_time() - start:.0f} CPU seconds")


if __name__ == "__main__":
    main()
