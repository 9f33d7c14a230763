"""`prodromal methods`."""

from prodromal.cli.console import print_message
from prodromal.methods.registry import METHODS


def list_methods() -> None:
    """List the methods, with what each needs."""
    rows = [("METHOD", "WHAT IT IS", "PEOPLE", "NEEDS")]
    for method in METHODS.values():
        suffix = "" if method.is_storable else " (evaluation only)"
        domains = "target, auxiliary" if method.uses_auxiliary else "target"
        rows.append((method.name, method.title, domains, method.input_description + suffix))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print_message("  ".join(map(str.ljust, row, widths)).rstrip())
