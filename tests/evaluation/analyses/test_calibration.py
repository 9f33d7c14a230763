import numpy as np
import pytest
import statsmodels.api as sm
from dcurves import dca
from sksurv.nonparametric import cumulative_incidence_competing_risks
from statsmodels.stats.proportion import proportion_confint

import prodromal

OPTIONS = {"methods": ["auto"], "jobs": 1, "quiet": True}


def test_calibration_and_net_benefit_match_statsmodels_and_dcurves(make_table):
    training = make_table({"pMCI": 40, "sMCI": 160}, signal=0.5)
    test = make_table({"pMCI": 20, "sMCI": 280}, signal=0.5, seed=1, prefix="T")
    result = prodromal.evaluate(training, test=test, **OPTIONS)
    risks, labels = result.predictions["risk"], result.predictions["label"]
    offset, metrics = np.log(risks / (1 - risks)), result.metrics.iloc[0]
    fit = sm.GLM(labels, np.ones(300), sm.families.Binomial(), offset).fit(cov_type="HC0")
    assert metrics["calibration_intercept"] == pytest.approx(fit.params.iloc[0])
    # The limits are Student's, and so a little wider than the normal ones.
    assert (
        1.96 < (metrics["calibration_intercept_high"] - fit.params.iloc[0]) / fit.bse.iloc[0] < 2.1
    )
    expected = np.array([20 / 300, *proportion_confint(20, 300, method="wilson")]) / risks.mean()
    np.testing.assert_allclose(metrics.filter(like="observed_expected").astype(float), expected)
    assert metrics["observed_expected_high"] < 1

    curve = result.net_benefit.iloc[:40]
    oracle = dca(result.predictions, "label", ["risk"], thresholds=list(curve["risk_threshold"]))
    for model, column in (("risk", "net_benefit"), ("all", "net_benefit_all")):
        expected = oracle["net_benefit"][oracle["model"] == model]
        np.testing.assert_allclose(curve[column], expected, atol=1e-12)

    bins = result.calibration
    assert bins["people"].tolist() == [75] * 4
    top_count = labels[risks.nlargest(75).index].sum()
    limits = bins[["observed_low", "observed_high"]].iloc[-1].tolist()
    assert limits == pytest.approx(proportion_confint(top_count, 75, method="wilson"))
    axes = prodromal.plot_figures(result)["calibration"].axes[0]
    assert bins["mean_risk"].max() < axes.get_xlim()[1] < 0.6


def test_observed_risks_are_aalen_johansen_with_deaths_and_dropouts(make_table):
    table, rng = make_table({"MCI": 400}), np.random.default_rng(3)
    conversion = rng.exponential(60 * np.exp(20 - table["mri.f0"]))
    times = np.c_[rng.exponential(90, 400), conversion, rng.exponential(120, 400)]
    table = table.assign(months=times.min(axis=1), converted=times.argmin(axis=1))
    cohort = prodromal.read_cohort(table, window=36)
    result = prodromal.evaluate(cohort, folds=3, repeats=1, **OPTIONS)
    table = table.set_index("subject").loc[result.at_risk_cohort.people["subject"]]

    def estimate_incidence(rows):
        months, curves = cumulative_incidence_competing_risks(
            rows["converted"].to_numpy(), rows["months"].to_numpy()
        )
        return curves[1][months <= 36][-1]

    (risks,) = result.prediction_arrays["auto"].at_risk_risks
    incidence, metrics = estimate_incidence(table), result.metrics.iloc[0]
    assert metrics["observed_expected"] == pytest.approx(incidence / risks.mean())
    assert result.thresholds["prevalence"].iloc[0] == pytest.approx(incidence)
    top = result.calibration.iloc[-1]
    top_rows = table.iloc[np.argsort(-risks)[: int(top["people"])]]
    assert top["observed_risk"] == pytest.approx(estimate_incidence(top_rows))
