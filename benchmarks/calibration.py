"""Errors of the risks and coverage of the 95% intervals, on simulations with a known truth.

Twelve scenarios cross eight conditions in a Plackett-Burman design: each condition is on in six,
and each pair of conditions in three. For each seed a model is trained on 1,000 people, and scores
a large fresh sample whose true risks are known. `validate` on 1,000 more gives the intervals.

    python benchmarks/calibration.py [--seeds 20] [--method auto cox] [--scenario 0 5]
    python benchmarks/calibration.py --seeds 2 --conditions skewed rare --no-intervals
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import prodromal

CONDITIONS = (
    *("deaths", "dropouts", "two-yearly", "missing-cells"),
    *("informative-missing", "skewed", "rare", "sites"),
)
#: Outside the design: a conversion is never recorded if death precedes the next visit.
UNDIAGNOSED = "undiagnosed-deaths"
WINDOW, STUDY_MONTHS, SUBJECT_COUNT, POPULATION_SIZE = 36, 72, 1000, 10_000
#: Each marker is its loading times the latent severity, plus standard normal noise.
LOADINGS = {
    **{"clinical.memory": -0.6, "clinical.fluency": -0.3},
    **{"mri.hippocampus": -0.6, "mri.entorhinal": -0.5, "mri.ventricles": 0.3, "mri.caudate": 0.0},
    **{"csf.abeta": -0.7, "csf.ptau": 0.9, "csf.nfl": 0.4},
}
#: For each site: the mean severity of its patients, and its scanner's shift of each MRI marker.
SITE_SEVERITIES, SCANNER_SHIFTS = np.array([-0.5, 0.0, 0.5]), np.array([-0.5, 0.8, 0.0])


def list_scenarios():
    generator = np.array([1, 1, 0, 1, 1, 1, 0, 0, 0, 1, 0], bool)
    masks = [np.roll(generator, shift)[: len(CONDITIONS)] for shift in range(len(generator))]
    return [(), *(tuple(np.array(CONDITIONS)[mask].tolist()) for mask in masks)]


def compute_hazards(severity, age, conditions):
    """Return the constant monthly hazards of conversion and of death."""
    baseline = 0.0015 if "rare" in conditions else 0.01
    death = 0.003 * np.exp(0.1 * (age - 75)) * ("deaths" in conditions)
    return baseline * np.exp(severity + 0.04 * (age - 75)), death


def compute_true_risks(severity, age, conditions):
    conversion, death = compute_hazards(severity, age, conditions)
    return conversion / (conversion + death) * -np.expm1(-WINDOW * (conversion + death))


def simulate_people(conditions, subject_count, rng):
    """Return the baseline table, and each person's latent severity, age and true risks."""
    site = rng.integers(3, size=subject_count)
    prior_mean = SITE_SEVERITIES[site] * ("sites" in conditions)
    severity, age = rng.normal(prior_mean), rng.uniform(60, 92, subject_count).round(1)
    loadings = pd.Series(LOADINGS)
    markers = pd.DataFrame(rng.normal(np.outer(severity, loadings)), columns=loadings.index)
    csf, mri = markers.filter(like="csf.").columns, markers.filter(like="mri.").columns
    if "missing-cells" in conditions:
        markers = markers.mask(rng.random(markers.shape) < 0.15)
    has_csf = rng.random(subject_count) < expit(severity)
    if "informative-missing" in conditions:
        markers.loc[~has_csf, csf] = np.nan

    # The risk given the measured values, by quadrature over the posterior of the severity.
    precision = 1 + markers.notna().to_numpy() @ loadings.to_numpy() ** 2
    mean = (prior_mean + markers.fillna(0).to_numpy() @ loadings.to_numpy()) / precision
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    grid = mean + nodes[:, np.newaxis] / np.sqrt(precision)
    likelihood = expit(np.where(has_csf, grid, -grid)) ** ("informative-missing" in conditions)
    posterior = weights[:, np.newaxis] * likelihood
    measured_risk = np.average(compute_true_risks(grid, age, conditions), 0, posterior)

    if "skewed" in conditions:
        markers[csf] = np.exp(markers[csf])
    table = pd.DataFrame({"demographics.age": age, "group": "MCI"}).join(markers)
    if "sites" in conditions:
        table[mri] = table[mri].add(SCANNER_SHIFTS[site], axis="index")
        table["site"] = np.array(["A", "B", "C"])[site]
    table["subject"] = [f"s{number}" for number in rng.integers(2**62, size=subject_count)]
    risk = compute_true_risks(severity, age, conditions)
    truth = {"severity": severity, "age": age, "risk": risk, "measured_risk": measured_risk}
    return table, pd.DataFrame(truth)


