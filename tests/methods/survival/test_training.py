"""The Cox method through the public functions: evaluate, train, predict and validate."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sksurv.metrics import concordance_index_censored
from sksurv.nonparametric import cumulative_incidence_competing_risks

import prodromal
from prodromal import InputError, LeakageError, read_cohort

QUIET = {"jobs": 1, "quiet": True}
LOG_RATIOS = {"onset": [0.8, 0.0], "death": [0.4, 0.6]}
MEANS = {"onset": 60, "death": 120}


def make_follow_up_table(people=120, *, seed=0, noise=2, auxiliary_count=0, signal=1.0):
    """Constant hazards of conversion and of death, dropouts, and a window of 36 months."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(people + auxiliary_count, 2 + noise))
    onset, death = (
        rng.exponential(MEANS[cause] * np.exp(-signal * values[:, :2] @ LOG_RATIOS[cause]))
        for cause in MEANS
    )
    times = np.array([rng.uniform(0, 130, len(values)), onset, death])
    table = pd.DataFrame(values).add_prefix("mri.f")
    table["subject"] = [f"S{seed}-{number}" for number in table.index]
    table["months"], table["converted"], table["window"] = times.min(0), times.argmin(0), 36
    within = (table["converted"] == 1) & (table["months"] <= 36)
    table["group"] = np.select([within, table["months"] > 36], ["pMCI", "sMCI"], "MCI")
    table.loc[people:, "group"] = np.resize(["AD", "CN"], auxiliary_count)
    table.loc[people:, "mri.f0"] += np.resize([3, -3], auxiliary_count)
    table.loc[people:, ["months", "converted"]] = np.nan
    return table


def evaluate(table, methods=("cox",), **options):
    folds = {} if {"test", "split"} & set(options) else {"folds": 3, "repeats": 1}
    return prodromal.evaluate(read_cohort(table), methods=methods, **QUIET | folds | options)


def train(table, **options):
    return prodromal.train(read_cohort(table), method="cox", **QUIET | options)


@pytest.fixture(scope="module")
def model():
    return train(make_follow_up_table(auxiliary_count=30))


def test_risks_are_the_true_cumulative_incidence_with_death_competing():
    new = make_follow_up_table(200, seed=1)
    risks = train(make_follow_up_table(6000)).predict(read_cohort(new), horizons=[12, 36, 60.5])
    onset, death = (
        np.exp(new[["mri.f0", "mri.f1"]] @ LOG_RATIOS[cause]) / MEANS[cause] for cause in MEANS
    )
    for months in (12, 36, 60.5):
        truth = onset / (onset + death) * -np.expm1(-(onset + death) * months)
        assert np.abs(risks[f"risk_{months:g}m"] - truth).mean() < 0.015
    np.testing.assert_allclose(risks["risk"], risks["risk_36m"])


def test_everyone_at_risk_is_scored_once_a_repeat_on_the_other_methods_folds():
    table = make_follow_up_table(auxiliary_count=30)
    result = evaluate(table, ["cox", "logistic"], repeats=2)
    alone = evaluate(table, ["logistic"], repeats=2)
    scored = dict(list(result.predictions.groupby("method")))
    pd.testing.assert_frame_equal(scored["logistic"].reset_index(drop=True), alone.predictions)
    same = scored["cox"].merge(result.survival_risks, on=["subject", "repeat", "fold"])
    assert list(scored["cox"]["fold"]) == list(alone.predictions["fold"])
    np.testing.assert_allclose(same["risk_x"], same["risk_y"])
    assert len(same) == len(scored["cox"]) < len(result.survival_risks) == 2 * 120
    dropouts = table.query("group == 'MCI' and converted == 0")
    assert result.left_out.empty and len(alone.left_out) == len(dropouts)
    expected = [
        concordance_index_censored(rows["converted"] == 1, rows["months"], rows["risk"])[0]
        for _, rows in result.survival_risks.groupby("repeat")
    ]
    assert result.survival["c_index"][0] == pytest.approx(np.mean(expected))
    assert result.survival["c_index_low"][0] > 0.5 and result.metrics["auc_low"][0] > 0.5
    assert result.survival_curves.query("months == 0")["at_risk"].tolist() == [40, 40, 40]


