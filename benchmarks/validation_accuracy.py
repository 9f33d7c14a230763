"""Measure the validators' false alarm rate on sound tables, and their detection rate on faults.

Usage: python benchmarks/validation_accuracy.py [TABLE_COUNT]. All tables are simulated and seeded.
"""

import sys
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd

from prodromal.cohort.validation.header_rules import find_post_baseline_headers
from prodromal.cohort.validation.row_statistics import find_repeated_rows
from prodromal.cohort.validation.value_statistics import find_value_anomalies

type Columns = dict[str, np.ndarray]

#: Lower seeds were used to set the validators' thresholds.
_FIRST_SEED = 200_000
BASELINE_NAMES = [
    *("B2M", "A2M", "t1_snr", "trails_b_time", "wmh_t2", "t2_lesion_volume", "education_years"),
    *("delta_power", "ravlt_t3", "free_t4", "walk_6m", "bmi_kg_m2", "mmse_bl", "reaction_time"),
    *("angiotensin_converting_enzyme", "falls_last_year", "diabetes_diagnosis", "ptau_217"),
]


def apply_assay_limits(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    low, high = np.quantile(values, [random.uniform(0, 0.4), random.uniform(0.75, 1)]).round(1)
    return np.where(values < low, low / random.choice([1, 2]), values.clip(max=high))


def insert_true_999(values: np.ndarray) -> np.ndarray:
    values[np.abs(values - 999).argmin()] = 999
    return values


#: Each maps a generator, a standard normal variable that the columns partly share, and the number
#: of rows to one sound column.
DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, np.ndarray, int], np.ndarray]] = {
    "volume": lambda r, z, n: (r.uniform(500, 8000) * (1 + r.uniform(0.05, 0.25) * z)).round(),
    "z-score": lambda r, z, n: z.round(r.integers(1, 4)),
    "skewed": lambda r, z, n: np.exp(r.uniform(0, 7) + r.uniform(0.2, 1.5) * z).round(2),
    "skewed integers": lambda r, z, n: np.exp(r.uniform(2, 7) + r.uniform(0.2, 1) * z).round(),
    "gamma": lambda r, z, n: r.gamma(r.uniform(0.5, 6), r.uniform(1, 100), n).round(2),
    "Student's t": lambda r, z, n: (r.choice([0, 100]) + 5 * r.standard_t(3, n)).round(2),
    "log t": lambda r, z, n: np.exp(3 + 0.4 * r.standard_t(5, n)).round(2),
    "Pareto": lambda r, z, n: (10 * (1 + r.pareto(r.uniform(1.5, 4), n))).round(1),
    "assay limits": lambda r, z, n: apply_assay_limits(np.exp(6.5 + 0.5 * z).round(1), r),
    "many zeros": lambda r, z, n: (r.random(n) < r.uniform(0.05, 0.8)) * np.exp(1 + z).round(2),
    "count": lambda r, z, n: r.poisson(r.uniform(0.1, 20), n),
    "overdispersed count": lambda r, z, n: r.negative_binomial(0.4, r.uniform(0.05, 0.5), n),
    "binary": lambda r, z, n: r.random(n) < r.uniform(0.02, 0.5),
    "alleles": lambda r, z, n: r.binomial(2, 0.25, n),
    "MMSE": lambda r, z, n: (30 - r.gamma(1.5, r.uniform(1, 4), n)).round().clip(0),
    "percentage": lambda r, z, n: (75 + 15 * z).round().clip(0, 100),
    "age": lambda r, z, n: (r.uniform(65, 80) + 8 * z).round(),
    "true 999": lambda r, z, n: insert_true_999((950 + 250 * z).round()),
    "bimodal": lambda r, z, n: np.exp(
        4 + 0.15 * z + (r.random(n) < r.uniform(0.1, 0.9)) * r.uniform(0.4, 1.7)
    ).round(1),
    "sex hormone": lambda r, z, n: np.exp(
        np.where(r.random(n) < 0.5, 6.1 + 0.35 * z, 3.1 + 0.55 * z)
    ).round(1),
}


def make_sound_columns(seed: int, *, is_wide: bool = False) -> Columns:
    """Draw 20 to 2,000 rows of 3 to 60 correlated columns, or of 1,500."""
    random = np.random.default_rng(seed)
    row_count = round(20 * 100 ** random.random())
    column_count = 1500 if is_wide else round(3 * 20 ** random.random())
    kinds = random.choice(list(DISTRIBUTIONS), random.integers(1, len(DISTRIBUTIONS)))
    factor, loading = random.normal(size=row_count), random.uniform(0, 0.95)
    missing_fraction = random.choice([0, 0, 0.05, 0.3])
    columns = {}
    for index in range(column_count):
        kind = random.choice(kinds)
        normal = loading * factor + np.sqrt(1 - loading**2) * random.normal(size=row_count)
        values = DISTRIBUTIONS[kind](random, normal, row_count).astype(float)
        values[random.random(row_count) < missing_fraction] = np.nan
        name = BASELINE_NAMES[index] if index < len(BASELINE_NAMES) else f"marker_{index}"
        columns[f"{kind}: {name}"] = values
    return columns


