"""All rows are invented."""

import numpy as np
import pytest

from prodromal import InputError

MERGED = """
RID,PTID,VISCODE,SITE,EXAMDATE,DX_bl,DX,AGE,PTGENDER,PTEDUCAT,ABETA,PTAU,MMSE,Hippocampus,ICV,Years_bl
1,999_S_0001,m12,999,2011-01-12,LMCI,Dementia,71.5,Male,16,,,21,5000,1500000,1
1,999_S_0001,bl,999,2010-01-10,LMCI,MCI,71.5,Male,16,>1700,<8,27,6000,1500000,0
1,999_S_0001,m06,999,2010-07-11,LMCI,MCI,71.5,Male,16,,,25,,,0.5
10002,999_S_10002,bl,999,2010-02-01,SMC,CN,68,Female,-4,900,20,-1, ,1400000,0
10002,999_S_10002,m36,999,2013-01-05,SMC,CN,68,Female,-4,800,21,29,7000,1400000,3
3,999_S_0003,bl,999,2010-03-01,EMCI,,80,Female,12,,,28,,,0
3,999_S_0003,m24,999,2012-03-01,EMCI,MCI to Dementia,80,Female,12,,,22,,,2
"""
VISIT_ROWS = [
    "1,bl,2010-01-10",
    "1,y1,2011-01-12",
    "2,m108,2019-01-01",
    "2,sc,2010-01-01",
    "2,nv,",
]
VISIT_ROWS += ["3,bl,2010-01-01", "3,m12,2011-01-01"]


def make_diagnostic_summary(header, codes):
    rows = [f"{row},{code}" for row, code in zip(VISIT_ROWS, codes, strict=True)]
    return "\n".join([f"RID,VISCODE,EXAMDATE,{header}", *rows])


DXSUM = make_diagnostic_summary("DIAGNOSIS", [2, 3, 2, 2, -4, 1, 1])


def test_the_merged_table_is_labelled_by_each_visits_diagnosis(build_from_text):
    built = build_from_text(MERGED)
    assert built.groups == {"999_S_0001": "pMCI", "999_S_0003": "pMCI", "999_S_10002": "sSCD"}
    first = built.rows.loc["999_S_0001"]
    assert (first["clinical.mmse"], first["demographics.sex"], first["site"]) == (27, "male", "999")
    assert (first["mri.hippocampus"], first["mri.etiv"]) == (0.004, 1500)


def test_assay_limits_are_values_and_are_counted(build_from_text):
    built = build_from_text(MERGED)
    assert list(built.rows.loc["999_S_0001", ["csf.abeta42_elecsys", "csf.ptau_elecsys"]]) == [
        1700,
        8,
    ]
    assert "1 in 'ABETA', such as '>1700'" in built.summary


def test_missing_codes_and_late_measurements_are_missing(build_from_text):
    person = build_from_text(MERGED).rows.loc["999_S_10002"]
    assert person[["demographics.education", "clinical.mmse", "mri.hippocampus"]].isna().all()


@pytest.mark.parametrize(
    "table",
    [
        DXSUM,
        make_diagnostic_summary("DXCURREN", [2, 3, 2, 2, -4, 1, 1]),
        make_diagnostic_summary("DXCHANGE", [2, 5, 2, 2, -4, 1, 1]),
        make_diagnostic_summary(
            "DXCURREN,DXCHANGE,DIAGNOSIS", ["2,,", ",5,", ",,2", "2,-4,", ",,", "1,,", ",1,"]
        ),
        make_diagnostic_summary("DIAGNOSIS", ["MCI", "Dementia", "MCI", "MCI", "NA", "CN", "CN"]),
        make_diagnostic_summary("DX", ["MCI", "Dementia", "MCI", "MCI", "", "NL", "NL"]),
        DXSUM.lower(),
    ],
)
def test_every_release_gives_equal_labels_from_dates(build_from_text, table):
    built = build_from_text(table)
    assert built.groups == {"1": "pMCI", "2": "sMCI", "3": "CN"}
    assert list(built.rows["months"]) == [12.1, 108, 12]


