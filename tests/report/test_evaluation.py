import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import prodromal
from prodromal.methods.registry import METHODS
from prodromal.report.rendering import redact_note

FEATURES = {"mri": 3, "csf": 1, "demographics": 1}
DEFAULT_OPTIONS = {"methods": ["logistic"], "folds": 3, "repeats": 2, "jobs": 1, "quiet": True}


def evaluate_and_report(table, output_directory, accept=None, **options):
    options = DEFAULT_OPTIONS | options
    result = prodromal.evaluate(prodromal.read_cohort(table, accept=accept), **options)
    return result, prodromal.write_report(result, output_directory).read_text(encoding="utf-8")


def test_the_summary_comes_first_and_the_page_is_self_contained(make_table, tmp_path):
    result, page = evaluate_and_report(
        make_table(signal=1.5), tmp_path, methods=["dtl", "logistic"]
    )
    assert page.index(f"an AUC of {result.metrics['auc'].max():.2f}") < page.index("<h2>")
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Participants",
        "Performance",
        "Thresholds",
        "Each feature alone",
        "Selected features",
        "Methods",
    ]
    assert [link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:"] * 5
    assert "simulated" not in page.lower()
    assert set(result.selection["feature"].head(4)) >= {"mri.f0", "mri.f1"}


def test_the_methods_paragraph_follows_what_ran(make_table, tmp_path):
    _, page = evaluate_and_report(
        make_table(), tmp_path, preset="paper", threshold=0.25, hide=["csf"], seed=7
    )
    for expected in (
        "3-fold cross-validation, repeated 2 times",
        "by the accuracy",
        "a risk of 0.25",
    ):
        assert expected in page
    assert "withheld csf" in page and "seed 7" in page and "SVM" not in page
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["seed"] == 7 and len(record["chosen_parameters"]) == 6


def test_the_page_flags_chance_performance_and_simulated_data(make_table, tmp_path):
    _, page = evaluate_and_report(make_table(signal=0).assign(simulated="yes"), tmp_path)
    assert "no clear sign of prediction" in page and "come from simulated data" in page


def test_user_text_is_escaped_and_excluded_subjects_are_listed(make_table, tmp_path):
    table = make_table().rename(columns={"mri.f0": "mri.<script>$x$"}).assign(**{"<i>": 1})
    table.loc[:1, ["subject", "group"]] = [["<script>", "<b>"], ["=1+1", "pMCI"]]
    _, page = evaluate_and_report(
        table, tmp_path, accept="unknown-label", methods=["dtl"], repeats=1
    )
    assert not re.search("<script|<i>", page) and "<td>&lt;b&gt;</td>" in page
    assert "'=1+1" in pd.read_csv(tmp_path / "predictions.csv")["subject"].tolist()
    assert pd.read_csv(tmp_path / "left_out.csv")["subject"].tolist() == ["<script>"]


def test_the_table_of_participants_describes_each_group(make_table, tmp_path):
    table = make_table()
    table = table.assign(Age=np.arange(55) + 40, Sex=np.where(table["group"] == "AD", "M", "F"))
    _, page = evaluate_and_report(table, tmp_path)
    ages = table["Age"][table["group"] == "pMCI"]
    assert f"{ages.mean():.1f} ± {ages.std():.1f}" in page and "10 (100%)" in page


def test_optional_sections_and_tables_depend_on_the_data(make_table, tmp_path):
    table = make_table(features=FEATURES)
    table = table.assign(site=np.resize(["<a>", "=b"], 55), age=np.arange(55) + 40)
    table.loc[::2, "csf.f0"] = np.nan
    _, page = evaluate_and_report(table, tmp_path, repeats=1)
    added = ["What the biomarkers add", "Missing modalities", "Performance by age", "Sites"]
    assert re.findall("<h2>(.*)</h2>", page)[3:-3] == added
    assert "<a>" not in page and not re.search(r"\bnan\b", page)
    all_names = {path.name for path in tmp_path.iterdir()}
    evaluate_and_report(make_table(), tmp_path, repeats=1)
    assert all_names - {"strongest.csv"} - {path.name for path in tmp_path.iterdir()} == {
        *("added_value.csv", "missing_patterns.csv", "modality_gains.csv"),
        *("subgroups.csv", "site_check.csv"),
    }
    (tmp_path / "subgroups.csv").write_text("the user's own")
    evaluate_and_report(make_table(), tmp_path, repeats=1)
    assert (tmp_path / "subgroups.csv").exists()


def test_atlas_regions_get_a_map_for_each_modality(tmp_path):
    table = prodromal.simulate_table(people=60).table.filter(regex=r"^[^.]*$|csf|\.[hpt]")
    _, page = evaluate_and_report(table, tmp_path, methods=["auto", "dtl"], folds=2, repeats=1)
    assert re.findall(r"<b>The (\w+) regions</b> that dtl selected", page) == ["mri", "pet"]
    _, page = evaluate_and_report(table, tmp_path, methods=["auto"], folds=2, repeats=1)
    assert re.findall(r"<b>The (\w+) regions</b> that auto weighed", page) == ["mri", "pet"]


def test_the_strongest_features_are_the_planted_ones_in_any_units(make_table, tmp_path):
    table = make_table({"pMCI": 50, "sMCI": 50}, features={"mri": 8}, signal=2)
    table["mri.f0"] *= 1000
    table["mri.f5"] /= 1000
    result, _ = evaluate_and_report(table, tmp_path, methods=["svm"])
    assert set(result.strongest.query("svm > 0.5")["feature"]) == {"mri.f0", "mri.f1"}


def test_many_methods_get_a_row_each_whatever_their_names(make_table, tmp_path):
    names = ["_first one", "$x^$", "<b>", "a very long name " * 5, *(f"m {n}" for n in range(8))]
    methods = [
        METHODS["logistic"].create_variant(name, modalities=[["mri"], ["csf"], []][number % 3])
        for number, name in enumerate(names)
    ]
    result, page = evaluate_and_report(make_table(), tmp_path, methods=methods, folds=2, repeats=1)
    table = page[page.index("<h2>Performance") : page.index("<figure>")]
    rows = re.findall(r"<tr><th>(.*?)</th><td.*\n.*?>(\S+)", table)[-12:]
    aucs = result.metrics.set_index("method")["auc"]
    assert [html.unescape(name) for name, _ in rows] == result.ranked_methods
    differences = [float(cell.replace("−", "-")) for _, cell in rows[1:]]
    np.testing.assert_allclose(
        differences, (aucs[result.ranked_methods] - aucs.max())[1:], atol=0.005
    )
    assert page.count("was penalised logistic regression") == 1 and len(result.comparisons) == 66


def test_the_checklist_has_every_item_and_fills_in_only_what_the_run_knows(make_table, tmp_path):
    evaluate_and_report(make_table().assign(window=24), tmp_path, repeats=1)
    items = pd.read_csv(tmp_path / "tripod_ai.csv", index_col="item")["from_this_run"]
    assert len(items) == 52 and {int(item.rstrip("abcdefg")) for item in items.index} == {
        *range(1, 28)
    }
    assert "15 positive and 20 negative" in items["21"] and "24 months" in items["8a"]
    assert "3-fold" in items["12a"] and "Does not apply" in items["16"]
    assert items[["3a", "5b", "8c", "14", "17", "18a", "23b", "25"]].isna().all()
    assert items["23a"][:30] in (tmp_path / "tripod_ai.html").read_text(encoding="utf-8")


def test_the_methods_describe_missing_values_sites_and_studies(make_table, tmp_path):
    table = make_table({"pMCI": 15, "sMCI": 20, "AD": 20, "CN": 20}, features=FEATURES)
    claims = ("ComBat", "conditional mean", "remaining variance", "2 studies")
    _, page = evaluate_and_report(table, tmp_path, methods=["auto"], repeats=1)
    assert not any(claim in page for claim in (*claims, "Searches chose"))
    table = table.assign(site=np.resize(["a", "b", "c"], 75), study=np.resize(["x", "y"], 75))
    table.loc[::4, "csf.f0"] = np.nan
    _, page = evaluate_and_report(
        table, tmp_path, methods=["auto", "svm"], repeats=1, harmonise=True
    )
    assert all(claim in html.unescape(page) for claim in (*claims, "Searches chose"))
    assert (
        "effects of auxiliary group and demographics" in page and "What the biomarkers add" in page
    )


def test_a_custom_classifier_is_described_and_selects_nothing(make_table, tmp_path):
    _, page = evaluate_and_report(make_table(), tmp_path, methods=[GaussianNB()], repeats=1)
    assert "<p>GaussianNB was our own classifier" in page and "chose" not in page
    assert "No fit reported leaving any feature out" in page


def test_two_visit_times_are_averaged_and_two_codes_are_counted(make_table, tmp_path):
    table = make_table()
    converts = table["group"] == "pMCI"
    table = table.assign(months=np.where(converts, 24, 48), converted=converts, male=converts * 1)
    _, page = evaluate_and_report(table, tmp_path)
    assert "last visit, mean ± SD" in page and "24.0 ± 0.0" in page
    assert "male: 1" in page


def test_a_report_counts_filtered_rows_and_holds_no_id_or_directory(make_table, tmp_path):
    table = make_table(prefix="MRN44").assign(window=36, months=20, age=np.arange(55) + 50)
    table["converted"] = (table["group"] == "pMCI").astype(int)
    table.loc[table["group"] == "sMCI", "months"] = 40
    table.loc[54, "group"] = "SCD"
    (path := tmp_path / "private" / "clinic.csv").parent.mkdir()
    table.to_csv(path, index=False)
    cohort = prodromal.read_cohort(path, filter="age>=56")
    options = {"methods": ["logistic"], "folds": 2, "repeats": 1, "jobs": 1, "quiet": True}
    result = prodromal.evaluate(cohort, outcome_name="Lewy body dementia", **options)
    prodromal.write_report(result, tmp_path / "out", command=f"prodromal evaluate {path}")
    for name in ("report.html", "tripod_ai.html", "tripod_ai.csv"):
        text = (tmp_path / "out" / name).read_text(encoding="utf-8")
        assert "MRN44" not in text and str(path.parent) not in text
        assert "clinic.csv" in text and "Predicting Lewy body dementia" in text
    assert "55 rows, of which 7 were left out" in text
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "Left out: 7 of 55" in page and "age&gt;=56" in page


def test_shared_pages_hold_no_cell_row_number_or_small_site(make_table, tmp_path):
    table = make_table({"pMCI": 40, "sMCI": 40})
    table = table.assign(site=[*np.resize(["a", "b"], 78), "Hamlet", "Hamlet"], qc="pass")
    table.loc[0, ["qc", "qc_reason"]] = "fail", "/scans/MRN44.nii is truncated"
    table.loc[7, "mri.f0"] = 123456.0
    result, page = evaluate_and_report(table, tmp_path, accept="outlier", repeats=1)
    assert any(", row " in note for note in result.notes) and "failed quality control" in page
    for text in (page, (tmp_path / "tripod_ai.csv").read_text(encoding="utf-8")):
        assert not re.search(r"/scans/|\brow \d|123456|Hamlet", re.sub('"data:[^"]*', "", text))


def test_shared_pages_hold_no_small_count(make_table, tmp_path):
    table = make_table({"pMCI": 30, "sMCI": 30}).assign(window=36, qc="pass")
    table["converted"] = 1 * (table["group"] == "pMCI")
    table["months"] = np.where(table["converted"], np.linspace(3, 35, len(table)), 50)
    late_rows = table.index[table["converted"] == 1][:4]
    table.loc[late_rows, ["last_stable_months", "months"]] = 36.5, 38
    table.loc[table.index[table["converted"] == 0][:2], "qc"] = "fail"
    result, page = evaluate_and_report(table, tmp_path, repeats=1)
    assert any(note.startswith("4 conversions") for note in result.notes)
    assert "Fewer than 5 conversions" in page and "Left out: &lt; 5 of 60" in page
    for text in (page, (tmp_path / "tripod_ai.csv").read_text(encoding="utf-8")):
        assert not re.search(r"\b4 conversions|control \(2\)|\b2 were left out", text)


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        ("3 of 90 people lack it. 1 have no pet.", "Fewer than 5 of 90 people lack it. Fewer than"),
        ("Check the units: mri.v3 in 2 of 90.", "Check the units: mri.v3 in fewer than 5 of 90."),
        ("14 people, 1,204 people, 0.3 of 1.", "14 people, 1,204 people, 0.3 of 1."),
        ("The events are 1 and 2, for 3 months.", "The events are 1 and 2, for 3 months."),
    ],
)
def test_redact_note_replaces_only_small_counts_of_people(note, expected):
    assert redact_note(note).startswith(expected)


