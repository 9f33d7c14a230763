"""`prodromal inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import prodromal
from prodromal.cli import options
from prodromal.cli.config import get_explicit_options
from prodromal.cli.console import print_message
from prodromal.cli.option_groups import (
    TableOptions,
    TaskOptions,
    add_options,
    parse_explicit_options,
)


@add_options(TaskOptions, TableOptions)
def inspect_tables(
    context: Context,
    tables: Annotated[
        list[Path] | None,
        Argument(metavar="TABLE...", description="Cohort tables, or the tables of a visit log."),
    ] = None,
    draft: Annotated[
        Path | None,
        options.OutputOption(metavar="TOML", description="Draft a study.toml here."),
    ] = None,
    method: Annotated[
        list[str] | None, Option(description="Check for these methods. May be repeated.")
    ] = None,
    harmonise: options.Harmonise = False,
) -> None:
    """Show how a table will be read, and everything that would stop a run."""
    result = prodromal.inspect(
        *(tables if tables and "tables" in get_explicit_options(context) else ()),
        config=context.params["config"],
        **parse_explicit_options(context, exclude=("tables", "draft", "config")),
    )
    print_message(result.summary)
    if draft:
        result.save(draft)
        print_message(f"\nDraft: {draft}")
