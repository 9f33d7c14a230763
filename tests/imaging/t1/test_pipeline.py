from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from prodromal.imaging.template import load_template


def test_volumes_are_near_the_truth(phantom, healthy_subject):
    assert healthy_subject.t1.verdict == "pass"
    for name, tolerance in {"intracranial_ml": 0.04, "grey_ml": 0.1, "white_ml": 0.15}.items():
        assert healthy_subject.t1.features[name] == pytest.approx(
            phantom.true_volumes[name], rel=tolerance
        )


def test_the_grey_matter_map_sums_to_the_grey_matter(healthy_subject):
    total = healthy_subject.t1.images["grey"].data.sum() / 1000
    assert total == pytest.approx(healthy_subject.t1.features["grey_ml"], rel=0.01)


def test_aligned_t1_is_bias_corrected_and_skull_stripped(healthy_subject):
    image, template = healthy_subject.t1.images["t1"].data, load_template()
    white = ndimage.binary_erosion(template.white.data > 0.95, iterations=3)
    left, right = (np.median(image[half][white[half]]) for half in (np.s_[:80], np.s_[100:]))
    assert (left, right) == pytest.approx((0.8, 0.8), abs=0.02)
    assert not image[~ndimage.binary_dilation(template.brain.data, iterations=12)].any()


def test_ras_and_las_storage_agree_on_left_and_right(
    phantom, healthy_subject, save_image, make_pipeline
):
    image = replace(phantom, marker=True).make_t1()
    flipped = image.as_reoriented([[0, -1], [1, 1], [2, 1]])
    assert nibabel.aff2axcodes(flipped.affine) == tuple("LAS")
    ras, las = (pd.Series(make_pipeline(save_image(item)).t1.features) for item in (image, flipped))
    assert las.to_numpy() == pytest.approx(ras.to_numpy(), rel=1e-3)
    ratios = las / pd.Series(healthy_subject.t1.features)
    assert ratios["mri.hippocampus_left"] < 0.85
    assert ratios["mri.hippocampus_right"] == pytest.approx(1, abs=0.03)


def test_a_stripped_t1_gives_the_whole_heads_volumes(
    phantom, healthy_subject, save_image, make_pipeline
):
    stripped = make_pipeline(save_image(phantom.make_t1(stripped=True))).t1
    assert stripped.verdict == "pass"
    for name in ("intracranial_ml", "grey_ml", "mri.hippocampus_left"):
        assert stripped.features[name] == pytest.approx(healthy_subject.t1.features[name], rel=0.03)


def test_atrophy_lowers_grey_matter_but_not_intracranial_volume(
    phantom, healthy_subject, save_image, make_pipeline
):
    atrophied = replace(phantom, atrophy=True)
    scan = make_pipeline(save_image(atrophied.make_t1())).t1
    ratios = pd.Series(scan.features) / pd.Series(healthy_subject.t1.features)
    assert scan.verdict == "pass"
    assert ratios["intracranial_ml"] == pytest.approx(1, abs=0.02)
    expected_ratio = atrophied.true_volumes["grey_ml"] / phantom.true_volumes["grey_ml"]
    assert expected_ratio < 0.9
    assert ratios["grey_ml"] == pytest.approx(expected_ratio, abs=0.04)
    # The networks' image still shows the large ventricles.
    centre = np.s_[60:120, 80:150, 75:105]
    fluid = [(item.images["t1"].data[centre] < 0.4).sum() for item in (healthy_subject.t1, scan)]
    assert fluid[1] > 2 * fluid[0]


@pytest.mark.parametrize("fault", ["noise", "pet", "amyloid", "t2", "upside down", "cut off"])
def test_invalid_t1_fails_with_a_reason(phantom, save_image, make_pipeline, fault):
    t1 = phantom.make_t1()
    data, inside = t1.get_fdata(), phantom.tissue_maps[0] <= 3
    images = {
        "noise": np.random.default_rng(0).random(data.shape),
        "pet": ndimage.gaussian_filter(phantom.make_uptake(), 1.3),
        "amyloid": ndimage.gaussian_filter(phantom.make_uptake(grey=1, white=2.2), 1.3),
        "t2": np.where(inside, 1000 - data, data),
        "upside down": data[:, ::-1, ::-1],
        "cut off": data[:, :, :62],
    }
    scan = make_pipeline(save_image(nibabel.Nifti1Image(images[fault], t1.affine))).t1
    assert (scan.verdict, scan.features, scan.images) == ("fail", {}, {})
    assert "brain" in scan.checks[0].reason