def test_too_few_events_give_no_estimate(make_table, tmp_path):
    table = make_table({"pMCI": 4, "sMCI": 40}, features=FEATURES, signal=1)
    table["converted"] = 1 * (table["group"] == "pMCI")
    table["months"] = np.where(table["converted"], 20, 40)
    options = {"methods": ["auto", "cox"], "folds": 2, "repeats": 1}
    result, page = evaluate_and_report(table.assign(window=36), tmp_path, **options)
    assert result.survival[["auc", "c_index"]].isna().all(axis=None) and result.delong.empty
    assert result.comparisons["p_value"].isna().all() and result.metrics["auc"].isna().all()
    assert "Too few events" in page and not re.search(r"\bnan\b|<b>ROC|death|competing", page)


def find_table_rows(page, title):
    table = page[page.index(f"<h3>{title}") :].partition("</table>")[0]
    rows = (re.findall("<t[hd][^>]*>(.*?)</t", row) for row in table.split("<tr>")[2:])
    return {html.unescape(name): list(map(html.unescape, cells)) for name, *cells in rows}


def test_development_stands_beside_validation(make_table, tmp_path):
    training = make_table({"pMCI": 20, "sMCI": 30}).assign(
        **{"demographics.age": np.arange(50) + 40, "ADAS13": np.arange(50) % 9}
    )
    test = make_table({"pMCI": 20, "sMCI": 20}, seed=1, prefix="T").assign(
        **{"demographics.age": np.arange(40) + 50, "adas13": np.arange(40) % 9}
    )
    training["sex"], test["sex"] = np.resize(["f", "m"], 50), ["m"] * 3 + ["f"] * 37
    _, page = evaluate_and_report(training, tmp_path / "a", test=test, folds=None, repeats=None)
    rows = find_table_rows(page, "Development beside validation")
    assert rows["age, mean ± SD"] == ["64.5 ± 14.6", "69.5 ± 11.7", "0.38"]
    assert rows["sex: m"] == ["25 (50%)", "< 5", "–"] and "adas13, mean ± SD" in rows

    result = prodromal.validate(prodromal.train(training, quiet=True), test, quiet=True)
    page = prodromal.write_report(result, tmp_path / "b").read_text(encoding="utf-8")
    rows = find_table_rows(page, "Development beside validation")
    assert abs(float(rows["demographics.age, mean ± SD"][2]) - 0.38) < 0.05


