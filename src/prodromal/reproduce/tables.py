"""A paper's table: its rows, and the run's metrics beside the published ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.uncertainty import build_delong_table

_METRIC_COLUMNS = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1", "auc")
_TEST_COLUMNS = ("auc_low", "auc_high", "delong_p", "bootstrap_p")
_PUBLISHED_COLUMNS = [f"published_{name}" for name in (*_METRIC_COLUMNS, "p_value")]
COLUMNS = [
    "modalities",
    "method",
    "paper_name",
    *_METRIC_COLUMNS,
    *_TEST_COLUMNS,
    *_PUBLISHED_COLUMNS,
    "not_run",
]


def format_row_name(method: str, modalities: tuple[str, ...]) -> str:
    """Return the name of the row's method in an evaluation."""
    return f"{method} ({'+'.join(modalities)})" if modalities else method


@dataclass(frozen=True)
class PaperTableRow:
    method: str
    #: The paper's name for the method, or "" for one that the user added.
    label: str
    modalities: tuple[str, ...] = ()
    #: Metrics as numbers, and `p_value` as printed, such as "<0.0001".
    published: dict[str, float | str] = field(default_factory=dict)
    #: Why the cohort does not allow this row, or "".
    not_run: str = ""

    @property
    def name(self) -> str:
        return format_row_name(self.method, self.modalities)


@dataclass(frozen=True)
class PaperTable:
    #: The key in `Reproduction.tables`, and the stem of the CSV file.
    key: str
    title: str
    #: The method that the paper ranks first, and tests the others against.
    reference: str
    rows: list[PaperTableRow]
    footnote: str = ""

    @property
    def blocks(self) -> dict[tuple[str, ...], list[PaperTableRow]]:
        """The rows that run, by their modalities."""
        blocks: dict[tuple[str, ...], list[PaperTableRow]] = {}
        for row in self.rows:
            if not row.not_run:
                blocks.setdefault(row.modalities, []).append(row)
        return blocks

    def replace_published(self, published_rows: Iterable[PaperTableRow]) -> Self:
        """Return the table with only the published values of `published_rows`, for another task."""
        values = {row.name: row.published for row in published_rows}
        rows = [replace(row, published=values.get(row.name, {})) for row in self.rows]
        return replace(self, rows=rows)

    def mark_skipped(self, get_reason: Callable[[PaperTableRow], str]) -> Self:
        """Return the table with each row's `not_run` set by `get_reason`."""
        return replace(self, rows=[replace(row, not_run=get_reason(row)) for row in self.rows])

    def add_methods(self, methods: Iterable[str]) -> Self:
        """Return the table with a row for each of `methods` in each block that lacks one."""
        added = [
            PaperTableRow(method, "", modalities)
            for method in methods
            for modalities, rows in self.blocks.items()
            if method not in [row.method for row in rows]
        ]
        return replace(self, rows=self.rows + added)


def build_results_frame(table: PaperTable, evaluation: Evaluation) -> pd.DataFrame:
    """Return `COLUMNS` by row name. Each row is tested against its block's reference."""
    pooled_metrics, pairs = evaluation.bootstrap_tables  # the papers' AUCs pool all sites
    metrics, records = pooled_metrics.set_index("method"), {}
    for row in table.rows:
        record = {"modalities": "+".join(row.modalities), "method": row.method}
        record |= {"paper_name": row.label, "not_run": row.not_run}
        values = {f"published_{name}": value for name, value in row.published.items()}
        if not row.not_run:
            values |= metrics.loc[row.name].to_dict()
        records[row.name] = record | values
    for name, against in _list_reference_pairs(table):
        pair = pairs[["method", "against"]].isin([name, against]).all(axis="columns")
        records[name]["delong_p"] = pairs.loc[pair, "delong_p"].item()
        records[name]["bootstrap_p"] = pairs.loc[pair, "p_value"].item()
    return pd.DataFrame(records.values(), index=list(records), columns=COLUMNS)


def build_delong_frame(tables: Iterable[PaperTable], evaluation: Evaluation) -> pd.DataFrame:
    """Return the p-value of each repeat, of which the tables give the median."""
    pairs = dict.fromkeys(pair for table in tables for pair in _list_reference_pairs(table))
    return build_delong_table(evaluation.prediction_arrays, pairs)


def _list_reference_pairs(table: PaperTable) -> list[tuple[str, str]]:
    return [
        (row.name, reference.name)
        for rows in table.blocks.values()
        for reference in rows
        for row in rows
        if reference.method == table.reference != row.method
    ]
