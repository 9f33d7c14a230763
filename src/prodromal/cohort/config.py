"""study.toml: load and check it, build a `Schema` from it, and write it."""

import json
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_origin, get_type_hints

import msgspec

from prodromal.cohort.schema import ROLES, ColumnSettings, Schema
from prodromal.errors import InputError, format_list

#: A path to a study.toml, or its content as a mapping.
type Config = str | os.PathLike[str] | Mapping[str, Any] | None

CONFIG_FILE = "study.toml"
_RUN_COMMENT = "The options of this run. To repeat it: prodromal COMMAND --config study.toml"
#: The names of the optional tables, such as `[evaluate]`, whose options apply to one command.
COMMANDS = (
    *("cohort", "preprocess", "evaluate", "train", "predict", "validate", "synthesize"),
    *("reproduce", "simulate", "demo"),
)
#: The roles that have a keyword ROLE_column.
OPTION_ROLES = ("subject", "group", "site", "study", "months", "converted")
#: The keywords that `train` and `evaluate` pass on to the task and the methods.
TRAINING_OPTIONS = (
    *("positive", "negative", "aux_positive", "aux_negative", "outcome_name", "modalities"),
    *("keep_diagnostic_scores", "allow_circular", "harmonise", "preset", "threshold", "seed"),
    *("search_rounds", "resolution", "direction", "epochs", "synthesis_epochs", "joint_epochs"),
    *("batch", "augment", "conditional", "context", "precision"),
)
#: Relative paths in these options start at the directory of the study.toml.
PATH_OPTIONS = (
    *("table", "tables", "test", "model", "output", "report", "recalibrate", "scans", "atlas"),
    "anatomy",
)
_OPTIONS_BY_TYPE: dict[Any, tuple[str, ...]] = {
    str: (
        *("table", "model", "output", "report", "recalibrate", "scans", "atlas", "test_sheet"),
        *("group_column", "study_column", "months_column", "converted_column", "time_unit"),
        *("decimal", "hidden_rows", "outcome_name", "split", "preset", "scheduler", "reversions"),
        *("tracer", "session", "reference", "direction", "context", "device", "precision"),
        "anatomy",
    ),
    int: (
        *("folds", "repeats", "seed", "jobs", "search_rounds", "resolution", "epochs", "batch"),
        *("synthesis_epochs", "joint_epochs", "people", "sites", "permutations"),
    ),
    float: (
        *("window", "follow_up_months", "threshold", "tolerance", "gap", "pet_fwhm", "smooth_to"),
        *("missing", "prevalence"),
    ),
    bool: (
        *("quiet", "harmonise", "keep_diagnostic_scores", "allow_circular", "any_dementia"),
        *("day_first", "pvc", "augment", "conditional"),
    ),
    list[str]: (
        *("tables", "method", "modalities", "hide", "exclude_columns", "filter", "accept"),
        *("date_column", "time_column", "visit_column", "diagnosis_column", "death_column"),
        *("head_size_column", "analyte_column", "volumes", "trust"),
        *("comparator_column", "base_features"),
        *("event_column", "event_time_column"),
    ),
    list[str | int]: ("positive", "negative", "aux_positive", "aux_negative"),
    list[int]: ("panel_size",),
    list[float]: ("horizon",),
    # One value for some commands, and several for others.
    str | list[str]: ("task", "test", "sheet", "subject_column", "site_column"),
    dict[str, str | int | list[str | int]]: ("modality", "diagnosis"),
    dict[str, float]: ("visit_schedule",),
}
OPTION_TYPES = {name: kind for kind, names in _OPTIONS_BY_TYPE.items() for name in names}
_SCALAR_FIELDS = ("decimal", "time_unit", "window", "follow_up_months", "hidden_rows")
_TABLE_TYPES = {"columns": dict[str, dict], "test_options": dict}
#: An explicit option also overrides these options of study.toml, which it cannot be used with.
_CONFLICTS = {
    "task": ("positive", "negative"),
    "positive": ("task",),
    "negative": ("task",),
    "test": ("folds", "repeats", "split"),
    "split": ("folds", "repeats", "test", "test_sheet"),
    "folds": ("split", "test", "test_sheet"),
    "repeats": ("split", "test", "test_sheet"),
}


