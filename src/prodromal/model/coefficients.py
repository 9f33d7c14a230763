"""A linear model's equation, as a table in the features' own units."""

import numpy as np
import pandas as pd

from prodromal.cohort.columns import get_modality
from prodromal.methods.base import Predictor, SupportsExplanation, SupportsHorizons
from prodromal.model.calibration import Calibration, Missingness

_COLUMNS = [
    *(
        "feature",
        "column",
        "coefficient",
        "coefficient_per_sd",
        "term",
        "lower_limit",
        "upper_limit",
    )
]


def tabulate_coefficients(
    predictor: Predictor, calibration: Calibration | None, headers: dict[str, str]
) -> pd.DataFrame:
    """Return `Model.coefficients`. `headers` maps features to their headers, where they differ."""
    if not isinstance(predictor, SupportsExplanation):
        return pd.DataFrame(columns=_COLUMNS)
    table, intercept = predictor.tabulate_terms()
    table = table[table["coefficient"] != 0]
    table = table.sort_values("coefficient_per_sd", key=abs, ascending=False, kind="stable")
    table["column"] = [headers.get(name, name) for name in table["feature"]]
    if isinstance(predictor, SupportsHorizons):
        return table[_COLUMNS].reset_index(drop=True)
    if calibration:
        table[["coefficient", "coefficient_per_sd"]] *= calibration.slope
        modalities = list(dict.fromkeys(map(get_modality, predictor.encoder.features)))
        complete_row = Missingness(np.zeros(1), pd.DataFrame(1.0, [0], modalities))
        (score,) = calibration.adjust_scores(np.array([intercept]), complete_row)
        intercept = calibration.slope * score + calibration.intercept
    first_row = pd.DataFrame({"feature": ["(intercept)"], "coefficient": [intercept]})
    return pd.concat([first_row, table], ignore_index=True)[_COLUMNS]
