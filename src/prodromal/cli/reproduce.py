"""`prodromal reproduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option, Typer

import prodromal
from prodromal.cli import inputs, options
from prodromal.cli.checkpoints import open_checkpoint
from prodromal.cli.console import print_message
from prodromal.cli.option_groups import (
    DeviceOptions,
    NetworkOptions,
    TableOptions,
    add_command,
    add_options,
    get_group_values,
)
from prodromal.cli.options import parse_list
from prodromal.cli.report_output import format_command_line
from prodromal.methods.registry import TABLE_FOLDS, TABLE_REPEATS

if TYPE_CHECKING:
    from prodromal.reproduce.result import Reproduction

app = Typer(no_args_is_help=True, description="Run a paper's experiments on your cohort.")

_METHOD_HELP = "Put this method beside the paper's. May be repeated."
_IMAGE_GROUPS = (NetworkOptions, DeviceOptions)
_SHARED_KEYWORDS = ("preset", "allow_circular", "seed", "jobs", "scheduler", "quiet")


@add_options(TableOptions)
def reproduce_dtl(
    context: Context,
    cohort_path: options.CohortPath,
    output: options.OutputDirectory,
    task: Annotated[
        list[str] | None,
        Option(description="mci, mci-vs-cn or ad-vs-mci. May be repeated.", show_default="all"),
    ] = None,
    method: Annotated[
        list[str] | None, Option(description=_METHOD_HELP, show_default="logistic")
    ] = None,
    folds: Annotated[
        int | None, Option(description="Outer folds.", show_default=str(TABLE_FOLDS))
    ] = None,
    repeats: Annotated[
        int | None, Option(description="Rounds of folds.", show_default=str(TABLE_REPEATS))
    ] = None,
    search_rounds: Annotated[
        int, Option(ge=1, description="The rounds of Fig. 6. With 1 it is left out.")
    ] = 5,
    preset: Annotated[
        str, Option(description="'paper' tunes for accuracy; 'default' tunes for the AUC.")
    ] = "paper",
    modalities: options.Modalities = None,
    allow_circular: options.AllowCircular = False,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> None:
    """The tables and figures of the paper on domain transfer learning."""
    _validate_directory("dtl", output, [cohort_path, context.params["config"]])
    cohort = inputs.read_cohort(context, cohort_path)
    with open_checkpoint(output, ["dtl"], context.params) as checkpoint:
        result = prodromal.reproduce_dtl(
            cohort,
            tasks=parse_list(task),
            methods=parse_list(method) or ["logistic"],
            modalities=parse_list(modalities),
            checkpoint=checkpoint,
            **{
                name: context.params[name]
                for name in ("folds", "repeats", "search_rounds", *_SHARED_KEYWORDS)
            },
        )
        _output_reproduction(result, output)


@add_options(*_IMAGE_GROUPS, TableOptions, exclude=["direction", "table_context", "study_column"])
def reproduce_jsrl(
    context: Context,
    cohort_path: options.CohortPath,
    output: options.OutputDirectory,
    test: Annotated[
        list[Path], Option(metavar="COHORT", description="A cohort to score. May be repeated.")
    ],
    test_sheet: options.TestSheet = None,
    task: Annotated[
        list[str] | None, Option(description="scd or mci.", show_default="both")
    ] = None,
    method: Annotated[list[str] | None, Option(description=_METHOD_HELP)] = None,
    allow_circular: options.AllowCircular = False,
    preset: options.Preset = "default",
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> None:
    """The tables of the paper on joint synthesis and representation learning."""
    _validate_directory("jsrl", output, [cohort_path, *test, context.params["config"]])
    cohort = inputs.read_cohort(context, cohort_path)
    test_cohorts = [inputs.load_test_cohort(context, path, cohort) for path in test]
    with open_checkpoint(output, ["jsrl"], context.params) as checkpoint:
        result = prodromal.reproduce_jsrl(
            cohort,
            test_cohorts,
            tasks=parse_list(task),
            methods=parse_list(method),
            checkpoint=checkpoint,
            **get_group_values(context, *_IMAGE_GROUPS),
            **{name: context.params[name] for name in _SHARED_KEYWORDS},
        )
        _output_reproduction(result, output)


def _validate_directory(paper: str, output_directory: Path, input_paths: list[Path]) -> None:
    from prodromal.report.output_directory import validate_results_directory
    from prodromal.reproduce.report import list_output_files

    validate_results_directory(
        "reproduce", output_directory, list_output_files(paper), inputs=input_paths
    )


def _output_reproduction(result: "Reproduction", output_directory: Path) -> None:
    from prodromal.reproduce.report import summarise_experiment, write_reproduction

    report_path = write_reproduction(result, output_directory, command=format_command_line())
    for experiment in result.experiments:
        table = experiment.headline[["accuracy", "auc", "published_auc"]].dropna(axis=1, how="all")
        print_message(summarise_experiment(experiment))
        print_message(table.to_string(float_format="{:.3f}".format, na_rep="-") + "\n")
    for task, cohort, reason in result.skipped:
        print_message(f"Not run: {task} in {cohort}, since {reason}.")
    if result.simulated:
        print_message("Except for those published, these figures come from simulated data.")
    print_message(f"Report: {report_path}")


add_command(app, "dtl", reproduce_dtl)
add_command(app, "jsrl", reproduce_jsrl)