def test_a_code_that_adni_does_not_use_is_an_error(build_from_text):
    with pytest.raises(InputError, match="row 2, column 'DIAGNOSIS': 4 is none of the codes"):
        build_from_text(make_diagnostic_summary("DIAGNOSIS", [4, 3, 2, 2, 2, 1, 1]))


def test_time_counts_from_the_baseline_visit_and_failed_screening_is_accounted_for(build_from_text):
    built = build_from_text("""
        RID,VISCODE,VISCODE2,EXAMDATE,DIAGNOSIS
        1,v01,sc,2009-10-01,2
        1,v03,bl,2010-01-01,2
        1,v11,m12,,3
        2,f,f,2010-01-01,2
    """)
    assert list(built.rows.loc["1", ["group", "months"]]) == ["pMCI", 12]
    assert built.people.loc["2", "left_out"] == "no diagnosis"


def test_the_summary_adds_the_cause_of_dementia_to_the_merged_table(build_from_text):
    causes = """
        RID,VISCODE2,EXAMDATE,DIAGNOSIS,DXDDUE
        1,bl,2010-01-08,2,-4
        1,m12,2011-01-15,3,2
        10002,bl,2010-01-28,1,
    """
    built = build_from_text(causes, MERGED)
    assert list(built.rows.loc["999_S_0001", ["group", "converted"]]) == ["MCI", 2]
    assert built.groups["999_S_10002"] == "sSCD"
    assert build_from_text(MERGED, causes, any_dementia=True).groups["999_S_0001"] == "pMCI"


FREESURFER = """
RID,VISCODE,EXAMDATE,RUNDATE,OVERALLQC,TEMPQC,LHIPQC,ST10CV,ST29SV,ST24CV,ST24TA,ST24TS
1,sc,2009-12-20,2012-01-01,Pass,Pass,Pass,1000000,3000,2000,3.1,0.5
1,sc,2009-12-20,2013-01-01,Fail,Fail,Fail,900000,1,1,1,0.5
2,sc,2010-01-01,2012-01-01,Partial,Fail,Pass,2000000,3000,2000,3.2,0.5
3,m12,2011-01-01,2012-01-01,Pass,Pass,Pass,1000000,3000,2000,3.3,0.5
"""


def test_freesurfer_values_pass_quality_control_and_are_adjusted(build_from_text):
    rows = build_from_text(DXSUM, FREESURFER).rows
    np.testing.assert_allclose(rows["mri.hippocampus_left"], [0.003, 0.0015, np.nan])
    np.testing.assert_allclose(rows["mri.entorhinal_left"], [0.002, np.nan, np.nan])
    np.testing.assert_allclose(rows["mri.st24ta"], [3.1, np.nan, np.nan])


def test_numbered_regions_of_two_freesurfer_tables_are_not_pooled(build_from_text):
    features = build_from_text(DXSUM, FREESURFER, FREESURFER).features
    assert {"mri.st24ta_1", "mri.st24ta_2", "mri.hippocampus_left"} <= set(features)


def test_fdg_is_the_region_over_its_reference(build_from_text):
    fdg = """
        RID,VISCODE2,EXAMDATE,ROINAME,MEAN
        1,bl,2010-01-20,MetaROI,1.5
        1,bl,2010-01-20,Top50PonsVermis,1.25
        2,bl,2010-01-20,MetaROI,1.5
    """
    np.testing.assert_allclose(
        build_from_text(DXSUM, fdg).rows["pet.fdg_metaroi"], [1.2, np.nan, np.nan]
    )
    regions = "RID,VISCODE2,EXAMDATE,ROINAME,ROILAT,MEAN\n1,bl,2010-01-20,Angular,Left,1.1"
    assert build_from_text(DXSUM, regions).rows.loc["1", "pet.fdg_angular_left"] == 1.1


