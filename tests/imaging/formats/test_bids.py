import pytest

from prodromal.cohort.bids import find_sidecars, read_sidecar
from prodromal.errors import InputError
from prodromal.imaging.formats.bids import read_bids


@pytest.fixture
def root(tmp_path):
    files = {
        "dataset_description.json": "{}",
        "participants.tsv": "participant_id\tgroup\tage\nsub-01\tpMCI\t71\nsub-02\tCN\tn/a\n",
        "sub-01/ses-M12/anat/sub-01_ses-M12_T1w.nii.gz": "",
        "sub-01/ses-M6/anat/sub-01_ses-M6_run-1_T1w.nii.gz": "",
        "sub-01/ses-M6/anat/sub-01_ses-M6_run-2_T1w.nii.gz": "",
        "sub-01/ses-M6/pet/sub-01_ses-M6_trc-a_pet.nii.gz": "",
        "sub-01/ses-M6/pet/sub-01_ses-M6_trc-a_pet.json": '{"TracerName": "FDG"}',
        "trc-a_pet.json": '{"TracerName": "other", "FrameDuration": [5]}',
        "trc-b_pet.json": '{"Units": "Bq/mL"}',
        "sub-02/sub-02_sessions.tsv": "session_id\tacq_time\nses-pre\t1901-01\nses-post\t1903-01\n",
        "sub-02/ses-pre/anat/sub-02_ses-pre_T1w.nii": "",
        "sub-02/ses-post/anat/sub-02_ses-post_T1w.nii": "",
        "sub-02/ses-post/pet/sub-02_ses-post_pet.nii": "",
        "sub-03/anat/sub-03_T1w.nii.gz": "",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    return tmp_path


def get_image_stems(cohort, role):
    return [path and path.name.split(".")[0] for path in cohort.get_image_paths(role)]


def test_each_subject_gets_the_first_session_and_no_later_pet(root):
    cohort = read_bids(root)
    assert get_image_stems(cohort, "t1") == [
        "sub-01_ses-M6_run-1_T1w",
        "sub-02_ses-pre_T1w",
        "sub-03_T1w",
    ]
    assert get_image_stems(cohort, "pet") == ["sub-01_ses-M6_trc-a_pet", None, None]
    assert list(cohort.people["group"]) == ["pMCI", "CN", ""]
    assert [note[-7:] for note in cohort.notes] == ["sub-01.", "sub-02."]


def test_a_session_can_be_named(root):
    assert get_image_stems(read_bids(root, session="M12"), "t1") == [
        "sub-01_ses-M12_T1w",
        None,
        None,
    ]
    with pytest.raises(InputError, match="ses-M99"):
        read_bids(root, session="M99")


def test_two_tracers_raise_unless_one_is_selected(root):
    (root / "sub-01/ses-M6/pet/sub-01_ses-M6_trc-11CPIB_pet.nii.gz").touch()
    with pytest.raises(InputError, match="FDG and PIB"):
        read_bids(root)
    assert get_image_stems(read_bids(root, tracer="FDG"), "pet")[0] == "sub-01_ses-M6_trc-a_pet"


def test_sidecar_inherits_from_matching_parent_sidecars(root):
    pet = read_bids(root).get_image_paths("pet")[0]
    assert read_sidecar(pet) == {"TracerName": "FDG", "FrameDuration": [5]}


def test_a_t1_does_not_inherit_the_data_sets_pet_sidecar(tmp_path):
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "pet.json").write_text('{"TracerName": "FDG"}')
    assert find_sidecars(tmp_path / "sub-01/anat/sub-01_T1w.nii.gz") == []
    assert find_sidecars(tmp_path / "sub-01/pet/sub-01_pet.nii.gz") == [tmp_path / "pet.json"]
