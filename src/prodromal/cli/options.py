"""The options that several commands declare, and the parsers of their values.

A parameter has the name of its Python keyword and of its key in study.toml, from which Typer
derives the flag. `tests/test_errors.py` pins every flag.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from prodromal.errors import InputError

# One for each panel of --help.
TableOption = partial(Option, rich_help_panel="Reading the table")
TaskOption = partial(Option, rich_help_panel="What to predict")
TrainingOption = partial(Option, rich_help_panel="Training")
NetworkOption = partial(Option, rich_help_panel="Image methods")

OutputOption = partial(Option, "--output", "-o")

CohortPath = Annotated[
    Path, Argument(metavar="COHORT", description="A CSV, TSV or Excel table with one row a person.")
]
ModelDirectory = Annotated[
    Path, Argument(metavar="MODEL_DIR", description="A directory that `train` wrote.")
]
OutputDirectory = Annotated[
    Path, OutputOption(metavar="DIR", description="The directory to write.")
]
Seed = Annotated[int, Option(ge=0, le=2**32 - 1, description="Fixes every random choice.")]
Jobs = Annotated[int | None, Option(ge=1, description="Cores to use.", show_default="all")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", description="Run on the Dask cluster with this scheduler."),
]
Quiet = Annotated[bool, Option("--quiet", "-q", description="Show no progress or notes.")]
Hide = Annotated[
    list[str] | None,
    Option(metavar="MODALITY", description="Withhold a modality from the people being scored."),
]
Threshold = Annotated[
    float | None,
    Option(
        metavar="RISK", description="Predict positive above this risk.", show_default="Youden's"
    ),
]

SubjectColumn = Annotated[str | None, TableOption(description="The header of the ID.")]
GroupColumn = Annotated[str | None, TableOption(description="The header of the label.")]
SiteColumn = Annotated[str | None, TableOption(description="The header of the site.")]
Modality = Annotated[
    list[str] | None,
    TableOption(
        metavar="NAME=HEADERS",
        description="Name a modality's columns, as in 'csf=tau,Ab_*'. May be repeated.",
    ),
]
Sheet = Annotated[str | None, TableOption(description="The Excel sheet to read.")]
TestSheet = Annotated[str | None, TableOption(description="The Excel sheet of --test.")]
Decimal = Annotated[
    str | None, TableOption(description="The decimal mark, '.' or ',', where it is ambiguous.")
]

OutcomeName = Annotated[
    str | None,
    TaskOption(metavar="TEXT", description="What reports call the event, such as dementia."),
]
Modalities = Annotated[
    list[str] | None, TaskOption(metavar="NAMES", description="Use only these, as in mri,pet.")
]
AllowCircular = Annotated[
    bool,
    TaskOption(
        "--allow-circular", description="Continue although one feature nearly reproduces the label."
    ),
]
Preset = Annotated[
    str, TrainingOption(description="'default', or 'paper' for the papers' own settings.")
]
Harmonise = Annotated[
    bool,
    TrainingOption(
        "--harmonise/--no-harmonise",
        show_default=False,
        description="Remove each site's shift and scale.",
    ),
]
Prevalence = Annotated[
    float | None,
    Option(
        metavar="FRACTION",
        description="The prevalence at which to give predictive values.",
        show_default="the cohort's",
    ),
]


def parse_list(values: Iterable[str] | None) -> list[str]:
    """Flatten the values of an option that may be both repeated and comma-separated."""
    return [item.strip() for value in values or [] for item in value.split(",") if item.strip()]


def parse_assignments(values: Iterable[str], error_template: str) -> dict[str, list[str]]:
    """Parse values of the form NAME=A,B. A value without items fills in `error_template`."""
    assignments: dict[str, list[str]] = {}
    for value in values:
        name, _, items = value.partition("=")
        if not items.strip():
            raise InputError(error_template.format(value))
        assignments.setdefault(name.strip(), []).extend(parse_list([items]))
    return assignments
