"""Quality-control verdicts, and the threshold checks that produce them."""

from collections.abc import Iterable
from typing import NamedTuple

#: From best to worst.
VERDICTS = ("pass", "check", "fail")


class QualityCheckResult(NamedTuple):
    """One observation about a scan. With the verdict "pass" it is only a note."""

    verdict: str
    reason: str


def sort_by_severity(*checks: QualityCheckResult) -> list[QualityCheckResult]:
    return sorted(checks, key=lambda check: -VERDICTS.index(check.verdict))


def get_worst_verdict(checks: Iterable[QualityCheckResult]) -> str:
    return max((check.verdict for check in checks), key=VERDICTS.index, default="pass")


def check_minimum(value: float, warn: float, fail: float, reason: str) -> list[QualityCheckResult]:
    """Report "check" below `warn`, and "fail" below `fail` or for NaN. `reason` formats `value`."""
    verdict = "check" if value >= fail else "fail"
    return [] if value >= warn else [QualityCheckResult(verdict, reason.format(value))]


def check_maximum(value: float, warn: float, fail: float, reason: str) -> list[QualityCheckResult]:
    """Report "check" above `warn`, and "fail" above `fail` or for NaN. `reason` formats `value`."""
    verdict = "check" if value <= fail else "fail"
    return [] if value <= warn else [QualityCheckResult(verdict, reason.format(value))]
