import pytest

from prodromal.cohort.validation.header_rules import (
    find_post_baseline_headers,
    is_post_baseline_header,
)

POST_BASELINE_HEADERS = """
clinical.mmse_m24, mmse_y2, mmse_y1, clinical.mmse_v3, clinical.mmse_t2, mmse_wave3, mmse_2yr,
last_mmse, LastMMSE, followup_months, Follow.up.months, clinical.mmse_year2, Time.to.conversion,
MMSE (24 months), MMSE at 2 years, mmse_24m, mmse_18mo, m24_mmse, clinical.y2_moca, mmse_visit2,
mri.hippocampus_m12, mri.hippocampus_v2, csf.tau_t2, ravlt_total_t2, mmse_fu, mmse_fu2, futime,
time_to_event, Months to progression, years_to_dementia, Converted ever, n_visits, agedem,
age_at_death, mmse_change, mmse_slope, delta_mmse, final_dx, days in study, cdr_month_36,
mri.wmh_t2_m24, mmse_m06, mmse_w2, MMSE_T3, survival_time, event_time, mmse_week52, mmse_tp2
"""
BASELINE_HEADERS = """
mri.wmh_t2, B2M, A2M, plasma.B2M, t1_snr, trails_b_time, mri.t2_lesion_volume, mri.hippocampus_t2,
mmse_bl, mmse_m0, mmse_m00, mmse_v1, mmse_t0, mmse_t1, mmse_wave1, education_years, adas13, apoe4,
ACE_CD143_Angiotensin_Converti, Angiotensin-converting enzyme, Proprotein convertase 9, beta_2m,
Programmed cell death 1 ligand 1, Death receptor 6, Survivin, eeg.delta_power, Delta-like 1,
raven_progressive_matrices, white_matter_changes, ravlt_learning_slope, ravlt_t3, free_t4, blood.t3,
total_t4, lh_V2_thickness, mri.left_m1, bmi_kg_m2, egfr_ml_min_1.73m2, walk_6m, gait_speed_4m,
falls_last_year, falls_past_12_months, father_age_at_death, cvd_risk_10yr, time_to_peak, x.v3, V12,
reaction_time, vitamin_b12, ptau_217, mri.3rd_ventricle, Pyruvate kinase M2, eeg.alpha_t3, IGHV3-7,
years_since_last_stroke, symptom_duration_months, mri.t1_t2_ratio, pack_years, subjective_decline
"""


def split_headers(text):
    return [header.strip() for header in text.split(",")]


@pytest.mark.parametrize("header", split_headers(POST_BASELINE_HEADERS))
def test_post_baseline_header_is_detected(header):
    assert is_post_baseline_header(header)


def test_baseline_headers_are_not_detected():
    assert list(filter(is_post_baseline_header, split_headers(BASELINE_HEADERS))) == []


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (["mri.hippocampus_t1", "mri.hippocampus_t2"], {"mri.hippocampus_t2": "t2"}),
        (["mri.hippocampus", "mri.hippocampus_t2"], {"mri.hippocampus_t2": "t2"}),
        (["mri.snr_t1", "mri.snr_t2", "mri.wmh", "mri.wmh_t2"], {}),
        (["mmse_t0", "mmse_t1"], {"mmse_t1": "t1"}),
        (["mmse_bl", "mmse_24"], {"mmse_24": "24"}),
        ([f"region_{index}" for index in range(30)], {}),
        (["mmse", "mmse_m1"], {"mmse_m1": "m1"}),
    ],
)
def test_ambiguous_marker_depends_on_the_other_headers(headers, expected):
    assert find_post_baseline_headers(headers) == expected