def simulate_cohort(conditions, rng):
    """Return a cohort whose conversions are found at visits, each within a month of schedule."""
    table, truth = simulate_people(conditions, SUBJECT_COUNT, rng)
    hazards = compute_hazards(truth["severity"].to_numpy(), truth["age"].to_numpy(), conditions)
    dropout_hazard = 0.012 * ("dropouts" in conditions)
    with np.errstate(divide="ignore"):
        onset, death, dropout = (
            rng.exponential(size=SUBJECT_COUNT) / hazard for hazard in (*hazards, dropout_hazard)
        )
    schedule = np.arange(0, STUDY_MONTHS + 1, 24 if "two-yearly" in conditions else 12)
    visits = schedule + (schedule > 0) * rng.uniform(-1, 1, (SUBJECT_COUNT, len(schedule)))
    is_attended = visits < np.minimum(death, dropout)[:, np.newaxis]
    is_converted = visits >= onset[:, np.newaxis]
    last_stable = np.where(is_attended & ~is_converted, visits, 0).max(axis=1)
    detected = np.where(is_attended & is_converted, visits, np.inf).min(axis=1)
    has_died = death < np.minimum(dropout, visits[:, -1])
    if UNDIAGNOSED not in conditions:  # an informant reports it after the death
        detected = np.where(has_died & (onset < death), np.minimum(detected, death), detected)
    outcomes = [np.isfinite(detected), has_died]
    table["months"] = np.select(outcomes, [detected, death], last_stable)
    table["converted"] = np.select(outcomes, [1, 2], 0)
    table["last_stable_months"] = np.where(outcomes[0], last_stable, np.nan)
    return prodromal.read_cohort(table, window=WINDOW)


@cache
def load_population(conditions):
    table, truth = simulate_people(conditions, POPULATION_SIZE, np.random.default_rng(10**6))
    return prodromal.read_cohort(table), truth


def compute_true_auc(risks, true_risks, sites=None):
    """Return the AUC for conversion by the window. With `sites`, of pairs from one site."""
    aucs, pair_counts = [], []
    for _, group in true_risks.groupby(np.zeros(len(risks)) if sites is None else sites):
        labels, weights = np.repeat([1, 0], len(group)), np.r_[group, 1 - group]
        aucs.append(roc_auc_score(labels, np.tile(risks[group.index], 2), sample_weight=weights))
        pair_counts.append(group.sum() * (1 - group).sum())
    return np.average(aucs, weights=pair_counts)


def measure_coverage(model, conditions, predictions, test_cohort):
    """Return whether each interval of `validate` on a new cohort contains its true value."""
    population, truth = load_population(conditions)
    result = prodromal.validate(model, test_cohort, quiet=True)
    risks, is_flagged = predictions["risk"].to_numpy(), predictions["predicted"].to_numpy()
    sites = None if result.auc_strata is None else population.people["site"].to_numpy()
    true_risks = truth["risk"]
    ranking = predictions.get("risk_without_pattern", predictions["risk"]).to_numpy()
    true_values = {
        "auc": compute_true_auc(ranking, true_risks, sites),
        "sensitivity": np.average(is_flagged, weights=true_risks),
        "specificity": np.average(1 - is_flagged, weights=1 - true_risks),
        "brier": np.mean((risks - true_risks) ** 2 + true_risks * (1 - true_risks)),
    }
    metrics = result.metrics.iloc[0]
    row = {"auc_bias": metrics["auc"] - true_values["auc"]}
    if "auc_at_risk" in metrics:
        true_values["auc_at_risk"] = compute_true_auc(risks, true_risks, sites)
        row["auc_at_risk_bias"] = metrics["auc_at_risk"] - true_values["auc_at_risk"]
    for name, value in true_values.items():
        row[f"covers_{name}"] = float(metrics[f"{name}_low"] <= value <= metrics[f"{name}_high"])
    bands = result.subgroups.query("by == 'age'").dropna(subset="observed_risk")
    edges = [float(word) for word in bands["group"].iloc[1].split() if word[0].isdigit()]
    incidences = true_risks.groupby(np.digitize(truth["age"], edges)).mean().to_numpy()
    is_covered = (bands["observed_low"] <= incidences) & (incidences <= bands["observed_high"])
    return row | {"covers_observed": is_covered.mean()}