def load_config(config: Config, command: str | None = None) -> dict[str, Any]:
    """Return the checked options of `config`, with those of the table `[command]` on top."""
    if config is None:
        return {}
    if isinstance(config, Mapping):
        name, directory, document = "config", Path(), dict(config)
    else:
        name, directory = str(config), Path(config).parent
        try:
            document = tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}. Give a study.toml.") from error
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{name} is not valid TOML in UTF-8: {error}.") from error
    errors: list[str] = []
    sections = {
        key: _parse_options(document.pop(key), f"{key}.", errors)
        for key in COMMANDS
        if isinstance(document.get(key), dict)
    }
    options = _parse_options(document, "", errors)
    if errors:
        raise InputError(f"{name}: " + "\n".join(errors))
    section = sections.get(command or "", {})
    if "columns" in section:
        section["columns"] = options.get("columns", {}) | section["columns"]
    options |= section
    for key in options.keys() & PATH_OPTIONS:
        if "" in to_list(options[key]):
            raise InputError(f"{name}: {key} is empty. Give the path of its file.")
        paths = [str(directory / path) for path in to_list(options[key])]
        options[key] = paths if isinstance(options[key], list) else paths[0]
    return options


def _parse_options(document: Mapping[str, Any], prefix: str, errors: list[str]) -> dict[str, Any]:
    options = _convert_values(document, OPTION_TYPES | _TABLE_TYPES, prefix, errors)
    if "test_options" in options:
        location = f"{prefix}test_options."
        options["test_options"] = _parse_options(options["test_options"], location, errors)
    for pattern, settings in options.get("columns", {}).items():
        location = f'{prefix}columns."{pattern}".'
        settings = _convert_values(settings, get_type_hints(ColumnSettings), location, errors)
        if settings.get("role") not in (None, "ignore", *ROLES):
            errors.append(
                f"{location}role is '{settings['role']}', which is none of "
                f"{format_list(('ignore', *ROLES), 20)}. For a feature, set `modality`."
            )
        options["columns"][pattern] = settings
    return options


def _convert_values(
    document: Mapping[str, Any], types: Mapping[str, Any], prefix: str, errors: list[str]
) -> dict[str, Any]:
    """Return the values as `types`. Append a message to `errors` for each bad key or value."""
    values = {}
    for key, value in document.items():
        if (name := key.replace("-", "_")) not in types:
            errors.append(f"{prefix}{key} is not a setting. {_suggest_key(name, types)}".strip())
            continue
        if get_origin(types[name]) in (list, tuple):
            value = to_list(value)
        try:
            values[name] = msgspec.convert(value, types[name])
        except msgspec.ValidationError as error:
            errors.append(f"{prefix}{key} = {value!r} is invalid. {error}.")
    return values


def _suggest_key(name: str, names: Collection[str]) -> str:
    if name in OPTION_TYPES:
        return "Options must stand above the first [table] header."
    if matches := get_close_matches(name, names, n=1):
        return f"Did you mean {matches[0]}?"
    return f"The settings are {format_list(names, 10)}." if len(names) <= 10 else ""


def to_list(value: object) -> list[Any]:
    """Return the values of an option that takes one value or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def find_overridden_options(explicit: Mapping[str, Any]) -> set[str]:
    """Return the options of study.toml that conflict with the `explicit` ones."""
    names = {name for name, value in explicit.items() if value is not None}
    if explicit.get("split") == "random":
        names.remove("split")
    conflicts = {other for name in names for other in _CONFLICTS.get(name, ())}
    return conflicts - names


def merge_options(config: Mapping[str, Any], explicit: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of study.toml, overridden by the `explicit` ones that are not None."""
    overridden = find_overridden_options(explicit)
    options = {name: value for name, value in config.items() if name not in overridden}
    return options | {name: value for name, value in explicit.items() if value is not None}


