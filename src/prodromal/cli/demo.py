"""`prodromal demo`."""

from importlib.util import find_spec
from pathlib import Path

import prodromal
from prodromal.cli import options
from prodromal.cli.console import print_message
from prodromal.cli.report_output import output_report, validate_report_directory
from prodromal.errors import InputError
from prodromal.execution.progress import accept_quiet, log_notes

_GUIDE_FILE, _PATIENTS_FILE, _RISKS_FILE = "demo.txt", "new-patients.csv", "risks.csv"
_GUIDE = """\
All here is simulated, and the next `prodromal demo` into this directory replaces it.

report.html: how well progression can be predicted in the cohort
cohort.csv: the cohort
truth.csv: each person's hidden severity and true risk
model/model.json: a model trained on it
new-patients.csv: people whom the model has not seen
risks.csv: their risks
images/report.html: JSRL on scans, if the 'networks' extra is installed
"""


@accept_quiet
def run_demo(
    output: options.OutputDirectory = Path("prodromal-demo"),
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    quiet: options.Quiet = False,
) -> None:
    """Simulate a cohort, evaluate methods on it, train a model and score new people."""
    from prodromal.files.csv_writer import write_csv
    from prodromal.files.manifest import Output

    _validate_demo_directory(output)
    patients = prodromal.simulate_table(people=20, seed=seed + 1).table
    patients = patients[patients["group"].str.endswith("MCI")].assign(group="MCI")
    with Output("demo", output, [_GUIDE_FILE, _PATIENTS_FILE]).stage() as staging_directory:
        (staging_directory / _GUIDE_FILE).write_text(_GUIDE, encoding="utf-8")
        write_csv(
            patients.drop(columns=["months", "converted"]), staging_directory / _PATIENTS_FILE
        )
    simulation = prodromal.simulate_table(seed=seed)
    simulation.save(output)
    cohort = prodromal.read_cohort(output / "cohort.csv")
    log_notes(["Training a model. The first run also compiles the solvers."])
    model = prodromal.train(cohort, seed=seed, jobs=jobs)
    model.save(output / "model")
    with Output("predict", output, [_RISKS_FILE]).stage() as staging_directory:
        write_csv(model.predict(prodromal.read_cohort(patients)), staging_directory / _RISKS_FILE)
    result = prodromal.evaluate(cohort, repeats=2, seed=seed, jobs=jobs)
    print_message(f"Model: {output / 'model'}\nRisks of new patients: {output / _RISKS_FILE}")
    print_message(f"For comparison, the true risk has an AUC of {simulation.true_auc:.3f}.")
    output_report(result, output)
    if all(map(find_spec, ("torch", "nilearn", "skimage"))):
        _run_image_demo(output / "images", seed, jobs)
    else:
        log_notes(["For the demo of JSRL on images, run: pip install '.[networks]'"])


def _validate_demo_directory(directory: Path) -> None:
    """Raise unless all that the demo would replace is an earlier demo's, and unmodified."""
    from prodromal.files.manifest import Output
    from prodromal.model import storage
    from prodromal.report.evaluation import REPORT_FILES
    from prodromal.simulate.simulation import validate_output_directory

    names, model_directory = [_GUIDE_FILE, _PATIENTS_FILE], directory / "model"
    if not (directory / _GUIDE_FILE).exists():  # then real results of other commands may be here
        names += ["cohort.csv", "truth.csv", _RISKS_FILE, *REPORT_FILES, "images/run.json"]
        names += map(str, storage.list_model_files(Path("model")))
    Output("demo", directory, names).validate()
    Output("predict", directory, [_RISKS_FILE]).validate()
    validate_output_directory(directory)
    for results_directory in (directory, directory / "images"):
        validate_report_directory("evaluate", results_directory, inputs=[])
    storage.validate_model_directory(model_directory)
    has_model = (model_directory / storage.METADATA_FILE).exists()
    if has_model and not storage.read_model_files(model_directory)[0]["training"]["simulated"]:
        raise InputError(f"{model_directory} was trained on real data. Choose another -o.")


def _run_image_demo(output: Path, seed: int, jobs: int | None) -> None:
    """Write the report of an image method, with too few epochs for the networks to learn much."""
    print_message(
        "\nJSRL on simulated scans. One epoch is too short for its networks to learn much, so the "
        "AUC is mostly that of its linear path:"
    )
    cohorts = []
    for index, (name, subject_count) in enumerate({"training": 100, "test": 160}.items()):
        prodromal.simulate_scans(output / name, people=subject_count, seed=seed + index, jobs=jobs)
        cohorts.append(prodromal.read_cohort(output / name / "cohort.csv"))
    result = prodromal.evaluate(
        cohorts[0],
        methods=["jsrl", "logistic"],
        test=cohorts[1],
        modalities=["mri"],
        epochs=1,
        seed=seed,
        jobs=jobs,
    )
    output_report(result, output)
