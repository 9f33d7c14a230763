"""Recalibration on another cohort: every pattern, every horizon, and few events."""

import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal import InputError


def make_clinic(row_count, seed, *, log_hazard=0.0, pet_shift=0.0, shape=1.0):
    """Weibull times with the given `shape`, followed for 130 months. The window is 36."""
    rng = np.random.default_rng(seed)
    mri, noise = rng.normal(size=(2, row_count))
    pet = 0.4 * mri + noise
    hazard = 0.5 * np.exp(0.3 * mri + pet + log_hazard)
    months = 36 * (rng.exponential(1 / hazard)) ** (1 / shape)
    return pd.DataFrame(
        {
            "subject": [f"S{seed}-{number}" for number in range(row_count)],
            "group": np.where(months <= 36, "pMCI", "sMCI"),
            "months": months.clip(0.1, 130),
            "converted": 1 * (months < 130),
            "window": 36,
            "mri.a": 20 + mri,
            "pet.b": 20 + pet + pet_shift,
        }
    )


def select_events(table, event_count):
    """Return the first rows, up to `event_count` conversions within the window."""
    return table[(table["group"] == "pMCI").cumsum() <= event_count]


@pytest.fixture(scope="module")
def models():
    table = make_clinic(500, 0)
    return {
        method: prodromal.train(table, method=method, jobs=1, quiet=True)
        for method in ("auto", "cox")
    }


@pytest.mark.parametrize("method", ["auto", "cox"])
@pytest.mark.parametrize("row_count", [190, 800])
@pytest.mark.parametrize("shift", [{"log_hazard": -1.5}, {"pet_shift": 1.0}])
def test_the_mean_risk_holds_with_a_hidden_modality(models, method, row_count, shift):
    clinic = make_clinic(row_count, 1, **shift)
    model = prodromal.recalibrate(models[method], clinic)
    complete = model.predict(clinic)["risk"].mean()
    assert complete == pytest.approx((clinic["group"] == "pMCI").mean(), abs=0.03)
    for modality in ("pet", "mri"):
        risks = model.predict(clinic, hide=[modality])["risk"]
        assert risks.mean() == pytest.approx(complete, abs=0.02)


def test_cox_matches_every_horizon_when_the_hazard_has_another_shape(models):
    clinic = make_clinic(800, 1, shape=0.4, log_hazard=-0.7)
    risks = prodromal.recalibrate(models["cox"], clinic).predict(clinic)
    for months in (12, 36, 60, 120):
        observed = (clinic["months"] <= months).mean()
        assert risks[f"risk_{months}m"].mean() == pytest.approx(observed, abs=0.02)


def test_few_events_update_only_the_level(models):
    clinic, model = select_events(make_clinic(300, 1, log_hazard=-1.5), 12), models["auto"]
    recalibrated = prodromal.recalibrate(model, clinic)
    before, after = model.predict(clinic), recalibrated.predict(clinic)
    assert recalibrated.training.recalibrated_parameters == ["level"]
    assert recalibrated.calibration.slope == model.calibration.slope
    assert after["risk"].mean() == pytest.approx((clinic["group"] == "pMCI").mean())
    assert after["predicted"].equals(before["predicted"])


@pytest.mark.parametrize("method", ["auto", "cox"])
def test_fewer_than_ten_events_raise(models, method):
    clinic = select_events(make_clinic(300, 1, log_hazard=-1.5), 8)
    with pytest.raises(InputError, match=r"it has 8 people .* needs 10"):
        prodromal.recalibrate(models[method], clinic)