def build_schema(options: Mapping[str, Any]) -> Schema:
    """Build a schema from the keywords of `read_cohort`, or from `load_config`'s result."""
    columns = {
        pattern: msgspec.convert(settings, ColumnSettings)
        for pattern, settings in options.get("columns", {}).items()
    }
    checks = []
    for entry in to_list(options.get("accept")):
        check, _, pattern = entry.partition(":")
        if pattern:
            accepted = ColumnSettings(accept=(check,))
            columns[pattern] = columns.get(pattern, accepted).merge(accepted)
        else:
            checks.append(check)
    roles: dict[str, str] = {}
    for pattern, settings in columns.items():
        if (role := settings.role or "") in ROLES and roles.setdefault(role, pattern) != pattern:
            raise InputError(f"'{roles[role]}' and '{pattern}' both have the role '{role}'.")
    for role in OPTION_ROLES:
        if header := _get_single_value(options, f"{role}_column"):
            roles[role] = header
    scalars: dict[str, Any] = {name: options.get(name) for name in _SCALAR_FIELDS}
    return Schema(
        roles=roles,
        modalities={
            name: split_names(patterns)
            for name, patterns in (options.get("modality") or {}).items()
        },
        columns=columns,
        exclude_columns=split_names(options.get("exclude_columns")),
        filters=to_list(options.get("filter")),
        accept=tuple(dict.fromkeys(checks)),
        sheet=_get_single_value(options, "sheet"),
        **scalars,
    )


def _get_single_value(options: Mapping[str, Any], name: str) -> str | None:
    values = to_list(options.get(name))
    if len(values) > 1:
        raise InputError(f"`{name}` takes one value here. Move the list to the table [cohort].")
    return next(iter(values), None)


def split_names(names: object) -> list[str]:
    """Split a string at its commas. The items of a list are literal."""
    if isinstance(names, str):
        return [part.strip() for part in names.split(",")]
    return list(map(str, to_list(names)))


def export_schema(schema: Schema) -> dict[str, Any]:
    """Return the plain options from which `build_schema` builds an equivalent schema."""
    columns = {pattern: drop_empty(asdict(item)) for pattern, item in schema.columns.items()}
    options = {
        **{f"{role}_column": schema.roles.get(role) for role in OPTION_ROLES},
        **{name: getattr(schema, name) for name in ("sheet", *_SCALAR_FIELDS)},
        "exclude_columns": schema.exclude_columns,
        "filter": schema.filters,
        "accept": schema.accept,
        "modality": schema.modalities,
        "columns": drop_empty(columns),
    }
    return drop_empty(to_builtin(options))


def to_builtin(value: Any) -> Any:
    """Convert NumPy values, tuples, sets and mappings to the types that TOML and JSON can hold."""
    if isinstance(value, Mapping):
        return {key: to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [to_builtin(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def drop_empty(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, (), [], {})}


def format_config(options: Mapping[str, Any], comment: str = _RUN_COMMENT) -> str:
    """Format `options` as TOML with dotted keys only, so that any setting can be appended."""
    comment_lines = (f"# {line}" for line in comment.splitlines())
    return "\n".join([*comment_lines, "", *format_lines(options), ""])


def format_lines(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if name == "test_options":
            yield from [f"{name}.{line}" for line in format_lines(value)] or [f"{name} = {{}}"]
        elif name == "columns":
            for pattern, settings in value.items():
                yield from (format_line(pattern, key, item) for key, item in settings.items())
        elif isinstance(value, Mapping):
            yield from (f"{name}.{format_value(k)} = {format_value(v)}" for k, v in value.items())
        else:
            yield format_line(None, name, value)


def format_line(header: str | None, key: str, value: object) -> str:
    """Format a top-level option, or with `header` a setting of that column."""
    prefix = "" if header is None else f"columns.{format_value(header)}."
    return f"{prefix}{key} = {format_value(value)}"


def format_value(value: object) -> str:
    """Format a TOML value. JSON's strings, numbers and arrays are valid TOML, except for DEL."""
    if isinstance(value, dict):
        pairs = (f"{format_value(str(key))} = {format_value(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
