import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import prodromal
from prodromal.report.subject_report import build_subject_reports

STORED_MODELS = Path(__file__).parents[1] / "model" / "stored"
MANIFEST = ".index.html.manifest"
GROUP_SIZES = {"pMCI": 30, "sMCI": 35, "AD": 10, "CN": 10}


def train_model(table):
    return prodromal.train(prodromal.read_cohort(table), method="logistic", jobs=1, quiet=True)


def render_pages(model, table, output_directory, **options):
    """Write the pages, and return the plain text of each in the index's order."""
    cohort = prodromal.read_cohort(table, accept="id-spelling")
    index = prodromal.write_person_pages(model, cohort, output_directory, **options)
    names = re.findall(r'<a href="(.*?)"', index.read_text(encoding="utf-8"))
    bodies = [
        (output_directory / name).read_text(encoding="utf-8").partition("<main>")[2]
        for name in names
    ]
    assert not any(re.search(r"\b(nan|None|inf)\b", body) for body in bodies)
    assert all("For research only." in body for body in bodies)
    return [re.sub("<.*?>", "", body).replace("&nbsp;", " ") for body in bodies]


@pytest.fixture
def table(make_table):
    table = make_table(GROUP_SIZES, signal=1.5)
    carrier = (table["group"] == "pMCI") ^ (np.arange(85) % 4 == 0)
    return table.assign(**{"genetics.apoe": np.where(carrier, "e4", "<e3>")})


def test_a_page_gives_the_persons_risk_and_value_beside_the_class_means(table, tmp_path):
    model, new = train_model(table), table.head(6).assign(subject=list("uvwxyz"), group="MCI")
    risks = model.predict(prodromal.read_cohort(new))["risk"]
    means = table.groupby("group")["mri.f0"].mean()
    texts = render_pages(model, new, tmp_path)
    for text, risk, value in zip(texts, risks, new["mri.f0"], strict=True):
        assert f"The risk of dementia is {risk:.0%}, with a range" in text or not 0.01 < risk < 0.99
        assert f"mri.f0 {value:.4g}" in text
        assert f"pMCI {means['pMCI']:.3g}, sMCI {means['sMCI']:.3g}" in text
    fraction = (table["genetics.apoe"][table["group"] == "pMCI"] == "e4").mean()
    assert f"{fraction:.0%} of pMCI" in texts[list(new["genetics.apoe"]).index("e4")]
    single_page = render_pages(model, new.tail(1), tmp_path)
    assert single_page == texts[-1:]


def test_a_contribution_equals_the_change_in_log_odds(table):
    model = train_model(table)
    pair = pd.concat([table.head(1)] * 2).assign(
        subject=["a", "b"], group="MCI", **{"mri.f0": [18.0, 23.0]}
    )
    cohort = prodromal.read_cohort(pair)
    reports = list(build_subject_reports(model, model.apply_schema(cohort), model.predict(cohort)))
    effects = [
        item.effect
        for report in reports
        for item in report.contributions
        if item.feature == "mri.f0"
    ]
    change = logit(reports[1].risk) - logit(reports[0].risk)
    assert model.calibration.slope * (effects[1] - effects[0]) == pytest.approx(change)
    assert effects[0] < 0 < effects[1] and all(
        report.risk_low < report.risk < report.risk_high for report in reports
    )


def test_the_class_profile_omits_a_feature_with_few_values(table, tmp_path):
    rare = table.index[table["group"] == "pMCI"][4:]
    table.loc[rare, "csf.f0"] = np.nan
    train_model(table).save(tmp_path)
    profile = json.loads((tmp_path / "model.json").read_text())["training"]["profile"]
    assert "csf.f0" not in profile["numeric"] and profile["classes"] == ["pMCI", "sMCI"]
    exact = table.groupby("group")["mri.f0"].agg(["mean", "std"]).loc[["pMCI", "sMCI"]]
    assert profile["numeric"]["mri.f0"] == exact.T.round(1).to_numpy().ravel().tolist()


def test_any_id_is_safe_as_a_file_name_and_as_text(table, tmp_path):
    ids = ["../x", "<script>", "CON", "a:b*?", "é" * 300, ".", "index", "a/b", "a_b"]
    output_directory = tmp_path / "pages"
    texts = render_pages(
        train_model(table), table.head(len(ids)).assign(subject=ids), output_directory
    )
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != MANIFEST]
    assert {path.parent for path in files} == {output_directory}
    assert len({path.name.lower() for path in files}) == len(ids) + 1
    assert all(re.fullmatch(r"[\w-]{5,60}\.html", path.name, re.ASCII) for path in files)
    assert not any("<script" in path.read_text(encoding="utf-8") for path in files)
    assert "../x" in texts[0] and "&lt;script&gt;" in texts[1]


def test_a_new_run_replaces_the_old_pages_and_no_other_file(table, tmp_path):
    model = train_model(table)
    render_pages(model, table.head(5), tmp_path)
    (tmp_path / "person-1-notes.html").write_text("mine")
    render_pages(model, table.tail(1), tmp_path)
    expected = {"index.html", "person-00001-P084.html", "person-1-notes.html", MANIFEST}
    assert {path.name for path in tmp_path.iterdir()} == expected
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(prodromal.InputError, match="has been edited"):
        render_pages(model, table.head(1), tmp_path)


