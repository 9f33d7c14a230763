"""Write an evaluation's output directory: the report, its tables and the run record."""

from pathlib import Path

import pandas as pd

from prodromal.cohort.config import CONFIG_FILE, format_config
from prodromal.errors import render_options
from prodromal.evaluation.result import Evaluation
from prodromal.report.output_directory import build_run_record, write_results
from prodromal.report.rendering import redact_note, remove_directories, render_page
from prodromal.report.text.checklist import build_checklist

_REQUIRED_TABLES = {
    "metrics.csv": lambda result: result.metrics,
    "predictions.csv": lambda result: result.predictions,
    "comparisons.csv": lambda result: result.comparisons,
    "delong.csv": lambda result: result.delong,
    "selection.csv": lambda result: result.selection,
    "left_out.csv": lambda result: result.left_out,
    "synthesis.csv": lambda result: result.synthesis,
}
#: These are written only if they have rows.
_OPTIONAL_TABLES = {
    "added_value.csv": lambda result: result.added_value,
    "associations.csv": lambda result: result.associations,
    "thresholds.csv": lambda result: result.thresholds,
    "calibration.csv": lambda result: result.calibration,
    "net_benefit.csv": lambda result: result.net_benefit,
    "missing_patterns.csv": lambda result: result.missing_patterns,
    "modality_gains.csv": lambda result: result.modality_gains,
    "subgroups.csv": lambda result: result.subgroups,
    "site_check.csv": lambda result: result.site_check,
    "strongest.csv": lambda result: result.strongest,
    "panels.csv": lambda result: result.panels,
    "panel_selection.csv": lambda result: result.panel_selection,
    "permutations.csv": lambda result: result.permutations,
    "survival.csv": lambda result: result.survival,
    "survival_curves.csv": lambda result: result.survival_curves,
    "survival_risks.csv": lambda result: result.survival_risks,
}
REPORT_FILES = (
    *("report.html", "run.json", CONFIG_FILE, "tripod_ai.html", "tripod_ai.csv"),
    *_REQUIRED_TABLES,
    *_OPTIONAL_TABLES,
)


def write_report(
    result: Evaluation, output_directory: str | Path, *, command: str | None = None
) -> Path:
    """Write an evaluation's HTML report, CSV tables, TRIPOD+AI checklist and `run.json`.

    Parameters
    ----------
    result
        The result of `evaluate` or `validate`.
    output_directory
        Created if necessary. An earlier run's files are replaced, unless they have been edited.
    command
        A command line to record in `run.json`.

    Returns
    -------
    Path
        The path of `report.html`.
    """
    from prodromal.report.sections.page import render_evaluation_page  # Matplotlib imports slowly

    output_directory = Path(output_directory)
    input_tables = [participants.cohort.table for participants in result.cohorts]
    inputs = [table.path for table in input_tables]
    record = build_run_record(command, result.seed, input_tables) | {
        "design": result.design,
        "held_out_sites": result.held_out_sites,
        "task": result.tested.task.name,
        "simulated": result.simulated,
        "notes": list(map(render_options, result.notes)),
        "chosen_parameters": result.get_chosen_parameters(),
    }
    checklist = build_checklist(result)
    checklist["from_this_run"] = [
        remove_directories(redact_note(text), inputs) for text in checklist["from_this_run"]
    ]
    pages = {
        "report.html": remove_directories(render_evaluation_page(result), inputs, is_html=True),
        "tripod_ai.html": render_page("checklist.html", items=checklist, result=result),
        CONFIG_FILE: format_config(result.config),
    }
    tables = _collect_tables(result) | {"tripod_ai.csv": checklist}
    write_results(output_directory, record, pages, tables, inputs=inputs)
    return output_directory / "report.html"


def _collect_tables(result: Evaluation) -> dict[str, pd.DataFrame]:
    """Return the tables to write, by file name."""
    return {
        file_name: table
        for file_name, get_table in (_REQUIRED_TABLES | _OPTIONAL_TABLES).items()
        if len(table := get_table(result)) or file_name in _REQUIRED_TABLES
    }
