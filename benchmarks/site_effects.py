"""Effect of harmonisation: python benchmarks/site_effects.py fcon1000_cortical_thickness.csv

Everything is fitted on the training folds: the harmonisation, the regression on age and sex, and a
linear discriminant that predicts each held-out subject's site. Its training subjects have had their
site means removed exactly, so a second classifier is trained on the held-out subjects instead.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import prodromal
from prodromal.methods.tabular.harmonisation import Harmonisation
from prodromal.methods.tabular.training_set import TrainingSet

MIN_SITE_SIZE = 15  # smaller sites are excluded


def measure_site_effects(path, folds=2):
    table = pd.read_csv(path)
    table = table[table.groupby("site")["site"].transform("size") >= MIN_SITE_SIZE]
    site, demographics = table["site"].to_numpy(str), table[["age", "sex"]].to_numpy(float)
    raw = np.c_[demographics, table.filter(like="thickness")]
    all_rows, modality = np.ones(len(raw), bool), (np.arange(raw.shape[1]) >= 2).astype(int)
    training_set = TrainingSet(
        raw, 1.0 * all_rows, all_rows, ~all_rows, modality, ("demographics", "mri"), site=site
    )
    names, rows = np.unique(site), {}
    for harmonised in (False, True):
        predicted_sites, held_out_predictions, thickness = (
            site.copy(),
            site.copy(),
            np.empty(len(raw)),
        )
        for train, test in StratifiedKFold(folds, shuffle=True, random_state=0).split(raw, site):
            values = (
                Harmonisation.fit(training_set.select_rows(train)).transform(raw, site)
                if harmonised
                else raw
            )
            values = values[:, 2:]
            residuals = values - LinearRegression().fit(demographics[train], values[train]).predict(
                demographics
            )
            priors = np.full(len(names), 1 / len(names))
            classifier = LinearDiscriminantAnalysis("lsqr", shrinkage=0.3, priors=priors)
            predicted_sites[test] = classifier.fit(residuals[train], site[train]).predict(
                residuals[test]
            )
            held_out_predictions[test] = cross_val_predict(
                classifier, residuals[test], site[test], cv=5
            )
            thickness[test] = values[test].mean(axis=1)
        centred = pd.DataFrame({"age": demographics[:, 0], "thickness": thickness})
        centred -= centred.groupby(site).transform("mean")
        rows["harmonised" if harmonised else "as measured"] = {
            "site, balanced accuracy": recall_score(site, predicted_sites, average="macro"),
            "learned from held-out people": recall_score(
                site, held_out_predictions, average="macro"
            ),
            "chance": 1 / len(names),
            "thickness and age, r": np.corrcoef(demographics[:, 0], thickness)[0, 1],
            "mm a decade": 10 * np.polyfit(demographics[:, 0], thickness, 1)[0],
            "within sites": 10 * np.polyfit(centred["age"], centred["thickness"], 1)[0],
        }
    return pd.DataFrame(rows).T


def measure_auc_gain(seed):
    """Return the test AUC of `auto` with and without harmonisation, on eight simulated sites."""
    table, test = (
        prodromal.simulate_table(people=subject_count, sites=8, seed=table_seed).table
        for subject_count, table_seed in ((202, seed), (4000, seed + 1000))
    )
    test, aucs = test[test["months"].notna()], {}
    for harmonise in (False, True):
        model = prodromal.train(
            prodromal.read_cohort(table), harmonise=harmonise, jobs=1, quiet=True
        )
        scores = model.predict(prodromal.read_cohort(test))["score"]
        aucs["harmonised" if harmonise else "as measured"] = roc_auc_score(
            test["group"] == "pMCI", scores
        )
    return aucs | {"gain": aucs["harmonised"] - aucs["as measured"]}


if __name__ == "__main__":
    print(measure_site_effects(sys.argv[1]).round(3).to_string())
    print(pd.DataFrame(map(measure_auc_gain, range(100, 120))).agg(["mean", "sem"]).round(3))
