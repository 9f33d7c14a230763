"""CPU time and false positives of `associations` on simulated noise, beside statsmodels.

Run with `OMP_NUM_THREADS=1 python benchmarks/associations.py`.
"""

from dataclasses import replace
from time import process_time

import numpy as np
import pandas as pd
import statsmodels.api as sm

import prodromal

PEOPLE_COUNT, FEATURE_COUNT, PEER_FEATURE_COUNT = 300, 20_000, 100


def build_table(rng: np.random.Generator) -> pd.DataFrame:
    columns = {
        "group": rng.choice(["pMCI", "sMCI"], PEOPLE_COUNT, p=[0.35, 0.65]),
        "age": rng.normal(70, 6, PEOPLE_COUNT),
        "sex": rng.choice(["f", "m"], PEOPLE_COUNT),
        "site": rng.choice(list("abcd"), PEOPLE_COUNT),
        "csf.placeholder": rng.normal(size=PEOPLE_COUNT),
    }
    return pd.DataFrame(columns)


def time_associations(table: pd.DataFrame, values: np.ndarray) -> None:
    """Insert `values` after the evaluation, so that no model is fitted to them."""
    result = prodromal.evaluate(table, methods=["auto"], folds=2, repeats=1, jobs=1, quiet=True)
    cohort = result.tested.cohort
    features = pd.DataFrame(values, cohort.people.index).add_prefix("csf.")
    headers = cohort.role_headers | {name: name for name in features}
    result = replace(result, tested=result.tested.replace_features(features, headers))
    start = process_time()
    associations = result.associations
    print(
        f"{associations.columns[1]}: {process_time() - start:.1f} s, p < 0.05 in "
        f"{(associations['p_value'] < 0.05).mean():.1%}, "
        f"q < 0.05 in {(associations['q_value'] < 0.05).sum()}"
    )


def time_statsmodels(table: pd.DataFrame, values: np.ndarray) -> None:
    covariates = pd.get_dummies(table[["age", "sex", "site"]], drop_first=True, dtype=float)
    design, positive = sm.add_constant(covariates.to_numpy()), table["group"].eq("pMCI").to_numpy()
    start = process_time()
    for column in np.log(values[:, :PEER_FEATURE_COUNT].T):
        known = ~np.isnan(column)
        sm.Logit(positive[known], np.c_[column, design][known]).fit(disp=0).conf_int()
    seconds = (process_time() - start) * FEATURE_COUNT / PEER_FEATURE_COUNT
    print(f"statsmodels' Logit, extrapolated from {PEER_FEATURE_COUNT} features: {seconds:.0f} s")


def main() -> None:
    rng = np.random.default_rng(0)
    table, values = build_table(rng), rng.lognormal(size=(PEOPLE_COUNT, FEATURE_COUNT))
    values[rng.random(values.shape) < 0.1] = np.nan
    months = rng.integers(1, 36, PEOPLE_COUNT) + 36 * table["group"].eq("sMCI")
    time_associations(table, values)
    time_associations(table.assign(months=months, window=36), values)
    time_statsmodels(table, values)


if __name__ == "__main__":
    main()
