import nibabel
import numpy as np
import pytest
from nilearn import datasets

from prodromal.errors import InputError
from prodromal.imaging.atlas import build_reference_mask, load_atlas
from prodromal.imaging.template import TEMPLATE_GRID, load_template


def test_template_matches_nilearn_in_world_space():
    nilearn_image = nibabel.load(datasets.GM_MNI152_FILE_PATH)
    point = np.array([-27, -20, -16])
    expected = (
        nilearn_image.get_fdata()[tuple((point - nilearn_image.affine[:3, 3]).astype(int))] / 255
    )
    assert TEMPLATE_GRID.shape == (181, 217, 181)
    assert load_template().grey.sample(point[:, None]) == pytest.approx([expected])


def test_aal_has_116_regions_in_the_named_hemispheres():
    atlas, x = load_atlas(), TEMPLATE_GRID.get_points()[0]
    full_mask = np.ones(TEMPLATE_GRID.shape, bool)
    centroids = atlas.sum_by_region(x, full_mask, 0) / atlas.sum_by_region(full_mask, full_mask, 0)
    assert len(set(atlas.names)) == 116
    for name, centroid in zip(atlas.names, centroids, strict=True):
        assert name.endswith("_left") == (centroid < 0) or name.startswith("vermis")


def test_aal_covers_more_grey_matter_than_with_its_header_affine():
    regions, grey = load_atlas().labels > 0, load_template().grey.data
    assert grey[regions].sum() > 1.02 * grey[np.roll(regions, (1, 1), (1, 2))].sum()


def test_pons_mask_is_in_parenchyma_and_outside_every_region():
    pons, template = build_reference_mask("pons"), load_template()
    assert 3500 < pons.sum() < 4500
    assert template.t1.data[pons].min() > 0.75
    assert not load_atlas().labels[pons].any()


def test_region_emptied_by_resampling_keeps_its_name_and_is_nan(save_image):
    labels = np.zeros((40, 40, 40), np.int16)
    labels[:10], labels[21, 21, 21], labels[30:] = 3, 50, 1007  # 50 lies between template voxels
    path = save_image(nibabel.Nifti1Image(labels, np.diag([0.5, 0.5, 0.5, 1])), "custom.nii.gz")
    path.with_name("custom.tsv").write_text("index\tname\n3\tFirst Part_L\n50\ttiny\n")
    atlas = load_atlas(path)
    sizes = atlas.sum_by_region(np.ones(TEMPLATE_GRID.shape), np.ones(TEMPLATE_GRID.shape, bool), 0)
    assert atlas.names == ("first_part_left", "tiny", "region_1007")
    assert sizes == pytest.approx([2000, np.nan, 2000], nan_ok=True)


@pytest.mark.parametrize(("value", "origin", "cause"), [(0.5, 0, "whole-number"), (1, 400, "MNI")])
def test_invalid_atlas_raises(save_image, value, origin, cause):
    affine = nibabel.affines.from_matvec(np.eye(3), [origin] * 3)
    with pytest.raises(InputError, match=cause):
        load_atlas(save_image(nibabel.Nifti1Image(np.full((9, 9, 9), value, "f4"), affine)))
