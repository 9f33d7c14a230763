"""Groups of options, which Typer lacks, and their conversion to the keywords of the Python API."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option, Typer

from prodromal.cli import options
from prodromal.cli.config import ConfigurableCommand, get_explicit_options, load_defaults
from prodromal.cli.options import NetworkOption, TableOption, TaskOption, TrainingOption

type Command = Callable[..., None]


@dataclass
class TaskOptions:
    task: Annotated[
        str | None,
        TaskOption(
            description="mci, scd, cn, mci-vs-cn, ad-vs-mci, or conversion "
            "(labels from the times).",
            show_default="mci",
        ),
    ] = None
    positive: Annotated[
        list[str] | None,
        TaskOption(metavar="GROUP", description="Your own label for the later stage."),
    ] = None
    negative: Annotated[
        list[str] | None,
        TaskOption(metavar="GROUP", description="Your own label for the earlier stage."),
    ] = None
    aux_positive: Annotated[
        list[str] | None,
        TaskOption(metavar="GROUP", description="The later stage of the auxiliary people."),
    ] = None
    aux_negative: Annotated[
        list[str] | None, TaskOption(metavar="GROUP", description="Their earlier stage.")
    ] = None
    outcome_name: options.OutcomeName = None
    modalities: options.Modalities = None
    keep_diagnostic_scores: Annotated[
        bool,
        TaskOption(
            "--keep-diagnostic-scores", description="Use CDR and MMSE even to tell stages apart."
        ),
    ] = False
    allow_circular: options.AllowCircular = False


@dataclass
class TrainingOptions:
    preset: options.Preset = "default"
    harmonise: options.Harmonise = False
    search_rounds: Annotated[
        int | None, TrainingOption(ge=1, description="Repeat the search of dtl.", show_default="1")
    ] = None


@dataclass
class NetworkOptions:
    resolution: Annotated[
        int | None,
        NetworkOption(metavar="MM", description="1, 2 or 4.", show_default="4; paper: 1"),
    ] = None
    direction: Annotated[
        str | None,
        NetworkOption(description="mri-to-pet or pet-to-mri.", show_default="mri-to-pet"),
    ] = None
    epochs: Annotated[int | None, NetworkOption(description="Epochs of both steps.")] = None
    synthesis_epochs: Annotated[int | None, NetworkOption(description="Epochs of step 1.")] = None
    joint_epochs: Annotated[int | None, NetworkOption(description="Epochs of step 2.")] = None
    batch: Annotated[
        int | None, NetworkOption(description="People in an update.", show_default="1 a process")
    ] = None
    augment: Annotated[
        bool | None, NetworkOption("--augment", description="Vary images as scanners do.")
    ] = None
    conditional: Annotated[
        bool | None,
        NetworkOption("--conditional", description="Show the discriminator both images."),
    ] = None
    table_context: Annotated[
        str | None,
        NetworkOption(
            "--context",
            metavar="NAMES",
            description="Give JSRL these table modalities too, as in demographics.",
        ),
    ] = None


@dataclass
class DeviceOptions:
    device: Annotated[str, NetworkOption(description="auto, cpu, cuda or cuda:N.")] = "auto"
    precision: Annotated[
        str | None, NetworkOption(description="auto, float32 or bfloat16.", show_default="auto")
    ] = None


@dataclass
class SelectionOptions:
    exclude_columns: Annotated[
        list[str] | None,
        TableOption(
            metavar="PATTERN", description="Columns that are never features. May be repeated."
        ),
    ] = None
    filter: Annotated[
        list[str] | None,
        TableOption(
            metavar="CONDITION",
            description="Keep the rows that match, as in 'age>=60'. May be repeated.",
        ),
    ] = None
    hidden_rows: Annotated[
        str | None,
        TableOption(metavar="include|exclude", description="Whether a sheet's hidden rows count."),
    ] = None
    accept: Annotated[
        list[str] | None,
        TableOption(
            metavar="CHECK[:COLUMN]",
            description="Confirm that what a check found is valid data. May be repeated.",
        ),
    ] = None


@dataclass
class TableOptions(SelectionOptions):
    subject_column: options.SubjectColumn = None
    group_column: options.GroupColumn = None
    site_column: options.SiteColumn = None
    study_column: Annotated[
        str | None, TableOption(description="The header of each auxiliary person's study.")
    ] = None
    months_column: Annotated[
        str | None, TableOption(description="The header of the time to conversion or last visit.")
    ] = None
    converted_column: Annotated[
        str | None, TableOption(description="The header of the event: 1 converted, 0 not, 2 died.")
    ] = None
    time_unit: Annotated[
        str | None,
        TableOption(description="Of the times: years, weeks or days.", show_default="months"),
    ] = None
    window: Annotated[
        float | None,
        TableOption(metavar="MONTHS", description="For a table without a 'window' column."),
    ] = None
    follow_up_months: Annotated[
        float | None,
        TableOption(
            metavar="MONTHS", description="The follow-up of non-converters who have no time."
        ),
    ] = None
    modality: options.Modality = None
    sheet: options.Sheet = None
    decimal: options.Decimal = None


@dataclass
class _ConfigOptions:
    config: Annotated[
        Path | None,
        Option(
            metavar="TOML",
            callback=load_defaults,
            is_eager=True,
            description="A study.toml with options and column settings. The command line wins.",
        ),
    ] = None


#: The groups that `train` and `evaluate` share.
TRAINING_GROUPS = (TaskOptions, TrainingOptions, NetworkOptions, DeviceOptions)
_LIST_OPTIONS = {
    *("positive", "negative", "aux_positive", "aux_negative", "modalities"),
    *("method", "exclude_columns", "volumes", "trust"),
}
_ASSIGNMENT_ERRORS = {
    "visit_schedule": "--visit-schedule '{}' must be a visit and its months, as in 'v2=12'.",
    "modality": "--modality '{}' names no columns. Write it as 'csf=tau,Ab_*'.",
    "diagnosis": "--diagnosis '{}' gives no values. Write it as 'MCI=2,mild'.",
}


def add_options(*groups: type, exclude: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add the options of `groups` to a command, which reads their values from its `Context`."""

    def decorate(command: Command) -> Command:
        command_signature = signature(command)
        parameters = dict(command_signature.parameters)
        for group in groups:
            for name, parameter in signature(group).parameters.items():
                if name not in exclude:
                    parameters.setdefault(name, parameter)

        @wraps(command)
        def wrapper(**arguments: object) -> None:
            command(**{name: arguments[name] for name in command_signature.parameters})

        vars(wrapper)["__signature__"] = command_signature.replace(
            parameters=[*parameters.values()]
        )
        wrapper.__annotations__ = {name: value.annotation for name, value in parameters.items()}
        return wrapper

    return decorate


