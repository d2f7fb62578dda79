"""Each comparison method has the property that defines it, and is a full member of the product."""

import numpy as np
import pytest
from helpers import assert_hits, blobs, brute_force, hamming
from sklearn.decomposition import PCA
from sklearn.utils.estimator_checks import parametrize_with_checks

from distimvh import Index, InputError, load_model, make_hasher, train
from distimvh.hashers.comparison.bre import best_weight
from distimvh.hashers.comparison.cmssh import best_thresholds
from distimvh.hashers.comparison.pdh import decorrelated
from distimvh.hashers.comparison.sth import spectral_bits
from distimvh.hashers.comparison.two_views import reweighted
from distimvh.hashers.linalg import cca, signs, unit_rows

ONE_VIEW, TWO_VIEWS = ["lsh", "pcah", "sh", "agh", "sth", "sph", "bre"], ["cca-itq", "cvh", "cmssh", "crh", "pdh"]
(IMAGE, LABELS), (TEXT, _) = blobs(600, 20), blobs(600, 12, seed=1, spread=0.5)
VIEWS = {"image": IMAGE, "text": TEXT}
CENTRED = IMAGE - IMAGE.mean(axis=0)


def fitted(method, n_bits, X=IMAGE, **params):
    return make_hasher(method, n_bits, random_state=0, **params).fit(VIEWS if method in TWO_VIEWS else X, LABELS)


def correlations(A, B):
    return np.corrcoef(A.T, B.T)[: A.shape[1], A.shape[1] :]


@pytest.mark.parametrize("method", ONE_VIEW + TWO_VIEWS)
def test_saves_loads_builds_on_dask_and_searches(tmp_path, path, client, method):
    two = method in TWO_VIEWS
    train(VIEWS if two else IMAGE, method, 10, labels=LABELS, output=tmp_path / "m.npz")
    model = load_model(tmp_path / "m.npz")
    stored, asked, queries = ("image", "text", TEXT) if two else (None, None, IMAGE)
    hits = Index.build(IMAGE, path, model, view=stored, shard_rows=250, client=client).search(queries, view=asked)
    assert_hits(hits, brute_force(model.encode(IMAGE, stored), model.encode(queries, asked), 10))
    assert np.mean(LABELS[hits.rows] == LABELS[:, None]) > 0.45  # Chance is 0.17.


@parametrize_with_checks([make_hasher(method, 2) for method in ONE_VIEW])
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_lsh_bits_differ_with_probability_angle_over_pi():
    codes, unit = fitted("lsh", 4096).encode(IMAGE[:20]), unit_rows(CENTRED[:20])
    np.testing.assert_allclose(hamming(codes, codes) / 4096, np.arccos((unit @ unit.T).clip(-1, 1)) / np.pi, atol=0.035)


def test_pcah_is_the_principal_components():
    np.testing.assert_allclose(abs(fitted("pcah", 5).embed(IMAGE)), abs(PCA(5).fit_transform(IMAGE)), atol=1e-3)
    with pytest.raises(InputError, match="at most 20 bits"):
        fitted("pcah", 21)


def test_sh_takes_the_lowest_frequencies_of_a_box():
    grid = np.mgrid[0:1:41j, 0:1:21j].reshape(2, -1).T
    expected = np.cos(np.pi * grid[:, [0, 0, 1, 0]] * [1, 2, 1, 3])
    np.testing.assert_allclose(abs(fitted("sh", 4, grid * [2.5, 1]).embed(grid * [2.5, 1])), abs(expected), atol=1e-4)


def test_agh_embeddings_are_centred_and_orthonormal():
    Y = fitted("agh", 8, n_anchors=50).embed(IMAGE)
    np.testing.assert_allclose(np.c_[Y.T @ Y, Y.sum(axis=0)], np.eye(8, 9), atol=2e-3)