def test_dropouts_stand_beside_completers(make_table, tmp_path):
    table = make_table({"pMCI": 20, "sMCI": 30, "MCI": 10}).assign(window=36)
    table["months"] = table["group"].map({"pMCI": 20, "sMCI": 40, "MCI": 12}) + np.arange(60) % 7
    table["mmse"] = 27 - 3 * (is_dropout := table["group"] == "MCI") + np.arange(60) % 4
    _, page = evaluate_and_report(table, tmp_path, repeats=1)
    rows, scores = find_table_rows(page, "Completers beside dropouts"), table["mmse"][is_dropout]
    assert rows["People"][:2] == ["50", "10"]
    assert rows["mmse, mean ± SD"][1] == f"{scores.mean():.1f} ± {scores.std():.1f}"


def test_the_summary_names_a_site_at_which_the_threshold_fails(make_table, tmp_path):
    table = make_table({"pMCI": 60, "sMCI": 60}, features={"csf": 2}, signal=2.5)
    table["site"] = np.resize(["north", "south", "east", "west"], 120)
    options = {"methods": ["auto"], "split": "site", "folds": None, "repeats": None}
    _, page = evaluate_and_report(table, tmp_path, **options)
    assert "did not suit every site" not in page
    table.loc[table["site"] == "west", ["csf.f0", "csf.f1"]] -= 3
    _, page = evaluate_and_report(table, tmp_path, **options)
    assert re.search(r"sensitivity was only \d+% \(.*\) at west", page.partition("<h2>")[0])
