import ast
import re
from pathlib import Path

import pytest
import typer

import prodromal
from prodromal.cli.app import app
from prodromal.errors import NEGATED_FLAGS, OPTION_FLAGS, InputError, render_options

#: Parts of texts that are written to risks.csv, model.json or study.toml, and are never rendered.
STORED_TEXTS = ("(see validate --recalibrate)", "--modality 'scores=MMSE,ADAS'", " -o CSV")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set `window` or `follow_up_months`.", "Set --window or --follow-up-months."),
        (
            "`window=36`, `split='site'`, `window=MONTHS`",
            "--window 36, --split site, --window MONTHS",
        ),
        ("`harmonise=True`, `day_first=False`", "--harmonise, --month-first"),
        ("`methods=['svm', 'dtl']`, `output`", "--method svm --method dtl, -o"),
        ("`modality={'csf': ['tau', 'Ab_*']}`", "--modality 'csf=tau,Ab_*'"),
        ("`subject_column='Subject ID'`", "--subject-column 'Subject ID'"),
    ],
)
def test_keywords_are_rendered_as_options(message, expected):
    assert render_options(message) == expected


def test_other_backticked_text_is_not_rendered():
    message = '`prodromal train`, `checkpoint`, `accept = ["x"]` and `columns."a".missing = [9]`'
    assert render_options(message) == message


def test_an_input_error_lists_the_parameters_that_it_names():
    error = InputError("`folds=1` conflicts with `test`. Change `folds`, or run `inspect`.")
    assert error.parameters == ("folds", "test")


def collect_flags(command):
    parameters = command.params
    flags = {flag for option in parameters for flag in (*option.opts, *option.secondary_opts)}
    return flags.union(*map(collect_flags, getattr(command, "commands", {}).values()))


def test_the_rendered_flags_are_exactly_the_options_of_the_commands():
    flags = {flag for flag in collect_flags(typer.main.get_command(app)) if flag.startswith("-")}
    rendered_flags = {*OPTION_FLAGS.values(), *NEGATED_FLAGS.values()}
    assert rendered_flags == flags - {"--version", "--output", "-q"}


def test_no_message_outside_the_cli_and_reports_names_a_bare_option():
    root = Path(prodromal.__file__).parent
    flags = "|".join({*OPTION_FLAGS.values(), *NEGATED_FLAGS.values()})
    flag_pattern = re.compile(rf"(?<![\w-])({flags})(?![\w-])")
    command_line_pattern = re.compile(r"prodromal \w+ [^`]*")
    violations = []
    for path in root.rglob("*.py"):
        if path.relative_to(root).parts[0] in ("cli", "report", "errors.py"):
            continue
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        violations += [
            f"{path.relative_to(root)}:{node.lineno}: {node.value}"
            for node in nodes
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
            if node not in docstrings and " " in node.value
            if not any(text in node.value for text in STORED_TEXTS)
            if flag_pattern.search(command_line_pattern.sub("", node.value))
        ]
    assert not violations, "\n".join(violations)
