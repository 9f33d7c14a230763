import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

import prodromal

OPTIONS = {"methods": ["auto"], "folds": 2, "repeats": 1, "jobs": 1, "quiet": True}
COUNT = 240


@pytest.fixture
def table():
    """Age confounds `csf.aged`. Every marker has missing cells, and so does age."""
    rng = np.random.default_rng(1)
    age, marker = rng.normal(size=(2, COUNT))
    sites = rng.choice(["a", "b", "c"], COUNT)
    severity = age + marker + rng.logistic(size=COUNT)
    columns = {
        "csf.marker": 20 + marker,
        "csf.aged": 20 + age + rng.normal(size=COUNT) / 2,
        "csf.skewed": np.exp(3 + marker + rng.normal(size=COUNT)),
        "csf.carrier": 1.0 * (marker + rng.normal(size=COUNT) > 0.5),
    }
    features = pd.DataFrame(columns).mask(rng.random((COUNT, len(columns))) < 0.15)
    return features.assign(
        subject=np.arange(COUNT),
        group=np.where(severity > 0, "pMCI", "sMCI"),
        site=sites,
        sex=rng.choice(["f", "m"], COUNT),
        severity=severity,
        **{"demographics.age": np.where(np.arange(COUNT) < 6, np.nan, 70 + 6 * age)},
    )


def build_design(table, feature):
    """Return the complete rows' feature, in the unit of its ratio, then age and sex."""
    design = table[list(dict.fromkeys([feature, "demographics.age"]))].dropna()
    values = np.log(design[feature]) if feature == "csf.skewed" else design[feature]
    scale = 1 if feature == "csf.carrier" else values.std()
    return design.assign(**{feature: values / scale}, male=1.0 * (table["sex"] == "m"))


def assert_matches_fit(row, measure, fit):
    expected = np.exp([np.asarray(fit.params)[0], *np.asarray(fit.conf_int())[0]])
    actual = [row[measure + suffix] for suffix in ("", "_low", "_high")]
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
    assert row["p_value"] == pytest.approx(np.asarray(fit.pvalues)[0], rel=1e-2)


def test_odds_ratios_match_statsmodels_with_missing_cells(table):
    associations = prodromal.evaluate(table, **OPTIONS).associations.set_index("feature")
    positive = table["group"] == "pMCI"
    for feature, row in associations.iterrows():
        design = build_design(table, feature).join(pd.get_dummies(table["site"], dtype=float))
        assert_matches_fit(row, "odds_ratio", sm.Logit(positive[design.index], design).fit(disp=0))
        values = table[feature].dropna()
        assert row["auc"] == pytest.approx(roc_auc_score(positive[values.index], values))
        assert row["fraction_measured"] == len(values) / COUNT and row["people"] == len(design)
    expected_q_values = multipletests(associations["p_value"], method="fdr_bh")[1]
    np.testing.assert_allclose(associations["q_value"], expected_q_values)
    aged = associations.loc["csf.aged"]
    assert aged["auc"] > 0.6 and aged["p_value"] > 0.05 and len(associations) == 5
    assert aged["adjusted_for"] == "age, sex, site"
    assert associations.loc["demographics.age", "adjusted_for"] == "sex, site"


def test_hazard_ratios_match_statsmodels_with_ties_deaths_and_dropouts(table):
    rng = np.random.default_rng(2)
    conversion = rng.exponential(50 * np.exp(-table["severity"] / 3))
    times = np.c_[rng.uniform(5, 150, COUNT), conversion, rng.exponential(150, COUNT)]
    table = table.assign(group="MCI", months=np.ceil(times.min(axis=1)), converted=times.argmin(1))
    result = prodromal.evaluate(prodromal.read_cohort(table, window=36), **OPTIONS)
    assert len(result.tested.unresolved) > 10 and result.follow_up.death_count > 10
    for row in result.associations.to_dict("records"):
        rows = table.loc[(design := build_design(table, row["feature"])).index]
        has_event = 1 * (rows["converted"] == 1)
        model = sm.PHReg(rows["months"], design, has_event, strata=rows["site"], ties="efron")
        assert_matches_fit(row, "hazard_ratio", model.fit())
        assert row["events"] == has_event.sum()


@pytest.mark.parametrize("has_times", [False, True])
def test_separation_collinearity_and_few_events_give_no_absurd_ratio(table, has_times):
    positive, rows = table["group"] == "pMCI", np.arange(COUNT)
    table = table.assign(
        site=table["site"].mask(positive & (rows < 40), "only converters"),
        **{
            "csf.separating": 100 + table["severity"],
            "csf.only_in_stable": 1.0 * (~positive & (rows < 50)),
            "csf.age_again": table["demographics.age"] + 1,
            "csf.few_events": table["csf.aged"].where(~positive | (positive.cumsum() < 5)),
        },
    )
    if has_times:
        table["months"] = np.where(positive, 30 * np.exp(-table["severity"] / 4), 40)
    result = prodromal.evaluate(table, allow_circular=True, **OPTIONS)
    associations = result.associations.set_index("feature")
    ratios = associations.filter(like="_ratio")
    assert (
        associations.index[0] == "csf.separating"
        and ratios.iloc[0].between(3, np.inf, "neither").all()
    )
    assert ratios.loc["csf.only_in_stable"].between(1e-4, 0.6).all()
    assert associations.loc["csf.only_in_stable", "penalised"]
    assert associations.loc["csf.only_in_stable", "q_value"] < 0.001
    assert ratios.loc[["csf.age_again", "csf.few_events"]].isna().all(axis=None)
    assert not associations.loc["csf.marker", "penalised"]


def test_noise_gives_uniform_p_values_and_a_volcano_plot(make_table, tmp_path):
    table = make_table({"pMCI": 40, "sMCI": 60}, features={"csf": 800}, signal=0)
    result = prodromal.evaluate(table.assign(site=np.resize(list("abc"), 100)), **OPTIONS)
    assert 0.025 < (result.associations["p_value"] < 0.05).mean() < 0.07
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    assert "0 of 800 features" in page and "Volcano plot" in page
    assert len(pd.read_csv(tmp_path / "associations.csv")) == 800


def test_the_auc_is_within_sites_if_site_predicts_the_label(make_table):
    table = make_table({"pMCI": 50, "sMCI": 50})
    is_first_site = (positive := table["group"] == "pMCI") ^ (np.arange(100) % 5 == 0)
    table = table.assign(site=np.where(is_first_site, "a", "b"), positive=positive)
    table["mri.f5"] += 2 * is_first_site
    sites = [rows for _, rows in table.groupby("site")]
    aucs = [roc_auc_score(rows["positive"], rows["mri.f5"]) for rows in sites]
    expected = np.average(aucs, weights=[rows["positive"].value_counts().prod() for rows in sites])
    associations = prodromal.evaluate(table, **OPTIONS).associations.set_index("feature")
    assert associations.loc["mri.f5", "auc"] == pytest.approx(expected)