def find_errors(columns: Columns) -> set[str]:
    """Return a description of each finding that would stop a run."""
    errors = {
        f"{anomaly.kind} in {name.partition(':')[0]}"
        for name, anomalies in find_value_anomalies(columns).items()
        for anomaly in anomalies
    }
    if any(find_repeated_rows(list(columns.values()))):
        errors.add("repeated rows")
    return errors | {*find_post_baseline_headers(name.partition(": ")[2] for name in columns)}


def make_clinic_columns(random: np.random.Generator, row_count: int) -> Columns:
    columns = {
        "hippocampus": random.normal(3400, 420, row_count).round(),
        "tau": random.lognormal(5.5, 0.45, row_count).round(1),
        "MMSE": random.normal(27, 1.8, row_count).round().clip(max=30),
        "FAQ": random.gamma(1.2, 4, row_count).round().clip(max=30),
        "age": random.normal(73, 7, row_count).round(1),
        "smoker": random.random(row_count) < 0.3,
    }
    return {name: values.astype(float) for name, values in columns.items()}


#: The column, the number or fraction of its cells, and "=" with a code or "x" with a factor.
FAULTS = [
    *(("hippocampus", 1, "=", code) for code in (999, -4)),
    *(("tau", 1, "=", code) for code in (-4, 9999)),
    ("tau", 0.05, "=", 999),
    *(("MMSE", 1, "=", code) for code in (88, -1)),
    *(("FAQ", count, "=", 99) for count in (1, 2)),
    *(("smoker", 1, "=", code) for code in (9, -1)),
    *(("hippocampus", 0.3, "x", factor) for factor in (0.001, 10)),
    *(("tau", fraction, "x", factor) for fraction in (0.3, 0.05) for factor in (10, 100)),
    *(("hippocampus", 1, "x", factor) for factor in (10, 0.1, 1000)),
    *(("tau", 1, "x", factor) for factor in (10, 100, 1000, 0.001)),
    *((name, 1, "x", 10) for name in ("age", "MMSE")),
]


def is_fault_detected(fault: tuple[str, float, str, float], row_count: int, seed: int) -> bool:
    name, amount, operation, operand = fault
    columns = make_clinic_columns(np.random.default_rng(seed), row_count)
    count = int(amount if amount >= 1 else max(2, amount * row_count))
    columns[name][:count] = operand * (columns[name][:count] if operation == "x" else 1)
    return name in find_value_anomalies(columns)


def are_repeats_detected(
    column_count: int, noise: float, fraction: float, row_count: int, seed: int
) -> bool:
    """`fraction` of the rows repeat others, with `noise` times the SD between people."""
    random = np.random.default_rng(seed)
    values, count = random.normal(size=(row_count, column_count)), max(1, int(fraction * row_count))
    values[-count:] = values[:count] + noise * random.normal(size=(count, column_count))
    return any(find_repeated_rows(list(random.permutation(values).T)))


def main(table_count: int) -> None:
    for is_wide, count in [(False, table_count), (True, table_count // 20)]:
        seeds = range(_FIRST_SEED, _FIRST_SEED + count)
        errors = [find_errors(make_sound_columns(seed, is_wide=is_wide)) for seed in seeds]
        print(f"{sum(map(bool, errors))} of {count} sound {'wide ' * is_wide}tables stop")
        print(dict(Counter(error for items in errors for error in items)))
    row_counts, seeds = (40, 300, 2000), range(table_count // 40)
    rates = {
        "{}, {} {} {}".format(*fault): [
            np.mean([is_fault_detected(fault, count, seed) for seed in seeds])
            for count in row_counts
        ]
        for fault in FAULTS
    }
    for repeats in [(30, 0.2, 0.5), (30, 0.5, 0.5), (30, 0.1, 0), (8, 0.2, 0.5), (3, 0.02, 0.5)]:
        rates["{} columns, noise {}, {} repeated".format(*repeats)] = [
            np.mean([are_repeats_detected(*repeats, count, seed) for seed in seeds[::2]])
            for count in row_counts
        ]
    print(pd.DataFrame(rates, row_counts).T.map("{:.0%}".format).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
