"""The scores at which a model reaches a required sensitivity or specificity."""

import numpy as np

from prodromal.model.calibration import find_youden_threshold

#: The required rates, in percent.
RATE_PERCENTAGES = (90, 95)


def find_rule_thresholds(scores: np.ndarray, positive: np.ndarray) -> dict[str, float]:
    """Return the score above which each rule, such as "sensitivity_90", predicts positive.

    A rule is omitted if its class is too small: 90% needs 9 people, and 95% needs 19.
    """
    thresholds = {"youden": find_youden_threshold(scores, positive)}
    for name, sign, mask in (("sensitivity", 1, positive), ("specificity", -1, ~positive)):
        signed = sign * scores
        for percentage in RATE_PERCENTAGES:
            # A new person falls below the k-th lowest of n people with probability k / (n + 1).
            if rank := (mask.sum() + 1) * (100 - percentage) // 100:
                limit = np.sort(signed[mask])[rank - 1]
                neighbour = signed.max(where=signed < limit, initial=-np.inf)
                margin = (limit - neighbour) / 2 if np.isfinite(neighbour) else np.ptp(scores) / 1e6
                thresholds[f"{name}_{percentage}"] = float(sign * (limit - margin))
    return thresholds
