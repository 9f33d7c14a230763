"""`prodromal train`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

import prodromal
from prodromal.cli import inputs, options
from prodromal.cli.checkpoints import open_checkpoint
from prodromal.cli.console import print_message
from prodromal.cli.option_groups import (
    TRAINING_GROUPS,
    TableOptions,
    add_options,
    get_training_keywords,
)
from prodromal.cli.options import parse_list
from prodromal.errors import InputError
from prodromal.methods.registry import DEFAULT_METHOD


@add_options(*TRAINING_GROUPS, TableOptions)
def train_model(
    context: Context,
    cohort_path: options.CohortPath,
    output: Annotated[
        Path, options.OutputOption(metavar="MODEL_DIR", description="The model directory.")
    ],
    method: Annotated[
        list[str] | None,
        Option(description="See `prodromal methods`.", show_default=DEFAULT_METHOD),
    ] = None,
    panel_size: Annotated[
        list[int] | None,
        Option(metavar="N", description="Select N features. The model requires only those."),
    ] = None,
    threshold: options.Threshold = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    quiet: options.Quiet = False,
) -> None:
    """Train a model on a whole cohort, for new patients."""
    from prodromal.model.storage import validate_model_directory

    method_name, *other_methods = parse_list(method) or [DEFAULT_METHOD]
    if other_methods:
        raise InputError("A model has one method. Give --method once.")
    validate_model_directory(output, inputs=[cohort_path, context.params["config"]])
    cohort = inputs.load_cohort(context, cohort_path)
    with open_checkpoint(output, [method_name], context.params) as checkpoint:
        keywords = get_training_keywords(context)
        keywords["panel_size"] = panel_size
        model = prodromal.train(cohort, method=method_name, checkpoint=checkpoint, **keywords)
        model.save(output)
    target_count = sum(model.training.target_sizes)
    auxiliary_count = sum(model.training.auxiliary_sizes)
    print_message(
        f"Trained {model.method} on {target_count} target and {auxiliary_count} auxiliary people."
    )
    if panel_size:
        table = model.coefficients[["column", "coefficient_per_sd"]].dropna()
        print_message(table.to_string(index=False, float_format="{:.2f}".format))
    print_message(f"Model: {output}")
