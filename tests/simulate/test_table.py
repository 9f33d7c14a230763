import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from prodromal import InputError, simulate_table


def test_the_default_has_the_papers_shape_and_a_seed_fixes_it():
    table = simulate_table().table
    assert table["group"].value_counts().to_dict() == {"AD": 51, "CN": 52, "pMCI": 43, "sMCI": 56}
    assert [table.filter(like=f"{name}.").shape[1] for name in ("mri", "pet", "csf")] == [93, 93, 3]
    assert table.equals(simulate_table().table) and not table.equals(simulate_table(seed=1).table)


def test_it_is_as_hard_as_real_cohorts_and_its_true_risk_is_calibrated():
    large = simulate_table(people=10_000, seed=100)
    at_risk = large.table["group"].str.endswith("MCI")
    test, converts = large.table[at_risk], large.table["group"][at_risk] == "pMCI"
    assert large.true_auc == pytest.approx(0.90, abs=0.015)
    assert large.truth["true_risk"].mean() == pytest.approx(converts.mean(), abs=0.015)
    aucs = []
    for seed in range(5):
        table = simulate_table(seed=seed).table
        ridge = make_pipeline(StandardScaler(), LogisticRegression(C=0.02))
        ridge.fit(table.filter(like="mri."), table["group"].isin(["AD", "pMCI"]))
        aucs.append(roc_auc_score(converts, ridge.decision_function(test.filter(like="mri."))))
    assert 0.75 < np.mean(aucs) < 0.81


def test_missing_and_sites_set_the_missing_rows_and_site_count():
    table = simulate_table(people=100, missing=0.3, sites=3).table
    counts = [table.filter(like=name).isna().all(axis=1).sum() for name in ("mri.", "pet.", "csf.")]
    assert counts == [0, 30, 30]
    assert table["site"].nunique() == 3


def test_save_replaces_a_simulated_table(tmp_path):
    for count in (8, 12):
        simulate_table(people=count).save(tmp_path)
    assert len((tmp_path / "cohort.csv").read_text().splitlines()) == 1 + 12


@pytest.mark.parametrize(
    ("after_simulation", "message"), [(False, "from no earlier run"), (True, "has been edited")]
)
def test_save_never_replaces_a_real_table(tmp_path, after_simulation, message):
    if after_simulation:
        simulate_table(people=8).save(tmp_path)
    for real in ("subject,group\n1,CN\n", "subject,simulated,group\n1,no,CN\n"):
        (tmp_path / "cohort.csv").write_text(real)
        with pytest.raises(InputError, match=message):
            simulate_table(people=8).save(tmp_path)
        assert (tmp_path / "cohort.csv").read_text() == real


@pytest.mark.parametrize("prevalence", [0.01, 0.1, 0.95])
def test_prevalence_sets_the_converters_and_the_mean_true_risk(prevalence):
    simulation = simulate_table(people=4000, prevalence=prevalence)
    assert len(simulation.table) == 4000
    assert simulation.table["converted"].mean() == pytest.approx(prevalence, abs=0.001)
    assert simulation.truth["true_risk"].mean() == pytest.approx(prevalence, abs=0.01)


@pytest.mark.parametrize("prevalence", [0, 10, np.nan, 0.01])
def test_an_invalid_prevalence_or_too_few_converters_raises(prevalence):
    with pytest.raises(InputError, match="prevalence"):
        simulate_table(prevalence=prevalence)
