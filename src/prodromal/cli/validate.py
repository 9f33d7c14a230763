"""`prodromal validate`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

import prodromal
from prodromal.cli import inputs, options
from prodromal.cli.console import print_message
from prodromal.cli.option_groups import DeviceOptions, TableOptions, add_options
from prodromal.cli.options import parse_list
from prodromal.cli.report_output import output_report, validate_report_directory


@add_options(TableOptions, DeviceOptions, exclude=["study_column"])
def validate_model(
    context: Context,
    model_directory: options.ModelDirectory,
    cohort_path: options.CohortPath,
    output: options.OutputDirectory,
    recalibrate: Annotated[
        Path | None,
        Option(
            metavar="NEW_MODEL_DIR",
            description="Also save the model with this cohort's calibration.",
        ),
    ] = None,
    hide: options.Hide = None,
    threshold: options.Threshold = None,
    prevalence: options.Prevalence = None,
    outcome_name: options.OutcomeName = None,
    allow_circular: options.AllowCircular = False,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    quiet: options.Quiet = False,
) -> None:
    """Test a saved model on a labelled cohort, and write a report."""
    from prodromal.model.recalibration import validate_recalibration_directory
    from prodromal.model.storage import list_model_files

    input_paths = [cohort_path, context.params["config"], *list_model_files(model_directory)]
    validate_report_directory("validate", output, inputs=input_paths)
    model, hidden_modalities = inputs.load_model(context, model_directory), parse_list(hide)
    if recalibrate:
        validate_recalibration_directory(model, recalibrate, inputs=input_paths)
    cohort = inputs.load_cohort(context, cohort_path)
    recalibrated_model = (
        prodromal.recalibrate(model, cohort, hide=hidden_modalities) if recalibrate else None
    )
    result = prodromal.validate(
        model,
        cohort,
        hide=hidden_modalities,
        threshold=threshold,
        prevalence=prevalence,
        outcome_name=outcome_name,
        allow_circular=allow_circular,
        seed=seed,
        quiet=quiet,
    )
    result.config["model"] = str(model_directory.absolute())
    output_report(result, output)
    if recalibrate and recalibrated_model:
        recalibrated_model = recalibrated_model.replace_threshold(threshold)
        recalibrated_model.replace_outcome_name(outcome_name).save(recalibrate)
        print_message(f"Recalibrated model: {recalibrate} (the report is of the model as it was)")