@pytest.mark.parametrize("task", ["mci", "cn"])
@pytest.mark.parametrize("options", [{}, {"split": "site"}])
def test_a_folds_model_ignores_its_held_out_people_the_unresolved_too(task, options, monkeypatch):
    table = make_follow_up_table(auxiliary_count=30).assign(site=np.resize(list("abc"), 150))
    if task == "cn":
        names = {"pMCI": "pCN", "sMCI": "sCN", "MCI": "CN", "AD": "MCI", "CN": "sSCD"}
        table["group"] = table["group"].map(names)
    before = evaluate(table, task=task, **options)
    monkeypatch.setattr(
        "prodromal.evaluation.api.build_stratified_splits", lambda *_, **__: before.splits
    )
    held_out = table["subject"].isin(before.survival_risks.query("fold == 1")["subject"])
    assert table["group"][held_out].nunique() == 3
    table.loc[held_out, table.filter(like="mri").columns] *= -3
    # Times move away from the window, which decides the labels and so the positions in a split.
    table.loc[held_out, "months"] *= np.where(table["months"][held_out] > 36, 1.5, 0.5)
    is_late = held_out & (table["months"] > 36)
    table.loc[is_late, "converted"] = table["converted"][is_late].replace({0: 2, 2: 0})
    after, new = (
        evaluate(table, task=task, **options),
        read_cohort(make_follow_up_table(seed=1).assign(group="")),
    )
    risks = [[fit.model.predict(new) for fit in run.fold_results] for run in (before, after)]
    assert [first.equals(second) for first, second in zip(*risks, strict=True)] == [
        True,
        False,
        False,
    ]
    assert before.fold_results[0].model.threshold == after.fold_results[0].model.threshold


def test_shuffled_outcomes_stay_near_chance_among_many_more_features_than_people():
    metrics = []
    for seed in range(8):
        table, outcomes = (
            make_follow_up_table(80, seed=seed, noise=200, auxiliary_count=30),
            ["group", "months"],
        )
        for column in [*outcomes, "converted"]:
            table.loc[:79, column] = np.random.default_rng(seed).permutation(
                table[column][:80].tolist()
            )
        result = evaluate(table)
        metrics.append([result.metrics["auc"][0], *result.survival.loc[2, ["c_index", "auc"]]])
    assert np.all(np.abs(np.mean(metrics, axis=0) - 0.5) < 0.08)


def test_auxiliary_people_help_where_features_are_many_and_conversions_few():
    new = make_follow_up_table(300, seed=9, noise=150)
    cohort, gains = read_cohort(new), []
    for seed in range(4):
        table = make_follow_up_table(80, seed=seed, noise=150, auxiliary_count=100)
        scores = (train(rows).score_cohort(cohort)["score"] for rows in (table, table.head(80)))
        gains.append(np.subtract(*(np.corrcoef(score, new["mri.f0"])[0, 1] for score in scores)))
    assert np.mean(gains) > 0.15


