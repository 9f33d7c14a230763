"""The manual's examples run on small simulated files, and its links and reference are complete."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import prodromal
from prodromal.cli.app import app
from prodromal.cohort.config import load_config

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
#: Commands that need a cluster, a study's own files, or minutes. Other tests run equivalent ones.
SKIPPED_COMMANDS = re.compile(r"HOST|ADNIMERGE|adni/|^reproduce jsrl|lab\.csv|^demo|--anatomy")
CODE_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def read_page(page):
    return PAGES[page].read_text(encoding="utf-8")


def extract_code_blocks(page, language):
    blocks = CODE_BLOCK.findall(read_page(page))
    return [code for block_language, code in blocks if (block_language or "sh") == language]


def extract_command_lines(page):
    script = "".join(extract_code_blocks(page, "sh")).replace("\\\n", "")
    return re.findall(r"^prodromal (.*)", script, re.MULTILINE)


def extract_anchors(path):
    """Return the anchors that GitHub derives from the headings of a Markdown file."""
    prose = CODE_BLOCK.sub("", path.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def extract_links(page):
    """Return the target path and the anchor, which may be empty, of each relative link."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page))
    return [(PAGES[page].parent / (target or PAGES[page].name), anchor) for target, anchor in links]


def iterate_commands(command, name):
    """Yield each leaf of a command tree with its full name."""
    if not hasattr(command, "commands"):
        yield name, command
        return
    for subcommand_name, subcommand in command.commands.items():
        yield from iterate_commands(subcommand, f"{name} {subcommand_name}")


def simulate_narrow_table(subject_count, seed):
    table = prodromal.simulate_table(people=subject_count, seed=seed, sites=3).table
    return table.filter(regex=r"^[^.]*$|csf|hippocampus|precuneus")


def write_visit_log(path, table):
    """Write `table` as a workbook with a title, an empty row, text dates and decimal commas."""
    rng, rows = np.random.default_rng(len(table)), []
    for index, record in enumerate(table.to_dict("records")):
        subject, stage = record["subject"], record["group"].lstrip("ps")
        baseline_date = pd.Timestamp("2018-01-15") + pd.Timedelta(days=11 * index)
        tau = str(record["csf.tau"]).replace(".", ",")
        features = [record["age"], rng.integers(22, 30), tau, record["csf.abeta42"]]
        rows.append([subject, f"{baseline_date:%d %b %Y}", stage, *features])
        if record["group"] != "MCI":
            is_converter = record["group"] == "pMCI"
            follow_up_date = baseline_date + pd.DateOffset(months=18 if is_converter else 37)
            rows.append([subject, follow_up_date, "Alzheimer's" if is_converter else stage.lower()])
    header = ["Patient no", "Seen", "Dx", "Age", "MMSE", "tau", "Ab42"]
    sheet = pd.DataFrame(map(pd.Series, [["Memory clinic"], [None], header, *rows]))
    sheet.to_excel(path, header=False, index=False)


