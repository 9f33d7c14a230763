"""Resolve a public function's cohorts and study.toml, and record the options that repeat it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import is_id_header
from prodromal.cohort.config import (
    build_schema,
    drop_empty,
    export_schema,
    load_config,
    merge_options,
    to_builtin,
    to_list,
)
from prodromal.cohort.features import MIN_SUBJECT_COUNT
from prodromal.cohort.preparation import RowFilter, match_value
from prodromal.cohort.reader import TableSource, load_cohort, raise_read_errors, reparse_cohort
from prodromal.cohort.schema import Schema, has_wildcard, matches_pattern
from prodromal.cohort.tasks import GROUP_FIELDS, TASKS, Task
from prodromal.errors import InputError

#: A cohort, a DataFrame, or the path of a table.
type CohortSource = Cohort | TableSource

#: The key in study.toml of each parameter that has another name in Python.
_OPTION_NAMES = {"methods": "method", "tasks": "task", "tests": "test", "horizons": "horizon"}
#: These change neither the results nor the model.
_UNRECORDED = ("jobs", "quiet", "scheduler", "checkpoint", "device", "model")
#: The training table's options that a test table inherits. Its headers are found by the model.
_INHERITED = ("decimal", "follow_up_months", "hidden_rows", "accept", "exclude_columns", "columns")


def to_cohort(source: CohortSource | None) -> Cohort:
    """Return `source` as a cohort. A table's errors are deferred to `Cohort.issues`."""
    return source if isinstance(source, Cohort) else load_cohort(source, {}, {})


def to_cohorts(sources: CohortSource | Sequence[CohortSource] | None) -> list[Cohort]:
    """Apply `to_cohort` to an argument that takes no source, one or several."""
    return list(map(to_cohort, to_list(sources)))


