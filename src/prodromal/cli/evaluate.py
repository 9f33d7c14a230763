"""`prodromal evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

import prodromal
from prodromal.cli import inputs, options
from prodromal.cli.checkpoints import open_checkpoint
from prodromal.cli.option_groups import (
    TRAINING_GROUPS,
    TableOptions,
    add_options,
    get_training_keywords,
)
from prodromal.cli.options import parse_list
from prodromal.cli.report_output import output_report, validate_report_directory
from prodromal.errors import InputError
from prodromal.methods.registry import (
    DEFAULT_COMPARISON,
    IMAGE_FOLDS,
    IMAGE_REPEATS,
    TABLE_FOLDS,
    TABLE_REPEATS,
)


@add_options(*TRAINING_GROUPS, TableOptions)
def evaluate_methods(
    context: Context,
    cohort_path: options.CohortPath,
    output: options.OutputDirectory,
    method: Annotated[
        list[str] | None,
        Option(
            description="May be repeated. See `prodromal methods`.",
            show_default=", ".join(DEFAULT_COMPARISON),
        ),
    ] = None,
    folds: Annotated[
        int | None,
        Option(description="Outer folds.", show_default=f"{TABLE_FOLDS}; images: {IMAGE_FOLDS}"),
    ] = None,
    repeats: Annotated[
        int | None,
        Option(
            description="Rounds of folds.", show_default=f"{TABLE_REPEATS}; images: {IMAGE_REPEATS}"
        ),
    ] = None,
    split: Annotated[
        str, Option(description="'random' for folds, or 'site' to hold out each site in turn.")
    ] = "random",
    test: Annotated[
        Path | None,
        Option(metavar="COHORT", description="Score this cohort once, in place of folds."),
    ] = None,
    test_sheet: options.TestSheet = None,
    hide: options.Hide = None,
    comparator_column: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN[:low]",
            description="An existing score to compare with, unfitted. Add :low if low values mean "
            "high risk. May be repeated.",
        ),
    ] = None,
    base_features: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            description="The modalities or columns that the biomarkers must add to.",
            show_default="demographics, clinical",
        ),
    ] = None,
    panel_size: Annotated[
        list[int] | None,
        Option(
            metavar="N",
            description="Also test N features, selected in each training fold. May be repeated.",
        ),
    ] = None,
    permutations: Annotated[
        int | None,
        Option(metavar="N", description="Test the whole procedure against N shuffles of the data."),
    ] = None,
    threshold: options.Threshold = None,
    prevalence: options.Prevalence = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> None:
    """Estimate how well progression can be predicted, and write a report."""
    if test_sheet and not test:
        raise InputError("--test-sheet applies only with --test.")
    methods = parse_list(method)
    validate_report_directory(
        "evaluate", output, inputs=[cohort_path, test, context.params["config"]]
    )
    cohort = inputs.load_cohort(context, cohort_path)
    test_cohort = inputs.load_test_cohort(context, test, cohort) if test else None
    with open_checkpoint(output, methods, context.params) as checkpoint:
        result = prodromal.evaluate(
            cohort,
            methods=methods,
            folds=folds,
            repeats=repeats,
            split=split,
            test=test_cohort,
            hide=parse_list(hide),
            comparator_column=comparator_column or (),
            base_features=parse_list(base_features),
            prevalence=prevalence,
            panel_size=panel_size,
            permutations=permutations,
            checkpoint=checkpoint,
            scheduler=scheduler,
            **get_training_keywords(context),
        )
        output_report(result, output)