def test_two_csf_assays_are_not_pooled(build_from_text):
    alzbio = """
        RID,VISCODE,DRAWDTE,BATCH,ABETA,TAU,ABETA_RAW
        1,bl,2010-01-11,UPENNBIOMK,140,90,150
        1,bl,2010-01-11,MEDIAN,145,91,
    """
    elecsys = """
        RID,VISCODE2,EXAMDATE,ABETA42,TAU,PTAU,COMMENT
        2,bl,2010-01-11,900,,,"PTau<8"
    """
    batch = "RID,VISCODE2,EXAMDATE,BATCH,ABETA,TAU\n3,bl,2010-01-11,UPENNBIOMK9,>1700,200"
    rows = build_from_text(DXSUM, alzbio, elecsys, batch).rows
    np.testing.assert_array_equal(rows["csf.abeta42_alzbio3"], [145, np.nan, np.nan])
    np.testing.assert_array_equal(rows["csf.abeta42_elecsys"], [np.nan, 900, 1700])
    np.testing.assert_array_equal(
        rows.loc["2", ["csf.tau_elecsys", "csf.ptau_elecsys"]].astype(float), [np.nan, 8]
    )


def test_demographics_genotype_and_any_other_table_join(build_from_text):
    people = "RID,VISCODE,VISDATE,PTGENDER,PTDOB\n1,sc,2009-12-01,2,03/1940\n1,init,2015-01-01,-4,"
    genes = "RID,PTID,GENOTYPE\n1,999_S_0001,3/4\n2,999_S_0002,4/4"
    other = "RID,PTID,VISCODE2,VISDATE,TOTAL13\n1,999_S_0001,bl,2010-01-10,-4\n2,999_S_0002,sc,,14"
    rows = build_from_text(DXSUM, people, genes, other, modality={"clinical": "TOTAL13"}).rows
    assert list(rows.loc["1", ["demographics.sex", "demographics.age"]]) == ["female", 69.5]
    np.testing.assert_array_equal(rows["genetics.apoe4"], [1, 2, np.nan])
    np.testing.assert_array_equal(rows["clinical.total13"], [np.nan, 14, np.nan])


@pytest.mark.parametrize(
    ("header", "first", "later", "options"),
    [
        ("Seen", "2010-01-01", "2014-01-01", {"date_column": "Seen"}),
        ("date", "2010-01-01", "2014-01-01", {}),
        ("Years_bl", 0, 4, {}),
        ("Month_bl", 0, 47.9, {}),
    ],
)
def test_the_time_of_a_visit_overrides_its_code(build_from_text, header, first, later, options):
    built = build_from_text(
        f"RID,VISCODE,{header},DX\n1,bl,{first},MCI\n1,m36,{later},Dementia", **options
    )
    assert list(built.rows.loc["1", ["group", "months"]]) == ["MCI", 48]


def test_a_column_added_to_a_study_table_is_used_or_raises(build_from_text):
    table = "RID,VISCODE,DX,plasma.nfl,Died\n1,bl,MCI,20.5,2011-01-01"
    assert build_from_text(table).features == ["plasma.nfl"]
    with pytest.raises(InputError, match="'Died': `death_column` does not apply"):
        build_from_text(table, death_column="Died")


@pytest.mark.parametrize(
    "table",
    [
        "RID,VISCODE,DIAGNOSIS\n1,bl,2\n1,m12,3",
        "RID,VISCODE,VISDATE,DIAGNOSIS\n1,bl,2010-01-01,2\n1,y1,2011-01-01,3",
        "RID,EXAMDATE,DXCHANGE\n1,2010-01-01,2\n1,2011-01-01,5",
        "Phase,RID,EXAMDATE,DIAGNOSIS\nADNI3,1,2010-01-01,2\nADNI3,1,2011-01-01,3",
    ],
)
def test_an_extract_of_a_few_columns_is_recognised(build_from_text, table):
    built = build_from_text(table)
    assert built.groups == {"1": "pMCI"}


def test_a_biomarker_table_may_have_only_the_ptid(build_from_text):
    csf = "PTID,VISCODE2,ABETA42,TAU\n999_S_0001,bl,900,200"
    assert "csf.tau_elecsys" in build_from_text("RID,VISCODE,DX\n1,bl,MCI", csf).features


