import numpy as np
import pytest

from prodromal import InputError

LOG = """
subject,date,diagnosis
A1,2020-01-15,MCI
B2,2020-01-15,MCI
"""
ASEG = """
Measure:volume,Left-Hippocampus,Left-Thalamus-Proper,5th-Ventricle,BrainSegVolNotVent,lhSurfaceHoles,BrainSegVol-to-eTIV,EstimatedTotalIntraCranialVol
A1,3000.0,6000.0,0.0,900000.0,20,0.7,1500000.0
B2,0.0,5000.0,0.0,800000.0,30,0.8,1000000.0
""".strip()
APARC = "{0}h.aparc.thickness\t{0}h_entorhinal_thickness\tBrainSegVolNotVent\teTIV\n"
APARC += "A1\t3.25\t900000.0\t1500000.0"


def test_tables_that_share_etiv_give_one_and_a_zero_is_missing(build_from_text):
    built = build_from_text(LOG, ASEG, APARC.format("l"), APARC.format("r"))
    assert built.features == [
        *("mri.5th_ventricle", "mri.brainsegvolnotvent", "mri.entorhinal_thickness_left"),
        *(
            "mri.entorhinal_thickness_right",
            "mri.etiv",
            "mri.hippocampus_left",
            "mri.thalamus_left",
        ),
    ]
    np.testing.assert_allclose(built.rows["mri.hippocampus_left"], [0.002, np.nan])
    assert built.rows.loc["A1", "mri.entorhinal_thickness_left"] == 3.25


def test_the_accumbens_area_is_a_volume_and_a_surface_area_is_not(build_from_text):
    table = "Measure:volume,Left-Accumbens-area,lh_cuneus_area,eTIV\nA1,500,1400,1000000"
    row = build_from_text(LOG, table).rows.loc["A1"]
    assert list(row[["mri.accumbens_area_left", "mri.cuneus_area_left"]]) == [0.0005, 1400]


def test_spaces_r_names_and_a_transposed_table_read_the_same(build_from_text):
    rows = [line.split(",") for line in ASEG.splitlines()]
    transposed = "\n".join(map("\t".join, zip(*rows, strict=True)))
    for table in (ASEG.replace(",", " "), ASEG.replace("-", "."), transposed):
        assert build_from_text(LOG, table).rows.equals(build_from_text(LOG, ASEG).rows)


def test_volumes_take_the_head_size_of_another_table(build_from_text):
    volumes = "lh.aparc.volume,lh_entorhinal_volume\nA1,1500"
    assert build_from_text(LOG, volumes, ASEG).rows.loc["A1", "mri.entorhinal_volume_left"] == 0.001
    assert "not adjusted" in build_from_text(LOG, volumes).summary


def test_only_regions_become_features_and_the_user_may_call_them_pet(build_from_text):
    table = "subject,Left-Hippocampus,Left-Study\nA1,1.25,1"
    assert build_from_text(LOG, table).features == ["mri.hippocampus_left"]
    assert build_from_text(LOG, table, modality={"pet": "*campus"}).features == [
        "pet.left-hippocampus"
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("head", [",eTIV", ""])
def test_a_whole_atlas_reads_without_warnings(build_from_text, head):
    headers = ",".join(f"lh_r{number}_volume" for number in range(150)) + head
    table = f"lh.aparc.volume,{headers}\nA1" + ",1500000" * (headers.count(",") + 1)
    assert build_from_text(LOG, table, ASEG).rows.loc["A1", "mri.r149_volume_left"] == 1


def test_directory_names_give_the_session(build_from_text):
    table = """
        Measure:volume,Left-Hippocampus,eTIV
        sub-A1_ses-M012,1000,1000000
        sub-A1_ses-M000,3000,1000000
        B2_m24,2000,1000000
    """
    np.testing.assert_allclose(
        build_from_text(LOG, table).rows["mri.hippocampus_left"], [0.003, np.nan]
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("Measure:volume,Left-Hippocampus\n0,3000\n1,3100", "--subjects"),
        ("Measure:mean,Left-Hippocampus\nA1,70", "not volumes"),
        ("Measure:volume,Left-Hippocampus\nA1_bl.long.A1,3000", "later scans"),
    ],
)
def test_unsuitable_freesurfer_tables_raise(build_from_text, table, message):
    with pytest.raises(InputError, match=message):
        build_from_text(LOG, table)


@pytest.mark.parametrize("corner", ["Measure volume", "subject"])
def test_headers_retyped_with_spaces_give_the_same_features(build_from_text, corner):
    headers = (
        f"{corner},Left Hippocampus,Left Thalamus Proper,5th Ventricle,Brain Seg Vol Not Vent,"
    )
    headers += "lh Surface Holes,Brain Seg Vol to eTIV,Estimated Total Intra Cranial Vol"
    built = build_from_text(LOG, "\n".join([headers, *ASEG.splitlines()[1:]]))
    assert built.rows.equals(build_from_text(LOG, ASEG).rows)
    assert "Not read: lh Surface Holes." in built.summary


def test_synthseg_volumes_are_divided_by_total_intracranial(build_from_text):
    volumes = "subject,total intracranial,left hippocampus\nA,1500000,3000"
    rows = build_from_text("subject,date,diagnosis\nA,2020-01-01,MCI", volumes).rows
    assert list(rows.loc["A", ["mri.etiv", "mri.hippocampus_left"]]) == [1500, 0.002]
