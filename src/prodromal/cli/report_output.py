"""The output of `evaluate`, `validate` and `demo`: the results directory and a summary."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from prodromal.cli.console import print_message

if TYPE_CHECKING:
    from prodromal.evaluation.result import Evaluation


def format_command_line() -> str:
    return shlex.join(["prodromal", *sys.argv[1:]])


def validate_report_directory(
    command: str, output_directory: Path, *, inputs: Sequence[Path | None]
) -> None:
    """Raise if `command` could not write its results. Call it before long work."""
    from prodromal.report.evaluation import REPORT_FILES
    from prodromal.report.output_directory import validate_results_directory

    validate_results_directory(command, output_directory, REPORT_FILES, inputs=inputs)


def output_report(result: "Evaluation", output_directory: Path) -> None:
    """Write the results directory, and print the headline metrics."""
    from prodromal.report.evaluation import write_report
    from prodromal.report.text.panels import summarise_panels, summarise_permutations
    from prodromal.report.text.summary import (
        describe_auc_limits,
        describe_site_rates,
        summarise_survival,
    )

    report_path = write_report(result, output_directory, command=format_command_line())
    metrics = result.metrics
    table = metrics[["method", "auc", "accuracy", "sensitivity", "specificity", "brier"]].copy()
    intervals = zip(metrics["auc_low"], metrics["auc_high"], strict=True)
    cells = [f"{low:.3f} to {high:.3f}" if low <= high else "-" for low, high in intervals]
    table.insert(2, "95% interval", cells)
    if result.auc_strata is not None:
        table = table.rename(columns={"auc": "auc within sites"})
    print_message(table.to_string(index=False, float_format="{:.3f}".format, na_rep="-"))
    for paragraph in describe_auc_limits(result):
        print_message(paragraph)
    for summarise in (
        describe_site_rates,
        summarise_survival,
        summarise_panels,
        summarise_permutations,
    ):
        if summary := summarise(result):
            print_message(summary)
    if result.simulated:
        print_message("These figures come from simulated data.")
    print_message(f"Report: {report_path}")
