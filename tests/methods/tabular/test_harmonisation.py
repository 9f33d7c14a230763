from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from site_effects import measure_site_effects
from sklearn.metrics import roc_auc_score

import prodromal
from prodromal.methods.tabular.harmonisation import Harmonisation
from prodromal.methods.tabular.training_set import TrainingSet


def make_multisite_set(sizes, seed=0, shifts=(0.0, 3.0, -2.0), scales=(1.0, 2.0, 0.5)):
    """Return sites that differ in age and prevalence, and their signal without site effects."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    age, labels = (
        rng.normal(60 + 10 * site, 8),
        np.where(rng.random(len(site)) < 0.25 + 0.25 * site, 1.0, -1.0),
    )
    noise = rng.normal(size=(len(site), 12))
    signal = (0.1 * age + 0.3 * labels)[:, np.newaxis]
    measured = (
        signal + np.take(shifts, site)[:, np.newaxis] + noise * np.take(scales, site)[:, np.newaxis]
    )
    all_rows = np.ones(len(site), bool)
    training_set = TrainingSet(
        np.c_[age, measured],
        labels,
        ~all_rows,  # auxiliary subjects, whose classes are covariates
        all_rows,
        np.r_[0, [1] * 12],
        ("demographics", "mri"),
        site=site.astype(str),
    )
    return training_set, signal


def test_it_removes_site_effects_from_new_subjects_and_preserves_age_and_disease():
    harmonisation = Harmonisation.fit(make_multisite_set([400] * 3)[0])
    new, signal = make_multisite_set([400] * 3, seed=1)
    result = harmonisation.transform(new.features, new.site)
    residuals = pd.DataFrame(result[:, 1:] - signal).groupby(new.site)
    assert np.ptp(residuals.mean().mean(axis=1)) < 0.2
    assert np.ptp(np.log(residuals.std().mean(axis=1))) < 0.15
    np.testing.assert_array_equal(result[:, 0], new.features[:, 0])


def test_small_sites_without_site_effects_are_barely_adjusted():
    training_sets = (
        make_multisite_set([8] * 3, seed, shifts=(0, 0, 0), scales=(1, 1, 1))[0]
        for seed in range(20)
    )
    fits = list(map(Harmonisation.fit, training_sets))
    # Sites of eight would by chance differ from the truth by 0.35 in mean, and 0.27 in log scale.
    assert np.sqrt(np.mean([fit.shift[:, 1:] ** 2 for fit in fits])) < 0.35 * 2 / 3
    assert np.sqrt(np.mean([np.log(fit.scale[:, 1:]) ** 2 for fit in fits])) < 0.27 / 2


def test_small_sites_unseen_sites_and_missing_values_are_unchanged():
    training_set, _ = make_multisite_set([30, 30, 4])
    training_set.features[::3, 5] = np.nan
    harmonisation = Harmonisation.fit(training_set)
    assert harmonisation.sites == ["0", "1"]
    sites = np.where(np.arange(64) < 30, "new", training_set.site)
    result, adjusted = harmonisation.transform(training_set.features, sites), sites == "1"
    np.testing.assert_array_equal(result[~adjusted], training_set.features[~adjusted])
    np.testing.assert_array_equal(np.isnan(result), np.isnan(training_set.features))


@pytest.fixture
def table(make_table):
    table = make_table(
        {"pMCI": 40, "sMCI": 40, "AD": 10, "CN": 10}, features={"mri": 3}, signal=1.5
    )
    table["site"] = np.resize(["A", "b", "c", "d"], len(table))
    table[["mri.f0", "mri.f1"]] += np.resize([[6.0, 0], [0, -6], [-5, 2], [3, 7]], (len(table), 2))
    return table


@pytest.mark.parametrize("method", ["auto", "knn"])
def test_it_recovers_a_signal_masked_by_site_effects(table, method):
    options = {"methods": [method], "folds": 3, "repeats": 1, "jobs": 1, "quiet": True}
    cohort = prodromal.read_cohort(table)
    unharmonised, harmonised = (
        prodromal.evaluate(cohort, harmonise=flag, **options) for flag in (False, True)
    )
    assert harmonised.metrics["auc"][0] > max(0.85, unharmonised.metrics["auc"][0] + 0.1)


def test_a_saved_model_scores_single_rows_and_notes_unharmonised_ones(table, tmp_path):
    model = prodromal.train(prodromal.read_cohort(table), harmonise=True, quiet=True)
    model.save(tmp_path)
    new = table.drop(columns="group").head(6).assign(site=["a", "B", "c", "d", "elsewhere", ""])
    risks = model.predict(prodromal.read_cohort(new))
    for row in range(6):
        single = prodromal.load_model(tmp_path).predict(prodromal.read_cohort(new.iloc[[row]]))
        assert single["risk"][0] == risks["risk"][row]
    assert risks["note"].str.contains("not harmonised").tolist() == [False] * 4 + [True] * 2


def test_harmonise_raises_without_sites_or_adjustable_features(table):
    cases = {
        "needs a 'site' column": table.drop(columns="site"),
        "two sites": table.assign(site="a"),
        "no other modality": table.rename(columns=lambda name: name.replace("mri", "clinical")),
    }
    for message, invalid in cases.items():
        with pytest.raises(prodromal.InputError, match=message):
            prodromal.train(prodromal.read_cohort(invalid), harmonise=True)


def test_real_sites_become_hard_to_tell_apart_and_age_remains(real_data):
    before, after = measure_site_effects(
        real_data / "tables/fcon1000_cortical_thickness.csv"
    ).to_dict("records")
    assert before["site, balanced accuracy"] > 0.6 and after["site, balanced accuracy"] < 0.2
    assert after["thickness and age, r"] < -0.4


def test_noise_from_sites_with_unequal_conversion_rates_predicts_nothing(make_table):
    aucs = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        table = make_table({"pMCI": 50, "sMCI": 50}, features={"mri": 120}, signal=0, seed=seed)
        site = 2 * ((table["group"] == "pMCI") == (rng.random(100) < 0.85)) + rng.integers(
            2, size=100
        )
        table = pd.concat(
            [
                table["group"],
                site.rename("site"),
                table.filter(like=".") + rng.normal(size=(4, 120))[site],
            ],
            axis=1,
        )
        options = {"harmonise": True, "folds": 3, "repeats": 1, "jobs": 1, "quiet": True}
        predictions = prodromal.evaluate(table, methods=["auto"], **options).predictions
        aucs.append(roc_auc_score(predictions["label"], predictions["risk"]))  # across sites
    assert np.mean(aucs) < 0.6


def test_a_covariate_that_is_nonzero_for_one_subject_is_not_stored():
    training_set, _ = make_multisite_set([30, 30, 30])
    features, modality = (
        np.c_[np.arange(90) == 7, training_set.features],
        np.r_[0, training_set.modality],
    )
    assert Harmonisation.fit(
        replace(training_set, features=features, modality=modality)
    ).covariates.tolist() == [1]


def make_case_mix_table(count, seed, scanner_shift):
    """Return two sites whose patients differ in severity, and so in their rate of conversion."""
    rng = np.random.default_rng(seed)
    is_clinic = np.arange(count) % 2 == 0
    severity = rng.normal(np.where(is_clinic, 0.8, -0.8))
    rate = np.exp(severity) / 52
    months = rng.exponential(1 / rate)
    values = (severity + scanner_shift * is_clinic)[:, np.newaxis] + rng.normal(0, 0.7, (count, 4))
    table = pd.DataFrame(values).add_prefix("mri.f")
    return table.assign(
        site=np.where(is_clinic, "clinic", "community"),
        group=np.where(months <= 36, "pMCI", "sMCI"),
        months=np.minimum(months, 36),
        converted=1 * (months <= 36),
        window=36,
    )


@pytest.mark.parametrize(("method", "scanner_shift"), [("auto", 0), ("logistic", -3), ("cox", 2)])
def test_each_sites_mean_risk_matches_its_conversion_rate(method, scanner_shift):
    table, new = (make_case_mix_table(600, seed, scanner_shift) for seed in (0, 1))
    model = prodromal.train(table, method=method, harmonise=True, jobs=1, quiet=True)
    risks = model.predict(new.filter(regex="mri|site"))["risk"].groupby(new["site"]).mean()
    np.testing.assert_allclose(risks, table.groupby("site")["converted"].mean(), atol=0.05)


def test_a_rate_difference_that_a_covariate_explains_is_not_added_to_the_features():
    rng = np.random.default_rng(0)
    site = np.arange(2000) % 2
    age, severity = rng.normal(2 * site), rng.normal(size=2000)
    labels, rows = np.sign(age - 1 + severity + rng.normal(size=2000)), np.ones(2000, bool)
    modalities = np.arange(2), ("demographics", "mri")
    features = np.c_[age, severity + 3 * site]
    training_set = TrainingSet(features, labels, rows, ~rows, *modalities, site=site.astype(str))
    assert np.diff(Harmonisation.fit(training_set).shift[:, 1]) == pytest.approx(3, abs=0.25)


def test_held_out_labels_do_not_change_the_harmonisation():
    table, new = (
        make_case_mix_table(100, seed, 1).filter(regex="mri|site|group") for seed in (0, 1)
    )
    shuffled = new.assign(group=np.random.default_rng(0).permutation(new["group"]))
    options = {"methods": ["auto"], "harmonise": True, "jobs": 1, "quiet": True}
    original, changed = (
        prodromal.evaluate(table, test=test, **options).predictions for test in (new, shuffled)
    )
    assert original["score"].equals(changed["score"])
