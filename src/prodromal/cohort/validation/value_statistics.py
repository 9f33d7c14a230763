"""Statistics that find missing codes, mixed units and mistyped cells in numeric columns.

Each test asks how probable the suspect values are given the tail of the others, so that a skewed
or heavy-tailed marker sets its own limits. The significance level is divided among the columns.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

#: Each test's false alarm rate for a whole table.
SIGNIFICANCE_LEVEL = 0.002
MIN_VALUE_COUNT = 10

#: The number of extreme values from which a tail's scale is estimated.
_TAIL_SIZE = 30
#: A suspect value must reach this p-value by its distance alone, on the most lenient scale.
_MAX_GAP_P_VALUE = 0.02
#: The least ratio between a mistyped value and the nearest other value.
_MIN_OUTLIER_RATIO = 2.5
_MAX_OUTLIER_COUNT = 20
_MAX_TAIL_INFLATION = 4.0
_MAX_ZERO_WEIGHT = 4
#: The least factor between two units of an unknown quantity.
_MIN_UNIT_FACTOR = 8.0
_MIXTURE_SAMPLE_SIZE = 1000
_WIDE_COLUMN_COUNT = 100

_LONG_CODES = [
    *(int(digit * length) for digit in "789" for length in range(3, 10)),
    *(555, 666, *range(995, 999), *range(9995, 9999), 88.8, 99.9, 99.99, 888.8, 999.9, 999.99),
]
_RARE_CODES = {code for code in _LONG_CODES if code < 999}
_RARE_CODES |= {77, *range(95, 99), *range(9995, 9999)}
#: These are ordinary ages and scores, so they are codes only far outside the other values.
_WEAK_CODES = (7, 8, 77, 88, 88.8, 95, 96, 97, 98)
_CODES = np.unique(
    [
        *(0, 9, 99, *_WEAK_CODES, *_LONG_CODES, *np.negative(_LONG_CODES)),
        *(*range(-9, 0), -4.4, -77, -88, -98, -99, -1000),
    ]
)


@dataclass(frozen=True)
class ValueAnomaly:
    """The values of one column from `low` to `high`, both included, and what explains them."""

    kind: Literal["missing-code", "mixed-units", "outlier"]
    low: float
    high: float
    p_value: float
    #: The range of the column's other values.
    expected_range: tuple[float, float]
    #: How many times the other values these are, for "mixed-units".
    factor: float = 1.0

    def get_mask(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.low) & (values <= self.high)


def find_value_anomalies[K: Hashable](
    columns: Mapping[K, np.ndarray], unit_factors: Mapping[K, Sequence[float]] | None = None
) -> dict[K, list[ValueAnomaly]]:
    """Return the anomalies of each column that has any. Columns are floats, NaN where missing.

    Pass all of a table's columns at once: they share the significance level, and what they have in
    common, such as a missing code or heavy tails, is evidence about each. `unit_factors` has the
    factors between the usual units of a column's quantity, where that is known.
    """
    level = SIGNIFICANCE_LEVEL / max(len(columns), 1)
    candidates = {
        key: _find_candidates(values, level, (unit_factors or {}).get(key, ()))
        for key, values in columns.items()
    }
    all_candidates = [anomaly for anomalies in candidates.values() for anomaly in anomalies]
    table_codes = {
        anomaly.low
        for anomaly in all_candidates
        if anomaly.kind == "missing-code" and anomaly.p_value < level and abs(anomaly.low) > 9
    }
    outlier_p_values = [anomaly.p_value for anomaly in all_candidates if anomaly.kind == "outlier"]
    outlier_level = level ** _estimate_tail_inflation(outlier_p_values, len(columns))

    def is_significant(anomaly: ValueAnomaly) -> bool:
        if anomaly.kind == "missing-code" and anomaly.low in table_codes:
            return anomaly.p_value < SIGNIFICANCE_LEVEL
        return anomaly.p_value < (outlier_level if anomaly.kind == "outlier" else level)

    significant = {key: list(filter(is_significant, items)) for key, items in candidates.items()}
    return {key: anomalies for key, anomalies in significant.items() if anomalies}


def _estimate_tail_inflation(p_values: list[float], column_count: int) -> float:
    """Return how many times larger -log(p) is in this table's columns than the tail model implies.

    This is genomic control: in a proteome, contamination gives many columns a true outlier.
    """
    inflations = [
        math.log(max(p_value, 1e-300)) / math.log(rank / column_count)
        for rank, p_value in enumerate(sorted(p_values)[: column_count // 10], start=1)
        if rank >= 3
    ]
    # The most extreme outlier of a contaminated table lies further out than the next ones imply.
    return min(max(1.5 * max(inflations, default=0), 1.0), _MAX_TAIL_INFLATION)


def _find_candidates(
    values: np.ndarray, level: float, unit_factors: Sequence[float]
) -> list[ValueAnomaly]:
    values = np.sort(values)
    values = values[values.searchsorted(-np.inf, "right") : values.searchsorted(np.inf)]
    if len(values) < MIN_VALUE_COUNT or values[0] == values[-1]:
        return []
    codes = list(_find_missing_codes(values))
    for code in codes:
        if code.p_value < level:
            values = values[values != code.low]
    if len(values) < MIN_VALUE_COUNT:
        return codes
    positive = values[values.searchsorted(0, "right") :]
    has_ratio_scale = len(positive) >= max(MIN_VALUE_COUNT, 20 * int(values.searchsorted(0)))
    is_wide = level < SIGNIFICANCE_LEVEL / _WIDE_COLUMN_COUNT
    mixture = has_ratio_scale and _find_mixed_units(positive, unit_factors, is_wide=is_wide)
    if mixture and mixture.p_value < level:
        return [*codes, mixture]
    outliers = [
        _find_scaled_outliers(positive, 1) if has_ratio_scale else _find_far_outliers(values, 1),
        _find_scaled_outliers(positive, -1) if has_ratio_scale else None,
        (_find_sign_errors(values) or _find_far_outliers(values, -1)) if values[0] < 0 else None,
    ]
    return [*codes, *filter(None, outliers)]


@dataclass(frozen=True)
class _Tail:
    """An exponential tail, on some scale, fitted to the most extreme values of one side."""

    transform: Callable[[np.ndarray], np.ndarray]
    extreme: float
    scale: float
    size: int

    def compute_p_value(self, value: float, count: int = 1) -> float:
        """Return the probability of `count` further values, the nearest as far out as `value`.

        The normalised spacings of an exponential sample are independent, so this is an F test.
        """
        gap = abs(float(self.transform(np.asarray(value))) - self.extreme)
        return (1 + count * gap / (self.scale * self.size)) ** -self.size


def _fit_tail(
    values: np.ndarray,
    side: int,
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray,
    resolution: float = 0.0,
) -> _Tail:
    """Fit the upper (`side` 1) or lower (-1) tail of sorted `values`."""
    # Values tied at the opposite end, such as zeros or a detection limit, say nothing of this tail.
    if side > 0:
        available = len(values) - values.searchsorted(values[0], "right")
    else:
        available = values.searchsorted(values[-1])
    size = int(max(1, min(_TAIL_SIZE, len(values) // 2, available)))
    window = values[::-side][: size + 1].astype(float)
    if resolution:
        # Spread tied values evenly over their rounding interval.
        keys = -side * window
        first = keys.searchsorted(keys)
        counts = values.searchsorted(window, "right") - values.searchsorted(window)
        window += side * resolution * (0.5 - (np.arange(len(window)) - first + 0.5) / counts)
    transformed = transform(window)
    scale = float(np.abs(transformed[:-1] - transformed[-1]).mean())
    return _Tail(transform, float(transformed[0]), max(scale, 1e-12), size)


def _get_resolution(values: np.ndarray) -> float:
    """Return the least difference between distinct sorted `values`, or 0 if all are equal."""
    if len(values) > 4 * _MIXTURE_SAMPLE_SIZE:
        values = values[:: len(values) // (2 * _MIXTURE_SAMPLE_SIZE)]
    steps = np.diff(values)
    return float(steps[steps > 0].min()) if steps.any() else 0.0


def _build_centred_log(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a transform that is linear near the median of sorted `values`, and logarithmic beyond.

    A power-law tail, such as that of Student's t, is exponential on this scale.
    """
    count = len(values)
    median = values[count // 2]
    scale = (values[3 * count // 4] - values[count // 4]) / 2 or values[-1] - values[0] or 1.0
    return lambda x: np.arcsinh((x - median) / scale)


def compute_poisson_tail(count: int, mean: float) -> float:
    """Return an upper bound on P(X >= `count`) for a Poisson variable with this mean."""
    if count <= mean:
        return 1.0
    log_mass = count * math.log(max(mean, 1e-300)) - mean - math.lgamma(count + 1)
    return min(1.0, math.exp(log_mass) / (1 - mean / (count + 1)))


def _find_missing_codes(values: np.ndarray) -> Iterator[ValueAnomaly]:
    """Test each conventional code in sorted `values`, from the median outwards."""
    all_counts = values.searchsorted(_CODES, "right") - values.searchsorted(_CODES)
    counts = dict(zip(_CODES[all_counts > 0].tolist(), all_counts[all_counts > 0], strict=True))
    start, stop = 0, len(values)
    while start < stop and values[start] in counts and not 0 <= values[start] < 10:
        start += counts[values[start]]
    while start < stop and values[stop - 1] in counts and values[stop - 1] != 0:
        stop -= counts[values[stop - 1]]
    starts_at_zero = stop - start > counts.get(0, 0) > 0 and values[start] == 0
    if starts_at_zero and _is_isolated_zero(values[start:stop]):
        start += counts[0]
    if stop - start < MIN_VALUE_COUNT // 2:
        return
    for code in sorted(counts, key=lambda code: abs(code - values[(start + stop) // 2])):
        others, count = values[start:stop], int(counts[code])
        if others[0] <= code <= others[-1]:
            p_value = _test_inner_code(others, code, count)
        else:
            p_value = _test_outer_code(others, code, count)
        if p_value < SIGNIFICANCE_LEVEL:
            yield ValueAnomaly("missing-code", code, code, p_value, (others[0], others[-1]))
        else:
            start = min(start, int(values.searchsorted(code)))
            stop = max(stop, int(values.searchsorted(code, "right")))


def _is_isolated_zero(values: np.ndarray) -> bool:
    """Return whether 0 is a minority of sorted non-negative `values`, and far below the others.

    Under one zero in 500 values hardly changes the column's mean or standard deviation. Frequent
    zeros need enough other values to show that their distribution ends well above 0.
    """
    zero_count = values.searchsorted(0, "right")
    max_count = max(len(values) / 10, min(len(values) / 2, len(values) - 2 * _TAIL_SIZE))
    return bool(
        len(values) / 500 <= zero_count <= max_count
        and values[zero_count] > values[(len(values) + zero_count) // 2] / 4
        and values[zero_count] > 10 * _get_resolution(values)
    )


def _test_inner_code(values: np.ndarray, code: float, count: int) -> float:
    """Return the p-value of `count` ties at `code`, given the density of its neighbours."""
    if count < 4 or code in _WEAK_CODES or abs(code) < 99 or code == -1000:
        return 1.0
    first, last = int(values.searchsorted(code)), int(values.searchsorted(code, "right"))
    below, above = values[max(first - _TAIL_SIZE, 0) : first], values[last : last + _TAIL_SIZE]
    if not len(below) or not len(above):
        return 1.0
    neighbours = np.r_[below, above]
    tie_counts = values.searchsorted(neighbours, "right") - values.searchsorted(neighbours)
    # A tie at 100, or at an assay's limit, must not set the expected count at 99.
    return compute_poisson_tail(count, 2 * float(np.median(tie_counts)))


def _test_outer_code(values: np.ndarray, code: float, count: int) -> float:
    """Return the p-value of `count` ties at `code`, which lies beyond all of sorted `values`."""
    side = 1 if code > values[-1] else -1
    nearest = values[-1] if side > 0 else values[0]
    if code in _WEAK_CODES and code < (2 if code < 10 else 1.3) * nearest and side > 0:
        return 1.0
    if side < 0 and 0 < code < 99:
        return 1.0
    resolution = _get_resolution(values)
    if not resolution:
        # With one other value, a short code is just the second level of a binary variable.
        return 0.0 if abs(code) >= 99 and nearest in (0, 1) else 1.0
    if abs(code - nearest) < 1.5 * resolution and abs(code) < 10:
        return 0.0 if code == -1 and _is_one_sided_scale(values, count) else 1.0
    tail = _fit_tail(values, side, resolution=resolution)
    is_dense = abs(code - values[::-side][min(3, len(values) - 1)]) < 0.04 * abs(code)
    if is_dense or (code in _RARE_CODES and tail.compute_p_value(code) > 0.1):
        return 1.0  # an assay's limit
    # Ties may be censored at a limit, so all of the tail beyond `code` counts as expected there.
    p_value = _compute_tie_p_value(tail, code, count)
    hit_probability = min(1.0, resolution / tail.scale)
    if code < 0 <= nearest and len(values) >= 2 * MIN_VALUE_COUNT:
        return p_value * hit_probability / 10  # the sign is evidence of its own
    if p_value > _MAX_GAP_P_VALUE:
        return 1.0
    if code == 0:
        # A few zeros may be values below a detection limit, so ties count for less.
        return tail.compute_p_value(code, min(count, _MAX_ZERO_WEIGHT))
    if abs(code) < 10 and len(values) - values.searchsorted(nearest) >= 5:
        return p_value * hit_probability  # a short scale whose highest level is frequent
    transform = _build_centred_log(values)
    heavy_tail = _fit_tail(values, side, transform, resolution)
    step = float(abs(transform(np.asarray(code + resolution)) - transform(np.asarray(code))))
    heavy_p_value = _compute_tie_p_value(heavy_tail, code, count) * min(1, step / heavy_tail.scale)
    return max(p_value * hit_probability, heavy_p_value / (1 if code in _RARE_CODES else 10))


def _compute_tie_p_value(tail: _Tail, value: float, count: int) -> float:
    p_value = tail.compute_p_value(value)
    if count == 1:
        return p_value
    # Both allow for a limit at `value`, and the first for the uncertainty of the tail's scale.
    spacing_p_value = tail.compute_p_value(value, count)
    excess_p_value = (count / tail.size + 1) ** tail.size * math.exp(-count)
    return min(spacing_p_value, max(excess_p_value, compute_poisson_tail(count, 3 * p_value)))


def _is_one_sided_scale(values: np.ndarray, negative_count: int) -> bool:
    """Return whether integer `values` are frequent at 0, so that a rare -1 does not extend them."""
    _, counts = np.unique(values, return_counts=True)
    is_frequent = counts[0] >= max(15, counts.max() / 2)
    return bool(values[0] == 0 and is_frequent and 3 * negative_count < counts[:2].min())


def _find_mixed_units(
    values: np.ndarray, unit_factors: Sequence[float], *, is_wide: bool
) -> ValueAnomaly | None:
    """Test sorted positive `values` for two clusters of one shape, a unit's factor apart."""
    min_factor = min([_MIN_UNIT_FACTOR, *unit_factors])
    if values[-1] < min_factor * values[0]:
        return None
    logs = np.log(values[:: max(1, len(values) // _MIXTURE_SAMPLE_SIZE)])
    split = _find_best_split(logs)
    lower, upper = logs[:split], logs[split:]
    lower_median, upper_median = lower[len(lower) // 2], upper[len(upper) // 2]
    distance = upper_median - lower_median
    if distance < math.log(0.75 * min_factor):
        return None
    known_factor = next((f for f in unit_factors if abs(distance - math.log(f)) < 0.25), None)
    if not (factor := known_factor or _estimate_unit_factor(lower, upper, is_wide=is_wide)):
        return None
    side = 1 if len(upper) <= len(lower) else -1
    peak = upper_median if side > 0 else lower_median
    # The boundary between two Gaussians of unequal weight lies nearer to the lighter one.
    pooled_variance = (len(lower) * lower.var() + len(upper) * upper.var()) / len(logs)
    shift = pooled_variance * math.log(len(lower) / len(upper)) / distance
    valley = (lower_median + upper_median) / 2 + np.clip(shift, -distance / 6, distance / 6)
    edges = np.exp(np.add.outer([valley, peak], [-distance / 6, distance / 6]))
    valley_count, peak_count = np.diff(values.searchsorted(edges)).ravel().tolist()
    if valley_count > 0.7 * peak_count or _get_resolution(values) > math.exp(lower_median) / 5:
        return None
    boundary = int(values.searchsorted(math.exp(valley)))
    majority, minority = (values[:boundary], values[boundary:])[::side]
    # With one mode, the valley has at least as many values as the minor peak. In the tail of a
    # marker with a finite mean, the density of the logarithm also decays at a rate of 1 or more.
    odds = math.exp(abs(peak - valley)) if len(minority) < len(values) / 4 else 1.0
    p_value = _compute_binomial_tail(valley_count, valley_count + peak_count, odds / (1 + odds))
    if not valley_count and len(minority) > len(values) / 4:  # too many for the outlier test
        tail = _fit_tail(majority, side, np.log)
        p_value = min(p_value, 100 * tail.compute_p_value(minority[::side][0], len(minority)))
    expected_range = (majority[0], majority[-1])
    return ValueAnomaly(
        "mixed-units", minority[0], minority[-1], p_value, expected_range, factor**side
    )


def _estimate_unit_factor(lower: np.ndarray, upper: np.ndarray, *, is_wide: bool) -> float | None:
    """Return the factor between two clusters of logarithms, if a change of unit explains them.

    A truly bimodal marker has modes of different spread, or at an arbitrary ratio. Among the many
    columns of a wide table, batches and genotypes also give modes that touch.
    """
    distance = float(np.median(upper) - np.median(lower))
    narrow, wide = sorted([lower.std(), upper.std()])
    error_factor = math.sqrt(1 / len(lower) + 1 / len(upper))
    if _is_partly_log_transformed(lower, upper):
        return math.exp(distance)
    if wide > min(narrow * math.exp(0.25 + 2 * error_factor), distance / (7 if is_wide else 3.5)):
        return None
    exponent = round(distance / math.log(10))
    # The two groups of people may differ too. Less is allowed for that where a chance match is
    # likely: among many columns, or among few values near a factor of 10.
    is_strict = is_wide or (exponent == 1 and len(lower) + len(upper) < 50)
    max_tolerance = 0.2 if is_strict else 0.2 + 0.15 * exponent
    if abs(distance - exponent * math.log(10)) < min(0.15 + 2 * wide * error_factor, max_tolerance):
        return 10.0**exponent
    # Modes this narrow for their distance are not those of a hormone.
    is_distinct = distance > min(math.log(200), max(math.log(_MIN_UNIT_FACTOR), 15 * wide))
    return math.exp(distance) if is_distinct and not is_wide else None


def _is_partly_log_transformed(lower: np.ndarray, upper: np.ndarray) -> bool:
    """Return whether the values whose logarithms are `lower` are distributed as `upper` is."""
    if min(len(lower), len(upper)) < 2 * MIN_VALUE_COUNT:
        return False
    levels = [0.1, 0.5, 0.9]
    expected = np.quantile(upper, levels)
    candidates = np.outer(np.log([2, math.e, 10]), np.exp(np.quantile(lower, levels)))
    return bool((np.abs(candidates - expected).max(axis=1) < np.ptp(expected) / 4).any())


def _find_best_split(values: np.ndarray) -> int:
    """Return the index that best divides sorted `values` into two Gaussians of equal variance."""
    count = len(values)
    centred = values - values.mean()
    sizes = np.arange(3, count - 2)
    between = np.cumsum(centred)[sizes - 1] ** 2 * count / (sizes * (count - sizes))
    within = np.maximum(centred @ centred - between, 1e-12)
    entropy = -sizes * np.log(sizes / count) - (count - sizes) * np.log1p(-sizes / count)
    return int(sizes[np.argmin(count / 2 * np.log(within) + entropy)])


def _compute_binomial_tail(count: int, total: int, probability: float) -> float:
    """Return an upper bound on P(X <= `count`), for a `count` below the binomial's mean."""
    log_mass = (
        math.lgamma(total + 1)
        - math.lgamma(count + 1)
        - math.lgamma(total - count + 1)
        + count * math.log(probability)
        + (total - count) * math.log1p(-probability)
    )
    ratio = count * (1 - probability) / ((total - count + 1) * probability)
    return math.exp(log_mass) / (1 - ratio)


def _find_scaled_outliers(values: np.ndarray, side: int) -> ValueAnomaly | None:
    """Test one end of sorted positive `values` for a few that are a power of ten off."""
    max_count = min(max(_MAX_OUTLIER_COUNT, len(values) // 100), len(values) // 4)
    window = values[::-side][: max_count + 1]
    ratios = (window[:-1] / window[1:]) ** side
    anomalies = []
    for count in np.flatnonzero(ratios >= _MIN_OUTLIER_RATIO) + 1:
        outliers, others = window[:count], values[::-side][count:][::-side]
        nearest, resolution = outliers[-1], _get_resolution(others)
        if count > 1 and outliers[0] == nearest and side < 0:
            continue  # a detection limit
        if not resolution or not _is_decimal_shift(nearest, others):
            continue
        resolution = min(resolution, others[0])
        # Several values beyond one wide gap are stronger evidence than the nearest alone.
        weight = 2 if outliers[0] != nearest and ratios[count - 1] > 4 else 1
        p_value = _fit_tail(others, side, np.log, resolution).compute_p_value(nearest, weight)
        if side > 0:
            heavy_tail = _fit_tail(others, side, _build_centred_log(others), resolution)
            if heavy_tail.compute_p_value(nearest) > 0.1:
                continue
        else:
            # Values that merely approach zero are far apart on the log scale.
            tail = _fit_tail(others, side, resolution=resolution)
            p_value = max(p_value, tail.compute_p_value(nearest) - tail.compute_p_value(0))
        if _has_heavy_log_tails(others):
            logs = np.log(others)
            power_tail = _fit_tail(logs, side, _build_centred_log(logs))
            p_value = max(p_value, power_tail.compute_p_value(math.log(nearest)) / 10)
        p_value *= _compute_digit_weight(nearest, others[::-side][:_TAIL_SIZE])
        anomalies.append(_build_outlier_anomaly(outliers, others, p_value))
    return min(anomalies, key=lambda anomaly: anomaly.p_value, default=None)


def _has_heavy_log_tails(values: np.ndarray) -> bool:
    """Return whether sorted positive `values` are widely spread, and more so than a log-normal."""
    low, lower, upper, high = np.log(values[(np.array([1, 25, 75, 99]) * len(values)) // 100])
    return bool(high - low > max(math.log(10), 4 * (upper - lower)))


def _compute_digit_weight(value: float, neighbours: np.ndarray) -> float:
    """Return a factor for the p-value of `value`, from its digits beside those of `neighbours`.

    A shifted decimal point leaves too few decimals, or too many. The mean of the factor's
    reciprocal over true values is at most 1, so the false alarm rate holds.
    """
    scaled = np.r_[value, neighbours][:, None] * 10.0 ** np.arange(-4, 7)
    is_inexact = np.abs(scaled - np.rint(scaled)) > 1e-12 * scaled
    if is_inexact[1:, -1].any():
        return 1.0
    decimal_counts = is_inexact.sum(axis=1)
    shift = int(decimal_counts[0] - decimal_counts[1:].max())
    if shift == 0 or (shift < 0) != (value > neighbours[0]):
        return 4.0
    return 0.02 if shift > 0 else 0.25**-shift


def _is_decimal_shift(value: float, others: np.ndarray) -> bool:
    """Return whether `value` is a factor of ten or more from a typical one of sorted `others`."""
    margin = len(others) // 100
    return bool(value >= 10 * others[margin] or 10 * value <= others[-1 - margin])


def _find_sign_errors(values: np.ndarray) -> ValueAnomaly | None:
    """Test sorted `values` for a few negative ones whose magnitude is typical of the others."""
    count = int(values.searchsorted(0))
    negatives, others = values[:count], values[count:]
    if count > len(others) / 20 or others[0] < others[len(others) // 2] / 4:
        return None
    low, high = np.quantile(others, [0.01, 0.99])
    if low == high or not low <= -negatives[len(negatives) // 2] <= high:
        return None
    resolution = _get_resolution(others)
    heavy_tail = _fit_tail(others, -1, _build_centred_log(others), resolution)
    if heavy_tail.compute_p_value(negatives[-1]) > _MAX_GAP_P_VALUE / 2:
        return None
    tail = _fit_tail(others, -1, resolution=resolution)
    return _build_outlier_anomaly(negatives, others, tail.compute_p_value(negatives[-1]))


def _find_far_outliers(values: np.ndarray, side: int) -> ValueAnomaly | None:
    """Test one end of sorted `values`, of either sign, for a few that lie far beyond the rest."""
    window = values[::-side][: min(_MAX_OUTLIER_COUNT, len(values) // 4) + 1]
    distances = np.abs(window - values[len(values) // 2])
    anomalies = []
    for count in np.flatnonzero(distances[:-1] > 2 * _MIN_OUTLIER_RATIO * distances[1:]) + 1:
        outliers, others = window[:count], values[::-side][count:][::-side]
        if distances[count] > 0:
            tail = _fit_tail(others, side, _build_centred_log(others), _get_resolution(others))
            p_value = tail.compute_p_value(outliers[-1])
            anomalies.append(_build_outlier_anomaly(outliers, others, p_value))
    return min(anomalies, key=lambda anomaly: anomaly.p_value, default=None)


def _build_outlier_anomaly(
    outliers: np.ndarray, others: np.ndarray, p_value: float
) -> ValueAnomaly:
    return ValueAnomaly("outlier", outliers.min(), outliers.max(), p_value, (others[0], others[-1]))