def test_a_saved_model_holds_a_grid_and_predicts_without_the_heavy_libraries(model, tmp_path):
    model.save(tmp_path / "model")
    make_follow_up_table(9, seed=1).filter(regex="mri|subject").to_csv(
        tmp_path / "new.csv", index=False
    )
    code = (
        "import sys, prodromal; m = prodromal.load_model('model');"
        "m.predict(prodromal.read_cohort('new.csv')).to_csv('risks.csv');"
        "assert not {'scipy', 'sklearn', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    saved, new = pd.read_csv(tmp_path / "risks.csv"), read_cohort(tmp_path / "new.csv")
    horizon_risks = model.predict(new).filter(regex=r"risk_\d")
    assert list(horizon_risks) == ["risk_12m", "risk_24m", "risk_36m", "risk_60m"]
    np.testing.assert_allclose(saved[horizon_risks.columns], horizon_risks)
    assert (np.diff(horizon_risks) > 0).all()
    assert model.predict(new.take(np.array([3])))["risk"][0] == model.predict(new)["risk"][3]
    np.testing.assert_array_equal(np.diff(model.predictor.months), 1)


def test_horizons_must_suit_the_model(model):
    table = make_follow_up_table(seed=1)
    for months in (0, 500, np.nan):
        with pytest.raises(InputError, match="`horizons` is"):
            model.predict(read_cohort(table), horizons=[months])
    other = prodromal.train(read_cohort(table), method="logistic", **QUIET)
    with pytest.raises(InputError, match="method='cox'"):
        other.predict(read_cohort(table), horizons=[12])


def test_validating_agrees_with_a_test_cohort_and_needs_no_times(model):
    new = make_follow_up_table(seed=1)
    tested = evaluate(make_follow_up_table(auxiliary_count=30), test=read_cohort(new))
    validated = prodromal.validate(model, read_cohort(new), quiet=True)
    pd.testing.assert_frame_equal(tested.survival, validated.survival)
    assert len(validated.survival_risks) == 120
    without_times = prodromal.validate(model, read_cohort(new.drop(columns="months")), quiet=True)
    assert (
        without_times.survival.empty
        and without_times.metrics["auc"][0] == validated.metrics["auc"][0]
    )


def test_recalibrating_moves_every_horizon_and_takes_the_new_window(model):
    new = make_follow_up_table(600, seed=1).drop(columns=["group", "window"])
    new["months"] /= 2
    cohort = read_cohort(new, window=24)
    risks = prodromal.recalibrate(model, cohort).predict(cohort)
    before = prodromal.validate(model, cohort, quiet=True).survival.set_index("months")
    np.testing.assert_allclose(risks["risk"], risks["risk_24m"])
    for months in (12, 24):
        truth = before["incidence"][months]
        assert before["mean_risk"][months] < truth - 0.08
        assert risks[f"risk_{months}m"].mean() == pytest.approx(truth, abs=0.05)


def test_an_unresolved_person_who_occurs_twice_raises():
    table, new = make_follow_up_table(noise=6), make_follow_up_table(seed=1, noise=6)
    copy = table[table["group"] == "MCI"].head(1)
    with pytest.raises(LeakageError, match="same measurements"):
        evaluate(pd.concat([table, copy.assign(subject="again")]))
    with pytest.raises(LeakageError, match="both hold"):
        evaluate(table, test=read_cohort(pd.concat([new, copy])))


@pytest.mark.parametrize(
    ("dropped", "options", "message"),
    [
        (["months", "converted"], {}, "no pMCI person has one.*`months_column`"),
        ([], {"task": "mci-vs-cn"}, "stages with no follow-up"),
        (["group", "converted"], {}, "no 'group' column"),
        (["converted"], {"task": "conversion"}, "time and event"),
    ],
)
def test_a_table_without_times_raises(dropped, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(make_follow_up_table(auxiliary_count=30).drop(columns=dropped), **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.drop(columns="window"),
        lambda t: t.drop(columns="converted"),
        lambda t: t.assign(months=t["months"].mask(t.index % 4 == 0)),
        lambda t: t.assign(months=t["months"] // 12 * 12),
        lambda t: t.assign(**{"mri.f0": t["mri.f0"].mask(t.index == 5, 1e9), "mri.f1": np.nan}),
        lambda t: t.groupby("group").head(3),
    ],
    ids=["no window", "no events", "gaps in times", "ties at 0", "outlier", "tiny"],
)
def test_irregular_tables_give_a_report(change, tmp_path):
    result = evaluate(
        change(make_follow_up_table(auxiliary_count=30)), folds=2, config={"accept": "outlier"}
    )
    assert result.survival_risks.filter(like="risk").stack().between(0, 1).all()
    assert "C-index" in prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")


def test_paquid_from_times_in_years_alone(real_data, cli, tmp_path):
    path = real_data / "tables" / "paquid_competing_risks.csv"
    options = ["--method", "cox", "--months-column", "time", "--converted-column", "status"]
    options += ["--time-unit", "years", "--modality", "cognition=DSST,MMSE", "--jobs", 1]
    run = cli("evaluate", path, "-o", tmp_path / "out", *options, "--folds", 3, "--repeats", 1)
    assert run.status == 0 and "C-index" in run.out and "within 60 months" in run.err
    metrics = pd.read_csv(tmp_path / "out" / "survival.csv")
    np.testing.assert_allclose(metrics["mean_risk"], metrics["incidence"], atol=0.01)
    table = pd.read_csv(path)
    years, incidences = cumulative_incidence_competing_risks(table["status"], table["time"])
    expected = incidences[1][np.searchsorted(years, metrics["months"] / 12, "right") - 1]
    np.testing.assert_allclose(metrics["incidence"], expected, atol=1e-6)
    score_alone = concordance_index_censored(table["status"] == 1, table["time"], -table["DSST"])
    assert metrics["c_index"][0] > score_alone[0] - 0.005
    assert len(pd.read_csv(tmp_path / "out" / "survival_risks.csv")) == len(table)


def test_contributions_add_up_to_the_score_less_the_mean_persons(model):
    new = make_follow_up_table(20, seed=1)
    new.loc[0, new.filter(like="mri").columns] = model.predictor.coefficients.centre
    new.loc[1, "mri.f0"] = np.nan
    cohort = model.apply_schema(read_cohort(new))
    scores, contributions = (
        model.predictor.compute_scores(cohort),
        model.predictor.compute_contributions(cohort),
    )
    np.testing.assert_allclose(contributions.sum(axis="columns"), scores - scores[0], atol=1e-5)
    assert contributions.abs().mean().idxmax() == "mri.f0"


def test_harmonising_takes_out_a_scanners_shift_and_is_saved(tmp_path):
    table, new = (
        make_follow_up_table(300, seed=s).assign(site=np.resize(["a", "b"], 300)) for s in (0, 1)
    )
    truth = new["mri.f0"].copy()
    for rows in (table, new):
        rows.loc[rows["site"] == "b", rows.filter(like="mri").columns] += [4, -4, 0, 0]
    train(table, harmonise=True).save(tmp_path)
    models, cohort = (prodromal.load_model(tmp_path), train(table)), read_cohort(new)
    harmonised, unharmonised = (model.predict(cohort)["score"].corr(truth) for model in models)
    assert harmonised > 0.9 > unharmonised


def test_the_methods_text_states_each_methods_criterion_and_source_of_risks(tmp_path):
    result = evaluate(make_follow_up_table(), ["cox", "logistic"])
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    assert "Searches chose settings by the AUC" in page and "except those of cox" in page
