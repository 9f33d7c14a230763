"""The TRIPOD+AI checklist (Collins et al., BMJ 2024;385:e078378), filled in from a run."""

from importlib.resources import files

import pandas as pd

from prodromal.cohort.participants import Participants
from prodromal.errors import format_list, render_options
from prodromal.evaluation.result import Evaluation
from prodromal.report.text.method_descriptions import describe_methods
from prodromal.report.text.methods_paragraph import describe_topics
from prodromal.report.text.summary import describe_site_rates, summarise_evaluation

_AIMS = {
    "cross-validation": "Development, with internal validation by cross-validation.",
    "external test": "Development in one cohort, and a test in another.",
    "validation": "A test of an existing model.",
}
_DEVELOPMENT_ITEMS = ("9a", "12a", "12b", "12c", "15", "22", "27a", "27b")
_TEST_ITEMS = ("12f", "12g", "16", "20c", "24")


def build_checklist(result: Evaluation) -> pd.DataFrame:
    """Return `section`, `item`, `topic`, `question` and `from_this_run`, which may be ""."""
    with files("prodromal.report").joinpath("templates/checklist.csv").open("rb") as file:
        items = pd.read_csv(file, sep="|", dtype=str)
    answers = _answer_study(result) | _answer_analysis(result) | _answer_results(result)
    if result.design == "validation":
        answers |= dict.fromkeys(_DEVELOPMENT_ITEMS, "Does not apply: no model was developed.")
    if result.design == "cross-validation":
        answers |= dict.fromkeys(_TEST_ITEMS, "Does not apply: there was no separate test cohort.")
    return items.assign(from_this_run=[answers.get(item, "").strip() for item in items["item"]])


def _answer_study(result: Evaluation) -> dict[str, str]:
    tested, task = result.tested, result.tested.task
    positive, negative = task.class_names
    labels = f"{positive} against {negative}"
    window = f", within {tested.window:g} months" if tested.window else ""
    cohorts = [participants.cohort for participants in result.cohorts]
    sources = format_list(f"{cohort.table.name} ({cohort.row_count} rows)" for cohort in cohorts)
    sites = [f"{row['sites']} in {row['table']}" for row in result.site_check.to_dict("records")]
    unused, notes = tested.cohort.unused_columns, render_options(" ".join(tested.notes))
    sizes = " ".join(map(_describe_class_sizes, result.cohorts))
    return {
        "1": f"{task.title}{window}. {_AIMS[result.design]}",
        "4": _AIMS[result.design],
        "5a": f"Read from {sources}. {'The data were simulated.' * result.simulated}",
        "6a": f"Sites of the target people: {format_list(sites)}." * bool(sites),
        "6b": f"People labelled {positive} or {negative} were scored. {notes}",
        "8a": f"The outcome was {task.outcome}{window}: {labels}, as labelled in the table.",
        "9a": f"Columns that were never learned from: {format_list(unused, 25)}." * bool(unused),
        "10": f"{sizes} The run made no calculation of size.",
        "21": sizes,
    }


def _answer_analysis(result: Evaluation) -> dict[str, str]:
    topics, descriptions = describe_topics(result), describe_methods(result)
    exclusions = [render_options(note) for cohort in result.cohorts for note in cohort.notes]
    calibration = f"Risks are calibrated to the classes as they occur. {topics['risks']}"
    is_calibrated = any(arrays.risks is not None for arrays in result.prediction_arrays.values())
    groups = format_list(result.subgroups["by"].unique())
    return {
        "9b": topics["data"],
        "11": " ".join([topics["missing"], *(exclusions or ["Nobody was left out."])]),
        "12a": topics["design"],
        "12b": topics["learning"],
        "12c": " ".join(descriptions) if len(descriptions) <= 4 else "See Methods in report.html.",
        "12d": f"{topics['harmonisation']} {topics['sites']}",
        "12e": (
            "AUC, accuracy, balanced accuracy, sensitivity, specificity and F1, and for risks the "
            "Brier score, calibration slope and intercept, observed over expected, calibration "
            "curve, decision curve and predictive values. "
            f"{topics['statistics']} {topics['groups']} {topics['comparators']}"
        ),
        "12f": "The figures are for the model as it was before this test.",
        "12g": f"{topics['software']} Each person's prediction is in predictions.csv.",
        "13": calibration * is_calibrated,
        "14": f"Performance was examined by {groups} (subgroups.csv)." * bool(groups),
        "15": (
            "A score, a class and, where calibrated, a risk. "
            f"{topics['risks']} {topics['thresholds']}"
        ),
        "18f": f"{topics['software']} run.json has the versions and the inputs' checksums.",
    }


def _answer_results(result: Evaluation) -> dict[str, str]:
    tested, months = result.tested, result.scored_cohort.people["months"].dropna()
    flow = (
        f"{participants.cohort.table.name}: {participants.cohort.row_count} rows, of which "
        f"{len(participants.excluded)} were left out (left_out.csv)."
        for participants in result.cohorts
    )
    follow_up = ""
    if len(months) and not tested.task.diagnostic:
        follow_up = (
            f"The median time to conversion or the last visit was {months.median():g} months."
        )
    summary, pointer = summarise_evaluation(result), "See Participants in report.html."
    groups = " Groups are in subgroups.csv." * bool(len(result.subgroups))
    return {
        "20a": " ".join([*flow, _describe_class_sizes(tested), follow_up]),
        "20b": pointer,
        "20c": pointer * (result.trained is not None),
        "23a": f"{' '.join(summary[:2])} All measures are in metrics.csv.{groups}",
        "23b": f"See Sites in report.html. {describe_site_rates(result)}"
        * bool((result.subgroups["by"] == "site").any()),
        "26": f"The run noted: {render_options(' '.join(result.notes))}" * bool(result.notes),
        "27a": (
            "`prodromal predict` gives no risk for a value far outside the training data, stops on "
            "another unit or coding, and notes missing values and a site that it has not seen."
        ),
    }


def _describe_class_sizes(participants: Participants) -> str:
    target, auxiliary = participants.target, participants.auxiliary
    text = "{} positive and {} negative target people".format(*participants.get_class_sizes(target))
    if auxiliary.any():
        text += ", and {} and {} auxiliary people".format(*participants.get_class_sizes(auxiliary))
    if overlap_count := (target & auxiliary).sum():
        text += f" ({overlap_count} people were both)"
    return f"{participants.cohort.table.name} had {text}."
