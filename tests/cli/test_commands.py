import subprocess
import sys

import pandas as pd
import pytest

QUICK = ["--folds", 3, "--repeats", 1, "--jobs", 1]


@pytest.fixture
def study_directory(tmp_path, monkeypatch, make_table):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("cohort.csv", index=False)
    make_table(seed=1, prefix="T").to_csv("other.csv", index=False)
    return tmp_path


def test_evaluate_writes_the_documented_files(cli, study_directory):
    result = cli("evaluate", "cohort.csv", "-o", "out", *QUICK)
    assert result.status == 0 and "out/report.html" in result.out and "Folds" in result.err
    metrics = pd.read_csv("out/metrics.csv")
    assert metrics["method"].tolist() == ["auto", "dtl", "svm", "logistic"]
    assert list(metrics)[:5] == ["method", "auc", "auc_low", "auc_high", "accuracy"]
    assert metrics.notna().all(axis=None)
    columns = ["subject", "method", "repeat", "fold", "label", "score", "risk"]
    assert list(pd.read_csv("out/predictions.csv"))[:7] == columns
    assert cli("evaluate", "cohort.csv", "-o", "out", "--method", "svm", "-q", *QUICK).err == ""


def test_custom_headers_and_labels_work_in_every_command(cli, study_directory):
    for name in ("cohort.csv", "other.csv"):
        table = pd.read_csv(name).replace({"pMCI": "worse", "sMCI": "same"})
        table.columns = ["Code", "Dx", *table.columns[2:].str.replace(".", "_")]
        table.to_csv(name, index=False)
    options = ["--subject-column", "Code", "--group-column", "Dx", "--modality", "mri=mri_*"]
    options += ["--positive", "worse", "--negative", "same"]
    options += ["--aux-positive", "AD", "--aux-negative", "CN"]
    command = ["evaluate", "cohort.csv", "--test", "other.csv", "-o", "test", "--method", "auto"]
    assert cli(*command, *options).status == 0
    assert "35 target and 20 auxiliary" in cli("train", "cohort.csv", "-o", "model", *options).out
    assert (
        cli("validate", "model", "other.csv", "-o", "valid", "--recalibrate", "local").status == 0
    )
    assert cli("predict", "local", "other.csv", "-o", "risks.csv").status == 0
    assert pd.read_csv("test/metrics.csv").equals(pd.read_csv("valid/metrics.csv"))
    risks = pd.read_csv("risks.csv", index_col="subject")
    predictions = pd.read_csv("valid/predictions.csv", index_col="subject")
    assert risks["score"][predictions.index].equals(predictions["score"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate absent.csv -o out", "absent.csv: No such file"),
        ("evaluate cohort.csv -o cohort.csv", "is a file, not a directory"),
        ("evaluate cohort.csv -o out --test cohort.csv", "both hold"),
        ("evaluate cohort.csv -o out --modality csf", "names no columns"),
        ("train cohort.csv -o out --method svm --search-rounds 2", "does not apply to svm"),
        ("train cohort.csv -o out --method svm --method dtl", "one method"),
        ("predict absent other.csv -o risks.csv", "that `prodromal train` wrote"),
        ("predict model other.csv -o other.csv", "is an input"),
        ("validate model other.csv -o out --recalibrate model", "is an input"),
        ("validate model cohort.csv -o out", "trained or calibrated on these people"),
        ("simulate table -o out --missing 30", "between 0 and 1"),
        ("demo -o .", "from no earlier run"),
    ],
)
def test_bad_input_exits_with_2_and_changes_nothing(cli, study_directory, arguments, message):
    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in study_directory.rglob("*")}

    cli("train", "cohort.csv", "-o", "model", "--method", "svm")
    previous_files, result = read_files(), cli(*arguments.split())
    assert result.status == 2 and message in result.err and read_files() == previous_files


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        (["--help"], {"numpy", "pandas"}),
        (
            ["predict", "model", "other.csv", "-o", "risks.csv"],
            {"sklearn", "scipy", "numba", "torch"},
        ),
        (["train", "cohort.csv", "-o", "model", "--method", "svm"], {"matplotlib", "torch"}),
        (["validate", "model", "other.csv", "-o", "check"], {"sklearn", "scipy", "torch"}),
    ],
)
def test_a_command_imports_only_what_it_needs(cli, study_directory, arguments, forbidden_modules):
    cli("train", "cohort.csv", "-o", "model", "--method", "svm")
    command = [sys.executable, "-X", "importtime", "-m", "prodromal", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert not forbidden_modules & {line.rpartition("|")[2].strip() for line in lines}


@pytest.mark.slow
def test_the_demo_prints_the_path_of_each_report(cli, tmp_path):
    result = cli("demo", "-o", tmp_path, "--jobs", 1)
    for report in (tmp_path / "report.html", tmp_path / "images" / "report.html"):
        assert report.exists() and f"Report: {report}" in result.out
    assert pd.read_csv(tmp_path / "risks.csv")["risk"].between(0, 1).all()


@pytest.mark.parametrize(
    ("table", "options", "min_auc"),
    [
        ("oasis1_cohort.csv", "--task mci-vs-cn", 0.8),
        (
            "craig_schapiro_csf.csv",
            "--group-column Class --positive Impaired --negative Control --modality csf=*",
            0.85,
        ),
    ],
)
def test_real_tables_reach_the_expected_auc(cli, real_data, tmp_path, table, options, min_auc):
    options = [*options.split(), "--method", "logistic", "--repeats", 1, "--jobs", 1]
    assert cli("evaluate", real_data / "tables" / table, *options, "-o", tmp_path).status == 0
    assert min_auc < pd.read_csv(tmp_path / "metrics.csv")["auc"][0] < 0.93


def test_a_table_method_keeps_the_checkpoint_of_a_network(cli, study_directory):
    (study_directory / "model.prodromal-checkpoint").mkdir()
    (study_directory / "model.prodromal-checkpoint" / "days-of-work.pt").touch()
    assert cli("train", "cohort.csv", "-o", "model", "--method", "svm").status == 0
    assert (study_directory / "model.prodromal-checkpoint" / "days-of-work.pt").exists()


def test_preprocess_never_replaces_another_cohort_table(cli, study_directory):
    (study_directory / "scans.csv").write_text("subject,t1\na,other.csv\n")
    result = cli("preprocess", "scans.csv", "-o", ".")
    assert result.status == 2 and "cohort.csv exists" in result.err


def test_a_process_pool_gives_the_same_predictions_as_one_process(cli, study_directory):
    command = ["evaluate", "cohort.csv", "--method", "auto", "--folds", "3", "--repeats", "1", "-q"]
    cli(*command, "-o", "serial", "--jobs", 1)
    result = subprocess.run(
        [sys.executable, "-m", "prodromal", *command, "-o", "out"], capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, b"")
    assert pd.read_csv("out/predictions.csv").equals(pd.read_csv("serial/predictions.csv"))


def test_predict_prints_the_count_of_each_note(cli, make_table, tmp_path):
    (table := make_table()).to_csv(tmp_path / "c.csv", index=False)
    table.head(2).assign(group="AD").to_csv(tmp_path / "new.csv", index=False)
    cli("train", tmp_path / "c.csv", "-o", tmp_path / "model", "--jobs", 1)
    result = cli("predict", tmp_path / "model", tmp_path / "new.csv", "-o", tmp_path / "risks.csv")
    assert "Note on 2 of them: AD is not" in result.out
