"""The `prodromal` command."""

import io
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated

import typer

from prodromal import __version__
from prodromal.cli import (
    cohort,
    demo,
    evaluate,
    inspect,
    methods,
    predict,
    preprocess,
    reproduce,
    simulate,
    synthesize,
    train,
    validate,
)
from prodromal.cli.console import handle_termination, print_message, render_note_options
from prodromal.cli.option_groups import add_command
from prodromal.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
add_command(app, "demo", demo.run_demo)
add_command(app, "inspect", inspect.inspect_tables)
add_command(app, "cohort", cohort.build_cohort)
add_command(app, "preprocess", preprocess.preprocess_scans)
add_command(app, "evaluate", evaluate.evaluate_methods)
add_command(app, "train", train.train_model)
add_command(app, "predict", predict.predict_risks)
add_command(app, "validate", validate.validate_model)
add_command(app, "synthesize", synthesize.synthesize_images)
add_command(app, "methods", methods.list_methods)
app.add_typer(reproduce.app, name="reproduce")
app.add_typer(simulate.app, name="simulate")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_message(f"prodromal {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, description="Show the version."
        ),
    ] = False,
) -> None:
    """Predict who in a dementia cohort will progress, and how far to trust that."""


def _join_torchrun_group() -> AbstractContextManager[None]:
    """Under torchrun only rank 0 runs the command. The other ranks join it for training."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return nullcontext()
    from prodromal.methods.jsrl import distributed

    return distributed.join_process_group()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ID may not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _join_torchrun_group(), handle_termination(), render_note_options():
            app(prog_name="prodromal")
    except InputError as error:
        print_message(f"Error: {error}", sys.stderr)
        sys.exit(2)