def write_redcap_export(table):
    """Write `table` as the tutorial's export, with a late second puncture, and its dictionary."""
    rng, rows = np.random.default_rng(0), []
    for index, record in enumerate(table[table["group"] != "MCI"].to_dict("records")):
        date = pd.Timestamp("2018-01-15") + pd.Timedelta(days=11 * index)
        stage = 1 + ["CN", "MCI", "AD"].index(record["group"].lstrip("ps"))
        last_date = date + pd.DateOffset(months=24 if record["group"] == "pMCI" else 36)
        first, empty = [index + 1, "baseline_arm_1"], [None] * 4
        visit = [f"{date:%F}", stage, rng.integers(22, 30), 2]
        last_visit = [f"{last_date:%F}", stage + (record["group"] == "pMCI"), 21, 2]
        rows += [
            [*first, None, None, record["age"], *visit, *empty[:3]],
            [*first, "csf", 1, None, *empty, f"{date:%F}", record["csf.tau"], 2],
            [*first, "csf", 2, None, *empty, f"{last_date:%F}", 999, 2],
            [index + 1, "follow_up_arm_1", None, None, None, *last_visit, *empty[:3]],
        ]
    headers = ["record_id", "redcap_event_name", "redcap_repeat_instrument"]
    headers += ["redcap_repeat_instance", "age", "visit_date", "dx", "mmse", "visit_complete"]
    headers += ["lp_date", "tau", "csf_complete"]
    pd.DataFrame(rows, columns=headers).convert_dtypes().to_csv("export.csv", index=False)
    Path("dictionary.csv").write_text(
        "field_name,form_name,field_type,field_label,select_choices_or_calculations\n"
        'record_id,visit,text,Record ID,\ndx,visit,radio,Diagnosis,"1, CN | 2, MCI | 3, AD"\n'
    )


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """Change to a directory that holds the tables which the manual names."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["cohort", "clinic", "new-patients", "new"]):
        simulate_narrow_table(50, seed).to_csv(f"{name}.csv", index=False)
    table = simulate_narrow_table(60, 9)
    table.assign(Source=np.resize(["a", "b"], 60)).to_csv("two-studies.csv", index=False)
    custom_table = table[table["months"].notna()].replace({"pMCI": "Converter", "sMCI": "Stable"})
    headers = {"subject": "ID", "group": "Dx", "csf.tau": "tau", "csf.ptau": "p_tau"}
    custom_table = custom_table.rename(columns=headers | {"csf.abeta42": "Ab_42"})
    custom_table["sex"] = np.resize(["f", "m"], len(custom_table))
    custom_table.to_excel("clinic.xlsx", index=False)
    stages, is_converter = table["group"].str.lstrip("ps"), table["converted"] == 1
    clinic_columns = {
        "Diagnosis": stages,
        "Progressed": is_converter.map({True: "Yes", False: "No"}).where(stages == "MCI"),
        "Months to progression": table["months"].where(is_converter),
        "Tau (pg/mL)": table["csf.tau"],
    }
    pd.DataFrame(clinic_columns).to_csv("memory-clinic.csv", index=False)
    write_visit_log("visits.xlsx", table)
    write_redcap_export(table)
    write_visit_log("new-visits.xlsx", simulate_narrow_table(8, 10).assign(group="MCI"))


@pytest.mark.parametrize(
    ("page", "expected_output"),
    [
        ("architecture", "cut"),
        ("methods", "forest"),
        ("python", "lambda"),
        ("reproduce", "published_auc"),
    ],
)
def test_python_examples_run(page, expected_output, example_directory, capsys):
    namespace = {"__name__": __name__}
    for example in extract_code_blocks(page, "python"):
        exec(example, namespace)
    assert expected_output in capsys.readouterr().out


def test_every_command_line_parses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root_command = get_command(app)
    lines = [line for page in PAGES for line in extract_command_lines(page)]
    for line in lines:
        command, arguments = root_command, shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        for argument in arguments:
            if argument.endswith(".toml"):
                Path(argument).parent.mkdir(parents=True, exist_ok=True)
                Path(argument).write_text('table = "cohort.csv"', encoding="utf-8")
        command.make_context("prodromal", arguments)
    assert len(lines) > 40


def test_redcap_tutorial_builds_the_simulated_cohort(example_directory, cli):
    (line,) = [line for line in extract_command_lines("tutorials") if "cohort export.csv" in line]
    assert cli(*shlex.split(line)).status == 0
    table = pd.read_csv("redcap/cohort.csv").sort_values("subject")
    expected = simulate_narrow_table(60, 9).query("group != 'MCI'")
    assert list(table["group"].replace("sCN", "CN")) == list(expected["group"])
    np.testing.assert_allclose(table["csf.tau"], expected["csf.tau"])


def test_example_config_is_valid():
    (example,) = extract_code_blocks("configuration", "toml")
    assert load_config(tomllib.loads(example), "evaluate")["folds"] == 5


def reduce_workload(line):
    """Return the command line with fewer people, folds and epochs."""
    line = line.partition(" #")[0] + " --people 24" * line.startswith("simulate scans")
    if re.match("evaluate|reproduce dtl", line) and not re.search("--test|--split", line):
        line += " --folds 2 --repeats 1"
    return line + " --epochs 1" * ("--method jsrl" in line)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if extract_command_lines(page)])
def test_command_lines_of_a_page_run_in_order(page, example_directory, cli, real_data):
    for path in (real_data / "tables").iterdir():
        shutil.copy(path, path.name.replace("_competing_risks", ""))
    scan_table = pd.DataFrame({"subject": ["001"], "t1": [min((real_data / "ixi/t1").iterdir())]})
    for name in ("scans.csv", "new-scans.csv"):
        scan_table.to_csv(name, index=False)
    assert cli("train", "cohort.csv", "-o", "model").status == 0
    for line in extract_command_lines(page):
        if SKIPPED_COMMANDS.search(line):
            continue
        if re.match(r"(train|evaluate) study/", line) and not Path("study/truth.csv").exists():
            # The one preprocessed scan is too few to train on, so replace it with simulated ones.
            shutil.rmtree("study")
            table = prodromal.simulate_scans("study", people=24, quiet=True).table
            table["demographics.age"] = table["age"]
            table.to_csv("study/cohort.csv", index=False)
        result = cli(*shlex.split(reduce_workload(line)))
        assert result.status == 0, (line, result.err)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_resolve_to_a_file_and_a_heading(page):
    for path, anchor in extract_links(page):
        assert path.is_file(), path
        assert not anchor or anchor in extract_anchors(path), (path, anchor)


def test_index_links_to_every_page():
    linked_paths = {path for path, _ in extract_links("index")}
    assert set(ROOT.glob("docs/**/*.md")) - linked_paths == {PAGES["index"]}


def test_reference_lists_every_option_under_its_command():
    sections = dict(section.split("\n", 1) for section in read_page("cli").split("\n## ")[1:])
    for name, command in iterate_commands(get_command(app), "prodromal"):
        flags = {flag for option in command.params for flag in option.opts if flag.startswith("-")}
        assert flags <= set(re.findall(r"[\w-]+", sections[name])), f"{name}: run `make docs`"


def test_reference_lists_every_public_name():
    headings = re.findall(r"^## (.*)", read_page("api"), re.MULTILINE)
    assert set(prodromal.__all__) <= set(headings), "run `make docs`"


def test_installation_page_names_the_licence_of_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = project["dependencies"] + [
        requirement
        for extra, extra_requirements in project["optional-dependencies"].items()
        for requirement in extra_requirements
        if extra != "dev"
    ]
    package_names = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    licence_section = read_page("installation").partition("## Licences")[2]
    assert package_names <= set(re.findall(r"[\w-]+", licence_section))
