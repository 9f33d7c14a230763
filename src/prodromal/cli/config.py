"""`--config`: a study.toml supplies the defaults of a command's options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from typer import Context
from typer.core import TyperCommand

from prodromal.errors import InputError

#: The key in study.toml of each parameter that has another name.
CONFIG_KEYS = {
    "cohort_path": "table",
    "source": "table",
    "model_directory": "model",
    "table_context": "context",
}
_CONFIG_META_KEY = "prodromal.config"


class ConfigurableCommand(TyperCommand):
    """Drops the defaults from study.toml that conflict with an option on the command line."""

    def invoke(self, context: Any) -> Any:
        if get_config(context):
            from prodromal.cohort.config import find_overridden_options

            overridden = find_overridden_options(get_explicit_options(context))
            for parameter in self.params:
                if parameter.name in overridden:
                    context.params[parameter.name] = parameter.default
        return super().invoke(context)


def load_defaults(context: Context, path: Path | None) -> Path | None:
    """Load `path` into the context's default values. It is the eager callback of `--config`."""
    if path is None:
        return None
    from prodromal.cohort.config import load_config

    command = context
    while command.parent and command.parent.parent:  # `reproduce dtl` reads [reproduce]
        command = command.parent  # type: ignore[assignment]
    options = context.meta[_CONFIG_META_KEY] = load_config(path, command.command.name)
    context.default_map = {
        str(parameter.name): _convert_default(options[key], parameter, path)
        for parameter in context.command.params
        if (key := CONFIG_KEYS.get(str(parameter.name), parameter.name)) in options
    }
    return path


def _convert_default(value: Any, parameter: Any, path: Path) -> Any:
    from prodromal.cohort.config import to_list

    if isinstance(value, Mapping):
        return [f"{name}={','.join(map(str, to_list(items)))}" for name, items in value.items()]
    values = to_list(value)
    if parameter.multiple or parameter.nargs == -1:
        return list(map(str, values))
    if len(values) != 1:
        raise InputError(f"{path}: {parameter.name} takes one value in this command, not {value}.")
    return values[0]


def get_config(context: Context) -> dict[str, Any]:
    """Return the options of `--config`."""
    return context.meta.get(_CONFIG_META_KEY, {})


def get_explicit_options(context: Context) -> dict[str, Any]:
    """Return the options that were typed on the command line."""
    return {
        name: value
        for name, value in context.params.items()
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE"
    }