def test_codes_under_similar_headers_raise_until_declared(build_from_text):
    with pytest.raises(InputError, match=r"`diagnosis=\{'MEANING': '2'\}`"):
        build_from_text("RID,Exam date,Diagnosis\n1,2010-01-01,2")


def test_dates_of_birth_and_death_are_not_compared_with_time_since_baseline(build_from_text):
    visits = "RID,VISCODE,Years_bl,DX\n1,bl,0,MCI\n1,m36,3,MCI"
    assert build_from_text(visits, "RID,PTGENDER,PTDOBYY\n1,1,1940").features == [
        "demographics.sex"
    ]
    with pytest.raises(InputError, match="has dates of death, but the diagnoses have no dates"):
        build_from_text(visits, "RID,death date\n1,2015-01-01")


CURRENT_DXSUM = """
    PHASE,RID,VISCODE2,EXAMDATE,DIAGNOSIS,DXDDUE
    ADNI4,1,bl,2024-01-10,{mci},
    ADNI4,1,m12,2025-01-10,{dementia},{other}
    ADNI4,2,bl,2024-01-10,{mci},
    TEAM,2,,2026-06-01,10,
    ADNI4,3,bl,2024-01-10,{mci},
"""
CODED_DXSUM = CURRENT_DXSUM.format(mci=2, dementia=3, other=2)


def test_decoded_words_give_the_same_labels_and_code_10_is_no_diagnosis(build_from_text):
    words = {"mci": "MCI", "dementia": "Dementia", "other": "Dementia due to other etiology"}
    for table in (CODED_DXSUM, CURRENT_DXSUM.format(**words)):
        rows = build_from_text(table).rows
        assert rows[["months", "converted"]].to_numpy().tolist() == [[12, 2], [0, 0], [0, 0]]


def test_pet_tables_give_centiloids_and_a_ratio_for_each_tracer(build_from_text):
    table = """
        RID,SCANDATE,PROCESSDATE,qc_flag,TRACER,{},LEFT_HIPPOCAMPUS_VOLUME,LEFT_VENTRALDC_VOLUME
        1,2024-01-12,2025-05-01,2,{},{},5000,4000
        2,2024-01-12,2025-05-01,1,{},{},5000,4000
        3,2024-01-12,2025-05-01,-1,{},{},5000,4000
    """
    amyloid = table.format("CENTILOIDS", "FBP", -4, "FBB", -1, "FBP", 400)
    tau = table.format("META_TEMPORAL_SUVR", "FTP", 1.2, "MK6240", 1.9, "FTP", 5)
    built = build_from_text(CODED_DXSUM, amyloid, tau)
    tau_features = ["tau.meta_temporal_av1451", "tau.meta_temporal_mk6240"]
    assert built.features == ["amyloid.centiloids", *tau_features]
    expected = [[-4, 1.2, np.nan], [-1, np.nan, 1.9], [np.nan] * 3]
    np.testing.assert_array_equal(built.rows[built.features], expected)


def test_plasma_markers_and_scores_are_features_by_default(build_from_text):
    header = "RID,VISCODE2,EXAMDATE"
    plasma = f"{header},NfL_Q,NfL_F\n1,bl,2024-01-10,20,-4\n2,bl,2024-01-10,-5,25"
    faq = f"{header},FAQTOTAL,HAS_QC_ERROR\n1,bl,2024-01-10,3,0\n2,bl,2024-01-10,4,1"
    built = build_from_text(CODED_DXSUM, plasma, faq)
    assert built.features == ["clinical.faq", "plasma.nfl_fujirebio", "plasma.nfl_quanterix"]
    expected = [[3, np.nan, 20], [np.nan, 25, np.nan], [np.nan] * 3]
    np.testing.assert_array_equal(built.rows[built.features], expected)
    declared = build_from_text(CODED_DXSUM, plasma, modality={"blood": "NfL_Q"})
    np.testing.assert_array_equal(declared.rows["blood.nfl_q"], [20, np.nan, np.nan])
