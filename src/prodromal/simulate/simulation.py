"""A simulated cohort, with its ground truth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from prodromal.files.csv_writer import write_csv
from prodromal.files.manifest import Output

_FILES = ("cohort.csv", "truth.csv")


@dataclass(frozen=True)
class Simulation:
    """A cohort `table`, and the latent severity and true risk of each row in `truth`."""

    table: pd.DataFrame
    truth: pd.DataFrame

    @classmethod
    def from_subjects(cls, subjects: pd.DataFrame, features: pd.DataFrame) -> Self:
        """Combine the result of `draw_subjects` with the subjects' simulated features."""
        observed = subjects.assign(
            site="site" + subjects["site"].astype("str"),
            converted=subjects["converted"].astype("Int64"),
            simulated="yes",
        )
        columns = ["subject", "group", "site", "months", "converted", "window", "age", "simulated"]
        if subjects["site"].max() == 1:
            columns.remove("site")
        table = pd.concat([observed[columns], features], axis="columns").copy()  # defragments
        return cls(table, subjects[["subject", "severity", "true_risk"]])

    @property
    def true_auc(self) -> float:
        """The AUC of the true risk, which no method exceeds without leakage, except by chance."""
        risk, group = self.truth["true_risk"], self.table["group"]
        ranks, is_converter = risk[group.str.endswith("MCI")].rank(), group == "pMCI"
        u_statistic = ranks[is_converter].mean() - (is_converter.sum() + 1) / 2
        return float(u_statistic / (group == "sMCI").sum())

    def save(self, output_directory: str | Path) -> None:
        """Write `cohort.csv` and `truth.csv`."""
        with Output("simulate", Path(output_directory), _FILES).stage() as staging:
            write_csv(self.table, staging / "cohort.csv")
            write_csv(self.truth, staging / "truth.csv")


def validate_output_directory(output_directory: Path, anatomy: Path | None = None) -> None:
    """Raise unless the outputs are absent or an earlier simulation's, and are not `anatomy`."""
    Output("simulate", output_directory, _FILES, [anatomy]).validate()
