"""Second-order image features, and the start of a bank that is narrower than they are."""

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from torch.testing import assert_close

import mcl
from mcl.encoders import covariance
from mcl.encoders.covariance import LENGTH, rough_root, with_covariance
from mcl_tasks import Classifier, Images
from mcl_tasks.inputs.images.preprocessing import Preprocessing

TINY = {"backbone": "conv4-small", "ways": 3, "shots": 2, "queries": 3, "preprocessing": Preprocessing(16)}
BRIEF = {"validations": 1, "validation_episodes": 2, "episodes": 2}


def maps(*shape):
    return torch.rand(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def covariance_of(image):
    return np.cov(image.flatten(0, 1).T, bias=True)


def test_the_steps_are_newton_schulz_on_each_eigenvalue_and_tend_to_the_root(monkeypatch):
    matrix = covariance_of(maps(5, 5, 6))
    values, vectors = np.linalg.eigh(matrix)
    y, z = values / values.sum(), 1
    for _ in range(covariance.ITERATIONS):
        y, z = y * (3 - z * y) / 2, z * (3 - z * y) / 2
    np.testing.assert_allclose(rough_root(torch.tensor(matrix)), vectors * y * values.sum() ** 0.5 @ vectors.T)
    monkeypatch.setattr(covariance, "ITERATIONS", 20)
    np.testing.assert_allclose(rough_root(torch.tensor(matrix)), sqrtm(matrix))


@pytest.mark.parametrize("channels", [5, 6])
def test_half_the_rows_compare_images_as_the_whole_matrices_do(channels):
    images = maps(4, 3, 3, channels)
    pooled = images[:, :2, :2]
    roots = rough_root(torch.tensor(np.stack([covariance_of(image) for image in images])))
    whole = torch.cat([pooled.flatten(1), 2 * roots.flatten(1)], 1)
    whole = LENGTH * whole / whole.norm(dim=1, keepdim=True)
    packed = with_covariance(pooled, images).flatten(1)
    assert_close(packed @ packed.T, whole @ whole.T)


def test_the_gradient_is_right_for_a_singular_covariance_and_finite_for_a_blank_image():
    assert torch.autograd.gradcheck(lambda x: with_covariance(x, x), maps(1, 2, 2, 6).requires_grad_())
    for level in (0.0, 1.0):
        blank = torch.full((1, 2, 2, 6), level, requires_grad=True)
        with_covariance(blank, blank).sum().backward()
        assert blank.grad.isfinite().all()


def test_covariance_has_its_own_cache(photos):
    folder, shapes = photos({f"c{index}": 8 for index in range(9)}), []
    for chosen in (False, True):
        tasks = Images(folder, **TINY, freeze=True, covariance=chosen)
        shapes.append(tasks.rows("val", mcl.Cosine(tasks.spec).encoder).values.shape[1:])
    assert shapes == [(1, 1, 32), (18, 1, 32)]


def test_maps_of_one_place_are_refused():
    with pytest.raises(mcl.UserError, match="several places"):
        mcl.Cosine(Images(**TINY | {"backbone": "resnet12"}, covariance=True).spec)


@pytest.mark.parametrize(("method", "freeze"), [(mcl.AMCL, False), (mcl.L2AED, False), (mcl.AMCLRidge, True)])
def test_a_saved_classifier_keeps_the_covariance(method, freeze):
    tasks = Images(**TINY, covariance=True, freeze=freeze)
    mcl.train(method(tasks.spec), tasks, mcl.Recipe(steps=2, batch=1, **BRIEF), out="run")
    pictures = list(np.random.default_rng(0).integers(256, size=(6, 16, 16, 3), dtype=np.uint8))
    classifier = Classifier.from_run("run").fit(pictures, list("aabbcc"))
    classifier.save("saved.model")
    np.testing.assert_allclose(
        Classifier.load("saved.model").predict_proba(pictures), classifier.predict_proba(pictures)
    )


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.usefixtures("without_gpu")
def test_few_components_start_along_the_principal_directions_and_trained_ones_stay(whiten):
    tasks = Images(**TINY, freeze=True, whiten=whiten)
    learner = mcl.MCL(tasks.spec, components=4)
    mcl.train(learner, tasks, mcl.Recipe(steps=0, **BRIEF))
    features = tasks.rows("train", learner.encoder).values.flatten(1)
    features = features @ learner.encoder.whitening if whiten else features
    kept = features @ learner.bank.components.detach()[:, 0].T
    np.testing.assert_allclose(kept.norm(dim=0), np.linalg.svd(features, compute_uv=False)[:4], rtol=1e-3)

    mcl.train(learner, tasks, mcl.Recipe(steps=3, keep="last", **BRIEF))
    trained = learner.bank.components.detach().clone()
    mcl.train(learner, tasks, mcl.Recipe(steps=0, **BRIEF))
    assert torch.equal(learner.bank.components, trained)