def add_command(app: Typer, name: str, command: Command) -> None:
    """Register `command` under `name`, with the option `--config`."""
    app.command(name, cls=ConfigurableCommand)(add_options(_ConfigOptions)(command))


def get_group_values(context: Context, *groups: type) -> dict[str, Any]:
    """Return the values of those options of `groups` that the command has."""
    names = (field.name for group in groups for field in fields(group))
    return {name: context.params[name] for name in names if name in context.params}


def parse_explicit_options(context: Context, exclude: Collection[str] = ()) -> dict[str, Any]:
    """Return the options of the command line, with lists and assignments parsed.

    Values from study.toml are not parsed, so that a label there can hold a comma.
    """
    keywords = {
        name: value for name, value in get_explicit_options(context).items() if name not in exclude
    }
    for name in keywords.keys() & _LIST_OPTIONS:
        keywords[name] = options.parse_list(keywords[name])
    for name in keywords.keys() & _ASSIGNMENT_ERRORS:
        keywords[name] = options.parse_assignments(keywords[name], _ASSIGNMENT_ERRORS[name])
    return keywords


def get_table_keywords(context: Context) -> dict[str, Any]:
    """Return the keywords of `read_cohort` that the command line gives."""
    names = get_group_values(context, TableOptions)
    return {name: value for name, value in parse_explicit_options(context).items() if name in names}


def get_training_keywords(context: Context) -> dict[str, Any]:
    """Return the keywords that `train` and `evaluate` share."""
    keywords = get_group_values(context, *TRAINING_GROUPS)
    keywords["context"] = keywords.pop("table_context")
    explicit_options = parse_explicit_options(context)
    for name in keywords.keys() & _LIST_OPTIONS:
        keywords[name] = explicit_options.get(name, list(keywords[name] or ()))
    names = ("threshold", "seed", "jobs", "quiet")
    return keywords | {name: context.params[name] for name in names}