def test_sth_learns_balanced_spectral_bits():
    bits = spectral_bits(unit_rows(IMAGE), 4, np.random.default_rng(0))
    assert (
        not bits.sum(axis=0).any() and (abs(np.diag(correlations(bits, fitted("sth", 4).transform(IMAGE)))) > 0.7).all()
    )


def test_sph_spheres_hold_half_the_rows_and_pairs_a_quarter():
    bits = fitted("sph", 12).transform(IMAGE).astype(float)
    shared = bits.T @ bits / 150
    assert np.allclose(np.diag(shared), 2, atol=0.02) and abs(shared[np.triu_indices(12, 1)] - 1).mean() < 0.1


def test_bre_takes_the_best_weight_and_reconstructs_distances():
    rng = np.random.default_rng(0)
    (rest, slope), (first, second), cost = (
        rng.normal(size=(2, 30)),
        rng.integers(30, size=(2, 200)),
        rng.normal(size=200),
    )

    def loss(w):
        return cost @ ((rest + w * slope > 0)[first] != (rest + w * slope > 0)[second])

    assert loss(best_weight(rest, slope, first, second, cost)) == pytest.approx(
        min(map(loss, np.sort(-rest / slope)[:-1] + 1e-9))
    )
    targets = 1 - unit_rows(CENTRED) @ unit_rows(CENTRED).T
    bre, lsh = (fitted(method, 16).encode(IMAGE) for method in ("bre", "lsh"))
    errors = [np.square(hamming(codes, codes) / 16 - targets / targets.max()).mean() for codes in (bre, lsh)]
    assert errors[0] < 0.7 * errors[1]


def test_cca_itq_rotates_both_views_alike_or_uses_labels():
    hasher = fitted("cca-itq", 12)
    products = hasher.embed(IMAGE, "image").T @ hasher.embed(TEXT, "text") / 600
    np.testing.assert_allclose(
        np.linalg.eigvalsh(products)[::-1], cca([CENTRED, TEXT - TEXT.mean(axis=0)])[1] ** 3, atol=1e-3
    )
    codes = train(IMAGE, "cca-itq", 12, labels=LABELS).encode(IMAGE)
    assert np.mean(LABELS[brute_force(codes, codes, 20)[0]] == LABELS[:, None]) > 0.9


def test_cvh_without_labels_is_cca():
    hasher = fitted("cvh", 5, supervised=False)
    expected = cca([CENTRED, TEXT - TEXT.mean(axis=0)])[1][:5]
    np.testing.assert_allclose(
        correlations(hasher.embed(IMAGE, "image"), hasher.embed(TEXT, "text")), np.diag(expected), atol=5e-3
    )


def test_boosting_finds_offsets_and_then_leaves_that_bit_no_edge():
    a, b = np.random.default_rng(0).random((2, 4000))
    similar = signs(a - 0.3) * signs(b - 0.8)
    assert best_thresholds(a, b, similar) == pytest.approx((0.3, 0.8), abs=0.03)
    agreement = similar * signs(a - 0.4) * signs(b - 0.7)
    assert reweighted(np.full(4000, 1 / 4000), agreement) @ agreement == pytest.approx(0, abs=1e-6)


def test_crh_brings_similar_pairs_close_and_keeps_others_apart():
    hasher = fitted("crh", 4)
    gaps, same = abs(hasher.embed(IMAGE, "image")[:, None] - hasher.embed(TEXT, "text")), LABELS[:, None] == LABELS
    assert (gaps[same].mean(axis=0) < 0.5 * gaps[~same].mean(axis=0)).all()


def test_pdh_bits_are_predictable_from_either_view_and_decorrelated():
    hasher = make_hasher("pdh", 4, random_state=0).fit(VIEWS)
    assert np.mean(hasher.transform(IMAGE, "image") == hasher.transform(TEXT, "text")) > 0.85
    B = signs(np.random.default_rng(0).normal(size=(600, 24)) + np.random.default_rng(1).normal(size=(600, 1)) * 2)
    assert abs(correlations(decorrelated(B), decorrelated(B))).mean() < abs(correlations(B, B)).mean()