def test_notes_unscored_people_and_models_without_risks(table, tmp_path):
    model, new = train_model(table), table.head(3).assign(group="MCI")
    new.loc[0, new.columns[2:]] = None
    new.loc[1, "mri.f0"] = 1e30
    unscored, out_of_range, hidden = render_pages(model, new, tmp_path, hide=["csf"])
    assert "could not be scored" in unscored and "no values for any feature" in unscored
    assert "What drives it" not in unscored and "%" not in unscored
    assert (
        "check the units" in out_of_range
        and "modality missing" in hidden
        and "%" not in out_of_range
    )
    uncalibrated = render_pages(replace(model, calibration=None), new, tmp_path)[2]
    assert "not a probability" in uncalibrated and "Effect on the score" in uncalibrated
    assert "risk of" not in uncalibrated


def test_stored_models_of_format_1_get_a_page_without_a_range(tmp_path):
    model = prodromal.load_model(STORED_MODELS / "linear-1")
    text = render_pages(model, STORED_MODELS / "linear-1" / "people.csv", tmp_path / "linear")[4]
    assert "there is no range" in text and re.search(r"\nall \d", text)


def test_a_cox_model_gives_the_risk_by_each_horizon(tmp_path):
    table = prodromal.simulate_table(people=120).table.filter(regex=r"^[^.]*$|csf")
    model = prodromal.train(prodromal.read_cohort(table), method="cox", jobs=1, quiet=True)
    table["group"] = "MCI"
    risks = model.predict(prodromal.read_cohort(table.head(1))).iloc[0]
    (text,) = render_pages(model, table.head(1), tmp_path)
    assert f"12{risks['risk_12m']:.0%}\n24{risks['risk']:.0%}" in text and "csf.tau" in text


@pytest.mark.slow
def test_an_image_model_has_no_contributions(tmp_path):
    shutil.unpack_archive(STORED_MODELS / "jsrl-1.tar.xz", tmp_path, filter="data")
    pd.read_csv(tmp_path / "people.csv").assign(group="MCI").to_csv(tmp_path / "new.csv")
    text = render_pages(prodromal.load_model(tmp_path), tmp_path / "new.csv", tmp_path / "pages")[0]
    assert "reads the whole image" in text and "The risk of dementia" in text


def test_the_command_imports_no_slow_library_and_validates_before_writing(
    table, tmp_path, cli, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    train_model(table).save("model")
    table.to_csv("new.csv", index=False)
    command = ["predict", "model", "new.csv", "-o", "out/risks.csv", "--report"]
    assert "another --report" in cli(*command, "new.csv").err
    assert cli(*command, "out/risks.csv").status == 2
    monkeypatch.setattr("prodromal.report.subject_report.MAX_SUBJECT_PAGES", 50)
    assert "at most 50 pages" in cli(*command, "out").err and not Path("out").exists()
    block_imports = (
        "import sys; sys.modules.update(sklearn=None, scipy=None, numba=None, matplotlib=None)"
    )
    script = f"{block_imports}; from prodromal.cli.app import main; main()"
    subprocess.run([sys.executable, "-c", script, *command, "out"], check=True)
    assert len(list(Path("out").glob("[!.]*"))) == 85 + 2


@pytest.mark.parametrize("method", ["auto", "cox"])
def test_the_baseline_risk_is_the_risk_at_the_mean_values(method, tmp_path):
    table = prodromal.simulate_table(people=120).table.filter(regex=r"^[^.]*$|csf")
    table = table[table["group"].str.endswith("MCI")]
    model = prodromal.train(prodromal.read_cohort(table), method=method, jobs=1, quiet=True)
    average = table.filter(like="csf.").mean().to_frame().T
    risk = model.predict(prodromal.read_cohort(average))["risk"][0]
    for text in render_pages(model, table.head(3), tmp_path):
        (percentage,) = re.findall(r"risk is (\d+)%\. Bars", text)
        assert int(percentage) == pytest.approx(100 * risk, abs=1.5)  # auto clips outliers


@pytest.mark.parametrize("method", ["auto", "cox"])
@pytest.mark.parametrize("rare", ["AD", "CN"])
def test_the_average_risk_does_not_follow_the_mix_of_auxiliary_people(method, rare, tmp_path):
    table = prodromal.simulate_table(people=400).table.filter(regex=r"^[^.]*$|csf")
    table = table.drop(table.index[table["group"] == rare][10:])
    model = prodromal.train(prodromal.read_cohort(table), method=method, jobs=1, quiet=True)
    converts = table["group"][table["group"].str.endswith("MCI")] == "pMCI"
    (text,) = render_pages(model, table.head(1).assign(group="MCI"), tmp_path)
    (percentage,) = re.findall(r"people gives a risk of (\d+)%", text)
    assert int(percentage) == pytest.approx(100 * converts.mean(), abs=5)


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (
            {"pMCI": "pCN", "sMCI": "sCN"},
            {"task": "cn"},
            "risk of MCI or dementia within 36 months",
        ),
        (
            {"pMCI": "Yes", "sMCI": "No"},
            {"positive": "Yes", "negative": "No"},
            "risk of progression",
        ),
        ({}, {"outcome_name": "<Lewy> dementia"}, "risk of &lt;Lewy&gt; dementia within 36 months"),
        ({}, {"task": "mci-vs-cn"}, "probability of MCI is"),
    ],
)
def test_a_saved_models_page_names_the_outcome(table, tmp_path, labels, options, expected):
    table = table.replace(labels).assign(window=36)
    model = prodromal.train(prodromal.read_cohort(table), method="logistic", quiet=True, **options)
    model.save(tmp_path)
    (text,) = render_pages(prodromal.load_model(tmp_path), table.head(1).assign(group=""), tmp_path)
    assert f"The {expected}" in text
