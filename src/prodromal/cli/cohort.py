"""`prodromal cohort`."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import prodromal
from prodromal.cli import options
from prodromal.cli.console import print_message
from prodromal.cli.option_groups import SelectionOptions, add_options, parse_explicit_options

_LabelOption = partial(Option, rich_help_panel="Labels and baseline")
_MonthsOption = partial(_LabelOption, metavar="MONTHS")
_VisitLogOption = partial(Option, rich_help_panel="Your own tables")
_Headers = list[str] | None


def _declare_header(description: str) -> object:
    return _VisitLogOption(metavar="HEADER", description=description)


@add_options(SelectionOptions)
def build_cohort(
    context: Context,
    tables: Annotated[
        list[Path],
        Argument(
            metavar="TABLES",
            description="A table of diagnoses, and tables of measurements; or a BIDS directory.",
        ),
    ],
    output: Annotated[Path, options.OutputOption(metavar="CSV", description="The table to write.")],
    window: Annotated[
        float, _MonthsOption(description="The time within which progression counts.")
    ] = 36,
    tolerance: Annotated[
        float, _MonthsOption(description="How early or late the window's last visit may be.")
    ] = 3,
    gap: Annotated[
        float, _MonthsOption(description="How far from baseline a measurement may lie.")
    ] = 3,
    reversions: Annotated[
        str,
        _LabelOption(
            metavar="unknown|first|exclude",
            description="If a progression is withdrawn: the outcome is unknown, the first "
            "progression counts, or the person is left out.",
        ),
    ] = "unknown",
    any_dementia: Annotated[
        bool, _LabelOption("--any-dementia", description="Count dementia of any cause.")
    ] = False,
    scans: Annotated[
        Path | None,
        Option(metavar="DIR", description="A BIDS tree or an ADNI download, for t1 and pet."),
    ] = None,
    tracer: Annotated[
        str | None, Option(description="The PET scans to take.", show_default="FDG")
    ] = None,
    subject_column: Annotated[_Headers, _declare_header("The ID. Repeat if tables differ.")] = None,
    date_column: Annotated[_Headers, _declare_header("The date of each row.")] = None,
    time_column: Annotated[_Headers, _declare_header("The time of each row, or the age.")] = None,
    time_unit: Annotated[
        str | None, _VisitLogOption(metavar="days|weeks|months|years", description="Its unit.")
    ] = None,
    visit_column: Annotated[_Headers, _declare_header("A visit code that links tables.")] = None,
    diagnosis_column: Annotated[_Headers, _declare_header("The diagnosis at each visit.")] = None,
    diagnosis: Annotated[
        list[str] | None,
        _VisitLogOption(
            metavar="MEANING=VALUES",
            description="Explain your values, as in 'MCI=2,mild'. The meanings are CN, SCD, MCI, "
            "AD, other (dementia), impaired (not MCI), death and unknown. May be repeated.",
        ),
    ] = None,
    visit_schedule: Annotated[
        list[str] | None,
        _VisitLogOption(
            metavar="VISIT=MONTHS",
            description="The months since baseline of a visit without a date, as in 'v2=12'. "
            "May be repeated.",
        ),
    ] = None,
    event_column: Annotated[_Headers, _declare_header("A flag for dementia at any time.")] = None,
    event_time_column: Annotated[
        _Headers, _declare_header("The age, time or date of that dementia.")
    ] = None,
    death_column: Annotated[_Headers, _declare_header("The date, or time, of death.")] = None,
    site_column: Annotated[_Headers, _declare_header("The scanner or centre.")] = None,
    head_size_column: Annotated[_Headers, _declare_header("The intracranial volume.")] = None,
    volumes: Annotated[_Headers, _declare_header("The features to divide by it.")] = None,
    analyte_column: Annotated[
        _Headers, _declare_header("The test of each row, in a table with a row a test.")
    ] = None,
    trust: Annotated[
        _Headers, _declare_header("A feature that only appears to leak later visits.")
    ] = None,
    modality: options.Modality = None,
    day_first: Annotated[
        bool | None,
        options.TableOption(
            "--day-first/--month-first",
            description="How to read dates such as 01/02/2024.",
            show_default=False,
        ),
    ] = None,
    sheet: Annotated[
        list[str] | None,
        options.TableOption(description="The sheet to read: one for each workbook."),
    ] = None,
    decimal: options.Decimal = None,
    quiet: options.Quiet = False,
) -> None:
    """Build a labelled cohort from ADNI, AIBL, NACC, OASIS or REDCap files, or a visit log."""
    from prodromal.cohort.visits.builder import build_cohort_output

    config = context.params["config"]
    build_cohort_output(output, [*tables, *([config] if config else [])]).validate()
    # `build_cohort` reads the other options from `config` itself.
    keywords = parse_explicit_options(context, exclude=("tables", "output", "config", "quiet"))
    for visit, months in keywords.get("visit_schedule", {}).items():
        with suppress(ValueError):  # `build_cohort` reports the invalid value
            keywords["visit_schedule"][visit] = float(",".join(months))
    result = prodromal.build_cohort(*tables, config=config, **keywords)
    table_path, people_path, summary_path = result.save(output)
    if not quiet:
        print_message(f"{result.summary}\n\nWrote {table_path}, {people_path} and {summary_path}.")
