"""Write a reproduction's output directory: the report, its tables and the run record."""

import re
from pathlib import Path

import pandas as pd

from prodromal.cohort.columns import get_modality
from prodromal.cohort.config import CONFIG_FILE, format_config
from prodromal.errors import render_options
from prodromal.report.figures.brain_maps import get_install_hint
from prodromal.report.figures.rendering import embed_figure, select_figures
from prodromal.report.output_directory import build_run_record, write_results
from prodromal.report.rendering import remove_directories, render_page
from prodromal.report.sections.participants import describe_groups
from prodromal.reproduce.figures import plot_experiment_figures
from prodromal.reproduce.published import CITATIONS, DTL_REGIONS, has_swapped_rates
from prodromal.reproduce.ranking import describe_trend
from prodromal.reproduce.result import TABLE_NAMES, Experiment, Reproduction
from prodromal.reproduce.synthesis import find_weak_generators

#: The metrics that a table shows beside the AUC, by table key or else by paper.
_METRIC_HEADERS = {
    "dtl": {"accuracy": "ACC %", "sensitivity": "SEN %", "specificity": "SPE %"},
    "jsrl": {"balanced_accuracy": "BAC", "specificity": "SPE", "sensitivity": "SEN", "f1": "F1"},
    "mci_comparison": {"accuracy": "ACC", "balanced_accuracy": "BAC"},
}


def list_output_files(paper: str) -> list[str]:
    return ["report.html", "run.json", CONFIG_FILE, *(f"{name}.csv" for name in TABLE_NAMES[paper])]


def write_reproduction(
    result: Reproduction, output_directory: str | Path, *, command: str | None = None
) -> Path:
    """Write a reproduction's HTML report, a CSV file for each of its tables, and `run.json`.

    Parameters
    ----------
    result
        The result of `reproduce_dtl` or `reproduce_jsrl`.
    output_directory
        Created if necessary. An earlier run's files are replaced, unless they have been edited.
    command
        A command line to record in `run.json`.

    Returns
    -------
    Path
        The path of `report.html`.
    """
    output_directory = Path(output_directory)
    inputs = [cohort.table.path for cohort in result.cohorts]
    page = render_page(
        "reproduction.html",
        result=result,
        citation=CITATIONS[result.paper],
        protocol=_format_protocol(result),
        summary=list(map(summarise_experiment, result.experiments)),
        sections=[_build_section(result.paper, experiment) for experiment in result.experiments],
        metric_headers=_METRIC_HEADERS,
        describe_trend=describe_trend,
        embed_figure=embed_figure,
        find_weak_generators=find_weak_generators,
        has_swapped_rates=has_swapped_rates,
        select_figures=select_figures,
    )
    pages = {
        "report.html": remove_directories(page, inputs, is_html=True),
        CONFIG_FILE: format_config(result.config),
    }
    tables = {f"{name}.csv": table for name, table in result.tables.items()}
    write_results(output_directory, _build_record(result, command), pages, tables, inputs=inputs)
    return output_directory / "report.html"


def summarise_experiment(experiment: Experiment) -> str:
    """Return sentences on the AUC and the rank of the paper's method."""
    evaluation, rows = experiment.evaluation, experiment.headline
    best, references = rows["auc"].idxmax(), rows["method"] == experiment.tables[0].reference
    name = next(iter(rows.index[references]), best)
    cohort = f", in {experiment.cohort}" if evaluation.trained else ""
    auc = "{auc:.3f} (95% interval {auc_low:.3f} to {auc_high:.3f})".format_map(rows.loc[name])
    text = f"{evaluation.tested.task.title}{cohort}: {name} reached an AUC of {auc}."
    if rows.at[name, "auc_low"] <= 0.5:
        text += " That is not clearly better than chance."
    if best != name:
        text += f" The highest in its table was {rows.at[best, 'auc']:.3f}, by {best}."
    by_table = map(experiment.compare_rankings, experiment.tables)
    if holds := [comparison.holds for by_block in by_table for comparison in by_block.values()]:
        text += (
            f" The paper's method comes first among the paper's rivals in {sum(holds)} of "
            f"{len(holds)} comparison{'s' * (len(holds) > 1)}."
        )
    return text


def _format_protocol(result: Reproduction) -> list[str]:
    """Return the protocol with each keyword as an option, still in backticks, which mark code."""
    return [
        re.sub("`[^`]+`", lambda match: f"`{render_options(match[0]).strip('`')}`", sentence)
        for sentence in result.protocol
    ]


def _build_record(result: Reproduction, command: str | None) -> dict[str, object]:
    seed = result.experiments[0].evaluation.seed
    return build_run_record(command, seed, [cohort.table for cohort in result.cohorts]) | {
        "paper": result.paper,
        "simulated": result.simulated,
        "protocol": _format_protocol(result),
        "not_run": result.tables["not_run"].drop(columns="simulated").to_dict("records"),
        "experiments": [
            {
                "task": experiment.task,
                "cohort": experiment.cohort,
                "design": experiment.evaluation.design,
                "notes": list(map(render_options, experiment.evaluation.notes)),
                "chosen_parameters": experiment.evaluation.get_chosen_parameters(),
            }
            for experiment in result.experiments
        ],
    }


def _build_section(paper: str, experiment: Experiment) -> dict[str, object]:
    """Return the values of `experiment.html`."""
    evaluation, selection = experiment.evaluation, experiment.frames.get("table5")
    return {
        "experiment": experiment,
        "cohorts": [(cohort, describe_groups(cohort)) for cohort in evaluation.cohorts],
        "fold_count": max(fold_result.fold for fold_result in evaluation.fold_results),
        "repeat_count": max(fold_result.repeat for fold_result in evaluation.fold_results),
        "regions": None if selection is None else _describe_regions(selection, experiment.task),
        "figures": plot_experiment_figures(paper, experiment),
    }


def _describe_regions(selection: pd.DataFrame, task: str) -> dict[str, object]:
    """Return the values of Table 5. A region is stable if every fit selected it."""
    frequencies = selection.set_index("feature")
    stable = {
        modality: {
            method: [name.partition(".")[2] for name in rows.index[rows[method] == 1]]
            for method in rows
        }
        for modality, rows in frequencies.groupby(get_modality, sort=False)
    }
    return {
        "selectors": list(frequencies),
        "stable": stable,
        "published": DTL_REGIONS if task == "mci" else {},
        "install_hint": get_install_hint(frequencies.max(axis="columns")),
    }
