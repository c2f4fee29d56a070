from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raysweep.evaluation.metrics import detection
from raysweep.evaluation.scorer import Scorer
from raysweep.evaluation.scores import SCORES
from raysweep.evaluation.scores.distances import Knn, Mahalanobis
from raysweep.evaluation.scores.settings import ALWAYS_REPORTED


def score(name, logits):
    return SCORES[name]().score(None, logits.double()).numpy()


def test_kl_score_known_answers():
    logits = torch.tensor([[3.0, 3, 3], [2, 0, 0]])
    assert score("kl", logits) == pytest.approx([0, 0.474266], abs=1e-6)


def test_auroc_known_answers():
    assert detection(-np.array([1, 2, 3]), -np.array([3, 4]))["auroc"] == pytest.approx(1100 / 12)
    assert detection(np.ones(3), np.ones(5))["auroc"] == 50


def test_a_poor_detector_is_not_flipped():
    assert detection(np.array([0, 1]), np.array([2, 3]))["auroc"] == 0


def test_fpr95_counts_in_distribution_images_as_positive():
    figures = detection(-np.arange(1, 21), -np.array([5.5, 25, 26, 27]))
    assert (figures["fpr95"], figures["auroc"]) == pytest.approx((25, 81.25))


@pytest.mark.parametrize("name", ALWAYS_REPORTED)
def test_every_score_separates_confident_from_unsure(name):
    known, unknown = 10 * torch.eye(5), 0.1 * torch.eye(5)
    figures = detection(score(name, known), score(name, unknown))
    assert figures == pytest.approx({"auroc": 100, "aupr": 100, "fpr95": 0})


@pytest.mark.parametrize("name", ALWAYS_REPORTED)
def test_very_confident_predictions_do_not_tie(name):
    network = SimpleNamespace(classify=lambda logits: (logits, logits))
    _, _, (less, more) = Scorer(network, [SCORES[name]()], {})(torch.tensor([[20.0, 0], [25, 0]]))
    assert less < more


SOME_SCORES = st.lists(st.integers(0, 9), min_size=1, max_size=40)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(SOME_SCORES, SOME_SCORES)
def test_metrics_match_their_definitions(known, unknown):
    known, unknown = np.array(known), np.array(unknown)
    wins = (known[:, None] > unknown) + 0.5 * (known[:, None] == unknown)
    threshold = max(t for t in known if (known >= t).mean() >= 0.95)
    precisions = [(known >= t).sum() / ((known >= t).sum() + (unknown >= t).sum()) for t in known]
    expected = {
        "auroc": wins.mean(),
        "aupr": np.mean(precisions),
        "fpr95": (unknown >= threshold).mean(),
    }
    assert detection(known, unknown) == pytest.approx({k: 100 * v for k, v in expected.items()})


def test_feature_scores_match_scikit_learn_and_separate_far_points():
    from sklearn.covariance import EmpiricalCovariance
    from sklearn.neighbors import NearestNeighbors

    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(300) % 3
    train, known = (
        torch.randn(300, 6, generator=generator) + 9 * torch.eye(6)[labels] for _ in range(2)
    )
    far = torch.randn(50, 6, generator=generator) + 20 * torch.eye(6)[5]

    mahalanobis, knn = Mahalanobis(), Knn(5)
    mahalanobis.fit(train, labels, None)
    knn.fit(train, labels, None)

    means = torch.stack([train[labels == n].mean(dim=0) for n in range(3)])
    shared = EmpiricalCovariance(assume_centered=True).fit(train - means[labels])
    distances = np.min([shared.mahalanobis(known - mean) for mean in means], axis=0)
    assert mahalanobis.score(known, None).numpy() == pytest.approx(-distances, rel=1e-3)

    unit = torch.nn.functional.normalize
    distances = NearestNeighbors(n_neighbors=5).fit(unit(train)).kneighbors(unit(known))[0][:, -1]
    assert knn.score(known, None).numpy() == pytest.approx(-(distances**2), abs=1e-5)
    for detector in (mahalanobis, knn):
        assert detection(detector.score(known, None), detector.score(far, None))["auroc"] == 100