def measure_errors(methods, with_intervals, job):
    """Return a row for each method: its errors in percentage points, and its coverage."""
    index, conditions, seed = job
    population, truth = load_population(conditions)
    cohort, rows = simulate_cohort(conditions, np.random.default_rng([index, seed])), []
    if with_intervals:
        test_cohort = simulate_cohort(conditions, np.random.default_rng([index, seed, 1]))
    for method in methods:
        options = {"harmonise": "sites" in conditions, "seed": seed, "jobs": 1, "quiet": True}
        model = prodromal.train(cohort, method=method, **options)
        scored = model.apply_schema(population)
        predictions = model.score_cohort(scored).reset_index(drop=True)
        errors = 100 * (predictions["risk"] - truth["risk"])
        row = {"scenario": index, "method": method, "truth": 100 * truth["risk"].mean()}
        row["mean"] = errors.mean()
        for name, values in (("risk", predictions["risk"]), ("age", truth["age"])):
            fifths = pd.qcut(values.rank(method="first"), 5, labels=False) + 1
            row |= errors.groupby(fifths).mean().add_prefix(name).to_dict()
        low, high = model.compute_risk_intervals(scored, predictions["score"].to_numpy())
        row["risk_range"] = truth["measured_risk"].between(low, high).mean()
        if with_intervals:
            row |= measure_coverage(model, conditions, predictions, test_cohort)
        rows.append(row)
    return rows


def print_summary(results):
    means = results.groupby(["method", "scenario"]).mean()
    errors = means.filter(regex=r"^(truth|mean|risk\d|age\d)$")
    print("\nPredicted minus true risk in points, overall and by fifth, averaged over seeds:")
    print(errors.round(1).to_string())
    worst = {name: errors.filter(regex=f"^{name}").abs().max(axis=1) for name in ("risk", "age")}
    worst = pd.DataFrame({"mean": errors["mean"].abs()} | worst).groupby("method").max()
    print("\nLargest error. The targets are 3 for the mean, and 5 for a fifth:")
    print(worst.round(1).to_string())
    print("\nHow often a person's range contains the true risk given their measured values:")
    print(means["risk_range"].unstack("method").round(2).T.to_string())
    print(results.groupby("method")["risk_range"].mean().round(3).to_string())
    if len((coverage := means.filter(regex="^covers|_bias")).columns):
        print("\nCoverage of the 95% intervals. The target is 0.92 when pooled:")
        print(coverage.round(3).to_string())
        print(coverage.groupby("method").mean().round(3).to_string())
        pooled = results.set_index("method").filter(regex="^covers").stack().groupby("method")
        print(pooled.mean().round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--method", nargs="+", default=["auto", "cox"])
    parser.add_argument("--scenario", nargs="+", type=int, help="Indices. The default is all.")
    parser.add_argument("--conditions", nargs="*", choices=[*CONDITIONS, UNDIAGNOSED])
    parser.add_argument("--intervals", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    custom = arguments.conditions
    scenarios = dict(enumerate(list_scenarios() if custom is None else [tuple(custom)]))
    indices = arguments.scenario or list(scenarios)
    for index in indices:
        print(f"{index:2}: {', '.join(scenarios[index]) or 'no condition'}")
    jobs = [(index, scenarios[index], seed) for index in indices for seed in range(arguments.seeds)]
    measure = partial(measure_errors, arguments.method, arguments.intervals)
    with ProcessPoolExecutor(arguments.jobs) as executor:
        results = list(executor.map(measure, jobs, chunksize=arguments.seeds))
    print_summary(pd.DataFrame([row for rows in results for row in rows]))


if __name__ == "__main__":
    main()