def accept_config[**P, R](command: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a function that has the parameter `config`, and `cohort` or `source`.

    Arguments that the caller omits come from the study.toml in `config`. The function receives
    `cohort`, `test` and `tests` as cohorts. The options that repeat the call are stored in the
    result's attribute `config`, if it has one.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        parameters = signature(function).parameters

        @wraps(function)
        def call_with_config(*args: P.args, **kwargs: P.kwargs) -> R:
            signature(function).bind_partial(*args, **kwargs)
            arguments: dict[str, Any] = dict(zip(parameters, args, strict=False)) | kwargs
            config = load_config(arguments.pop("config", None), command)
            if "cohort" in parameters:
                arguments["cohort"] = _configure_cohort(arguments.get("cohort"), config)
            elif config:
                arguments["source"] = _configure_source(arguments.get("source"), config)
            explicit = {_OPTION_NAMES.get(name, name): value for name, value in arguments.items()}
            options = merge_options(config, explicit)
            if explicit.get("test") is not None and "test" in config:
                options.pop("test_options", None)  # they describe the table that `test` replaces
            for name in parameters:
                option = _OPTION_NAMES.get(name, name)
                if option in options and explicit.get(option) is None and name != "model":
                    arguments[name] = _convert_option(name, options[option])
                if option == "test" and arguments.get(name) is not None:
                    arguments[name] = _load_tests(arguments[name], arguments["cohort"], options)
            result = function(**arguments)  # type: ignore[call-arg]
            _store_options(result, arguments, redact=command == "train")
            return result

        return call_with_config

    return decorate


def _convert_option(name: str, value: object) -> object:
    """Return the argument for the parameter `name` from its `value` in study.toml."""
    if name in ("tests", "tasks"):
        return to_list(value)
    if name in ("test", "task", "method") and len(to_list(value)) == 1:
        return to_list(value)[0]
    if name in ("task", "method"):
        raise InputError(f"`{name}` takes one value here, not {value}. Pass it as a keyword.")
    return value


def _load_tests(
    tests: CohortSource | Sequence[CohortSource], training: Cohort, options: Mapping[str, Any]
) -> Cohort | list[Cohort]:
    cohorts = [
        test if isinstance(test, Cohort) else load_test_cohort(test, training.schema, options)
        for test in to_list(tests)
    ]
    return cohorts if isinstance(tests, list | tuple) else cohorts[0]


def _store_options(result: Any, arguments: Mapping[str, Any], *, redact: bool) -> None:
    if isinstance(result, list):  # one evaluation for each test cohort
        for evaluation, test in zip(result, arguments["test"], strict=True):
            _store_options(evaluation, {**arguments, "test": test}, redact=redact)
    elif isinstance(getattr(result, "config", None), dict):
        options = _record_options(arguments)
        result.config.update(_redact_options(options, arguments["cohort"]) if redact else options)


def _configure_cohort(cohort: CohortSource | None, config: Mapping[str, Any]) -> Cohort:
    """Read a table with `config`, or apply its reading options below those of a cohort."""
    if not isinstance(cohort, Cohort):
        return load_cohort(cohort, config, {})
    if not config:
        return cohort
    options = export_schema(cohort.schema)
    options["columns"] = dict(config.get("columns", {})) | options.get("columns", {})
    schema = build_schema(merge_options(config, options))
    is_unchanged = export_schema(schema) == export_schema(cohort.schema)
    return cohort if is_unchanged else reparse_cohort(cohort, schema)


def _configure_source(source: CohortSource | None, config: Mapping[str, Any]) -> CohortSource:
    """Read the table that `preprocess` is given. A BIDS directory has no schema."""
    source = config.get("table") if source is None else source
    if isinstance(source, str | Path) and Path(source).is_dir():
        return source
    cohort = _configure_cohort(source, config)
    raise_read_errors(cohort)
    return cohort


def load_test_cohort(source: TableSource, training: Schema, options: Mapping[str, Any]) -> Cohort:
    """Read a test table with `test_options`, or else with what it inherits from `training`."""
    explicit = {"sheet": options.get("test_sheet")}
    if "test_options" in options:
        return load_cohort(source, options["test_options"], explicit)
    exported = export_schema(training)
    config = {name: exported[name] for name in _INHERITED if name in exported}
    cohort = load_cohort(source, config, explicit)
    # A filter that selects the training table's site or study matches nobody here.
    filters = [text for text in training.filters if _matches_any_row(text, cohort)]
    return reparse_cohort(cohort, replace(cohort.schema, filters=filters)) if filters else cohort


def _matches_any_row(text: str, cohort: Cohort) -> bool:
    row_filter = RowFilter.from_text(text)
    if row_filter.find_header(cohort.table, cohort.schema) is None:
        return False
    return bool(row_filter.match_rows(cohort.table, cohort.schema).any())


def _record_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the study.toml options that are equivalent to a function's `arguments`."""
    cohort, options = arguments["cohort"], dict[str, Any]()
    for name, value in arguments.items():
        option = _OPTION_NAMES.get(name, name)
        if name in _UNRECORDED or value is None:
            continue
        if name == "cohort":
            options = {"table": _get_path(cohort)} | options
        elif option == "test" and (tests := to_list(value)):
            # An empty path makes a repeat fail, where omitting it would cross-validate instead.
            paths = [_get_path(test) or "" for test in tests]
            options["test"] = paths if len(paths) > 1 else paths[0]
            options["test_options"] = export_schema(tests[0].schema)
        elif isinstance(value, Task):
            options = options | _export_task(value) | options
        elif option == "method":
            options[option] = [_get_method_name(method) for method in to_list(value)]
        elif (builtin := to_builtin(value)) != []:
            options[option] = builtin
    options |= export_schema(cohort.schema)
    return {name: value for name, value in options.items() if value not in (None, [])}


def _get_path(cohort: Cohort) -> str | None:
    """Return the cohort's file, unless it has none or only some of its rows are in use."""
    if cohort.table.path is None or len(cohort) < len(cohort.table.cells):
        return None
    path = str(cohort.table.path.parent.resolve() / cohort.table.path.name)
    return path if path.isprintable() else None


def _get_method_name(method: object) -> str:
    """Prefix a custom classifier's name, so that it cannot equal a built-in method's."""
    if isinstance(method, str):
        return method
    name = getattr(method, "name", type(method).__name__)
    is_custom = getattr(method, "is_custom", True)
    return f"custom:{name}" if is_custom else name


def _export_task(task: Task) -> dict[str, Any]:
    options: dict[str, Any] = {"outcome_name": task.outcome_name}
    if task.name in TASKS:
        options["task"] = task.name
    for name in GROUP_FIELDS:
        is_standard = task.name in TASKS and getattr(task, name) == getattr(TASKS[task.name], name)
        if not is_standard:
            options[name] = list(getattr(task, name))
    return options


def _redact_options(options: Mapping[str, Any], cohort: Cohort) -> dict[str, Any]:
    """Return `options` without paths, and without settings that may name a person of `cohort`."""
    table = cohort.source or cohort.table
    private = {cohort.headers.get(role) for role in ("subject", "t1", "pet")}
    private |= {header for header in table.cells if is_id_header(header)}
    measured = {header for name, header in cohort.headers.items() if name != "subject"} - private

    def is_rare(header: str | None, value: str) -> bool:
        """A rare value may be an ID under another header."""
        return not header or 0 < match_value(table.cells[header], value).sum() < MIN_SUBJECT_COUNT

    def redact_settings(pattern: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        header = None if has_wildcard(pattern) else table.find_header(pattern)
        if header is None or header in measured:
            return dict(settings)
        return {key: value for key, value in settings.items() if key not in ("missing", "recode")}

    redacted = {n: v for n, v in options.items() if n not in ("table", "test", "test_options")}
    filters = [RowFilter.from_text(text) for text in options.get("filter", [])]
    redacted["filter"] = [
        item.text
        for item in filters
        if (header := item.find_header(table, cohort.schema)) not in private
        if item.comparison not in ("=", "==", "!=") or not is_rare(header, item.value)
    ]
    columns = options.get("columns", {})
    redacted["columns"] = drop_empty({key: redact_settings(key, columns[key]) for key in columns})
    return drop_empty(redacted)


def export_column_settings(cohort: Cohort) -> dict[str, dict[str, Any]]:
    """Return what a model needs to read and label its columns in another table, by pattern."""
    columns = _redact_options(export_schema(cohort.schema), cohort).get("columns", {})
    keys = ("type", "label", "unit", "missing", "recode")
    exported = {
        pattern: {key: value for key, value in settings.items() if key in keys}
        for pattern, settings in columns.items()
        if any(matches_pattern(header, pattern) for header in cohort.headers.values())
    }
    return drop_empty(exported)
