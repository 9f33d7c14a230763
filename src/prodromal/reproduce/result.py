"""The result of a reproduction."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.evaluation.notebook import format_html_summary
from prodromal.evaluation.result import Evaluation
from prodromal.reproduce.ranking import RankingComparison, compare_ranking
from prodromal.reproduce.tables import COLUMNS, PaperTable, build_delong_frame, build_results_frame

#: The task, the cohort and the reason.
type SkippedExperiment = tuple[str, str, str]

_SHARED_TABLES = ("metrics", "predictions", "delong", "left_out", "not_run")
#: The keys of `Reproduction.tables` for each paper, which are also the stems of its CSV files.
TABLE_NAMES = {
    "dtl": (
        "table2",
        "table3",
        "table4",
        "table5",
        "other_studies",
        "search_rounds",
        *_SHARED_TABLES,
    ),
    "jsrl": ("table3", "table4", "mci_comparison", "synthesis", *_SHARED_TABLES),
}


@dataclass(frozen=True)
class Experiment:
    """One task on one cohort. All its rows come from one evaluation, so they share their folds."""

    evaluation: Evaluation
    tables: list[PaperTable]
    #: Tables that add to or replace those of `frames`.
    extra_frames: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def task(self) -> str:
        return self.evaluation.tested.task.name

    @property
    def cohort(self) -> str:
        """The name of the table whose people were scored."""
        return self.evaluation.tested.cohort.table.name

    @cached_property
    def frames(self) -> dict[str, pd.DataFrame]:
        """This experiment's part of each of `Reproduction.tables`."""
        evaluation = self.evaluation
        return {table.key: build_results_frame(table, evaluation) for table in self.tables} | {
            "metrics": evaluation.metrics,
            "predictions": evaluation.predictions,
            "delong": build_delong_frame(self.tables, evaluation),
            "left_out": evaluation.left_out,
            **self.extra_frames,
        }

    @property
    def headline(self) -> pd.DataFrame:
        """The first table's rows on all the run's modalities."""
        table = self.tables[0]
        return self.frames[table.key].loc[[row.name for row in next(iter(table.blocks.values()))]]

    def compare_rankings(self, table: PaperTable) -> dict[tuple[str, ...], RankingComparison]:
        """Compare with the paper each block in which its method and a comparator ran."""
        frame = self.frames[table.key]
        comparisons = {
            modalities: compare_ranking(frame.loc[[row.name for row in rows]], table.reference)
            for modalities, rows in table.blocks.items()
        }
        return {key: comparison for key, comparison in comparisons.items() if comparison}


@dataclass(frozen=True)
class Reproduction:
    """The result of `reproduce_dtl` or `reproduce_jsrl`. `plot_figures` gives its figures.

    Attributes
    ----------
    paper : str
        "dtl" or "jsrl".
    experiments : list
        One for each task and scored cohort. Each has `task`, `cohort` and `evaluation`.
    skipped : list of tuple
        The task, the cohort and the reason of each experiment that could not run.
    protocol : list of str
        Sentences on how the run compares with the paper's.
    """

    paper: str
    cohorts: list[Cohort]
    experiments: list[Experiment]
    skipped: list[SkippedExperiment]
    protocol: list[str]
    #: The JSRL paper's section 4.4: one row for each test cohort and generator.
    synthesis: pd.DataFrame | None = None
    #: The options of study.toml that repeat the run.
    config: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        tasks = dict.fromkeys(experiment.task for experiment in self.experiments)
        return f"<Reproduction of the {self.paper.upper()} paper: {', '.join(tasks)}>"

    def _repr_html_(self) -> str:
        summaries = (
            format_html_summary(
                f"{self.paper.upper()} paper: task {experiment.task} in {experiment.cohort}",
                experiment.headline[["method", "auc", "auc_low", "auc_high", "published_auc"]],
                experiment.evaluation.notes,
                is_simulated=self.simulated,
            )
            for experiment in self.experiments
        )
        return "".join(summaries)

    @property
    def simulated(self) -> bool:
        """Whether any cohort is simulated."""
        return any(cohort.is_simulated for cohort in self.cohorts)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Each table of all experiments. Its columns `task` and `cohort` name the experiment."""
        tables = {name: self._concatenate_frames(name) for name in TABLE_NAMES[self.paper]}
        tables["not_run"] = self._build_not_run_table()
        if self.synthesis is not None:
            tables["synthesis"] = self.synthesis
        return {name: table.assign(simulated=self.simulated) for name, table in tables.items()}

    def _concatenate_frames(self, name: str) -> pd.DataFrame:
        frames = [
            experiment.frames[name].assign(task=experiment.task, cohort=experiment.cohort)
            for experiment in self.experiments
            if name in experiment.frames
        ]
        if not frames:
            return pd.DataFrame(columns=["task", "cohort", *COLUMNS[:2]])
        table = pd.concat(frames, ignore_index=True)
        return table[["task", "cohort", *table.columns.drop(["task", "cohort"])]]

    def _build_not_run_table(self) -> pd.DataFrame:
        rows = [(task, cohort, "all", reason) for task, cohort, reason in self.skipped]
        rows += [
            (experiment.task, experiment.cohort, row.name, row.not_run)
            for experiment in self.experiments
            for table in experiment.tables
            for row in table.rows
            if row.not_run
        ]
        return pd.DataFrame(list(dict.fromkeys(rows)), columns=["task", "cohort", "rows", "reason"])
