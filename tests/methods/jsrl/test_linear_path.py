import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from prodromal.imaging.network_grid import load_template_t1
from prodromal.methods.jsrl.linear_path import LinearPath, _RidgeRegression


@pytest.mark.parametrize("shape", [(12, 40), (30, 4)])
def test_the_ridge_and_its_leave_one_out_predictions_equal_scikit_learns(shape):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=shape), rng.normal(size=shape[0])
    features, targets = features / features.std(axis=0), targets - targets.mean()
    coefficients, predictions = _RidgeRegression(features).solve(targets)
    oracle = Ridge(alpha=shape[1])
    np.testing.assert_allclose(coefficients, oracle.fit(features, targets).coef_, atol=1e-4)
    expected = cross_val_predict(oracle, features, targets, cv=LeaveOneOut())
    np.testing.assert_allclose(predictions, expected, atol=1e-3)


@pytest.mark.parametrize("resolution", [2, 4])
def test_maps_ignore_the_images_scale_and_offset(resolution):
    path, volume = LinearPath(resolution), torch.tensor(load_template_t1(resolution))
    volume = volume / volume.max()
    maps = path.compute_maps(volume)
    assert maps.shape == path.map_weight.shape
    torch.testing.assert_close(path.compute_maps(1.7 * volume - 1), maps, atol=2e-3, rtol=0)


@pytest.fixture(scope="module")
def subjects():
    """Noisy templates, of which every second one is darker in one region."""
    rng, labels = np.random.default_rng(0), np.arange(80) % 2 == 1
    images = load_template_t1(4) / load_template_t1(4).max() * rng.normal(1, 0.03, (80, 36, 44, 36))
    images[labels, 8:13, 18:24, 10:15] *= 0.9
    volumes, path = torch.tensor(images, dtype=torch.float32), LinearPath(4)
    return volumes, np.array([path.compute_maps(volume).numpy() for volume in volumes]), labels


def compute_held_out_scores(subjects, labels, context):
    (volumes, maps, _), path = subjects, LinearPath(4, context.shape[1])
    path.fit(maps[:40], context[:40], labels[:40], np.arange(40) < 16)
    return path(torch.zeros(40), volumes[40:, None], torch.tensor(context[40:]).float()).numpy()


def test_a_planted_difference_is_found_in_held_out_subjects(subjects):
    labels = subjects[2]
    scores = compute_held_out_scores(subjects, labels, np.empty((80, 0)))
    np.testing.assert_array_equal(scores > 0, labels[40:])


def test_labels_unrelated_to_the_images_give_small_scores_and_follow_the_context(subjects):
    labels = np.arange(80) // 2 % 2 == 1
    assert np.abs(compute_held_out_scores(subjects, labels, np.empty((80, 0)))).max() < 1.5
    context = 4 * labels[:, None] + np.random.default_rng(1).normal(size=(80, 2))
    assert roc_auc_score(labels[40:], compute_held_out_scores(subjects, labels, context)) > 0.95
