"""Load a command's tables and model as its options specify."""

from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits
from typer import Context

import prodromal
from prodromal.cli.config import get_config, get_explicit_options
from prodromal.cli.console import print_message
from prodromal.cli.option_groups import get_table_keywords

if TYPE_CHECKING:  # --help must not import pandas
    from prodromal import Cohort, Model


def load_cohort(context: Context, path: Path) -> "Cohort":
    """Load a labelled cohort. Its errors are raised later, together with those of the task."""
    from prodromal.cohort import reader

    return reader.load_cohort(path, get_config(context), get_table_keywords(context))


def read_cohort(
    context: Context, path: Path, model: "Model | None" = None, *, is_labelled: bool = True
) -> "Cohort":
    """Load a cohort, with the column settings of `model` as defaults, and raise its errors.

    Unless `is_labelled`, only the errors that affect the risks of `model` are raised.
    """
    from prodromal.cohort.reader import apply_defaults, raise_read_errors

    cohort = load_cohort(context, path)
    if model is not None:
        cohort = apply_defaults(cohort, model.input_schema.schema)
        if not is_labelled:
            cohort = model.input_schema.drop_training_issues(cohort, model.predictor.encoder)
    raise_read_errors(cohort)
    for reason, count in cohort.filtered["reason"].value_counts().items():
        print_message(f"Left out {count} of {cohort.row_count} rows: {reason}.")
    return cohort


def load_test_cohort(context: Context, path: Path, training_cohort: "Cohort") -> "Cohort":
    """Load a table of --test, with the schema of `training_cohort` as its default."""
    from prodromal.cohort import run_config

    config = get_config(context) | {"test_sheet": context.params["test_sheet"]}
    if "test" in get_explicit_options(context) and "test" in config:
        config.pop("test_options", None)  # they describe the table that --test replaces
    return run_config.load_test_cohort(path, training_cohort.schema, config)


def load_model(context: Context, model_directory: Path) -> "Model":
    """Load a model for --device and --precision, and limit the command's threads to --jobs."""
    device, precision, jobs = (context.params[name] for name in ("device", "precision", "jobs"))
    model = prodromal.load_model(model_directory, device=device, precision=precision or "auto")
    if jobs:
        context.with_resource(threadpool_limits(jobs))
    return model
