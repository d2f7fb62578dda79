"""IMH's encoder by a shortlist, against the float32 product with every anchor."""

from dataclasses import replace

import numpy as np
import pytest

from distimvh import InputError
from distimvh.encoding.encoder import Encoder
from distimvh.encoding.model import Model
from distimvh.kernels.encode import shortlist
from distimvh.kernels.encode.program import encode_rows

pytestmark = pytest.mark.skipif(not shortlist.IS_FASTER, reason="this CPU has no 8-bit product")


def imh(anchors, k=5, n_bits=70, gamma=None):
    (m, dim), rng = anchors.shape, np.random.default_rng(2)
    gamma = 1 / np.square(anchors).sum(axis=1).mean() if gamma is None else gamma
    weights = rng.normal(size=(m, n_bits))
    return Encoder(np.zeros(dim), weights, features="nearest", anchors=anchors, gamma=gamma, n_neighbors=k)


def assert_same_results(encoder, X):
    for width, dtype in ((-(-encoder.n_bits // 8), np.uint8), (encoder.n_bits, np.float32)):
        fast, slow = np.zeros((2, len(X), width), dtype)
        hashes = np.zeros((2, len(X)), np.uint64)
        assert shortlist.encode_by_shortlist(encoder.integer_anchors, encoder.program, X, fast, hashes[0]) == (-1, {})
        encode_rows(encoder.program, X, slow, hashes[1])
        np.testing.assert_array_equal(fast.view(np.uint8), slow.view(np.uint8))
        np.testing.assert_array_equal(*hashes)


def hard_rows(anchors, rng):
    """Ordinary rows; the anchors; rows midway between two; and rows that are far, tiny, zero or one spike."""
    plain = rng.normal(size=(200, anchors.shape[1])) * anchors.std()
    midway = (anchors[rng.integers(len(anchors), size=200)] + anchors[rng.integers(len(anchors), size=200)]) / 2
    scaled = plain * 10 ** rng.uniform(-35, 6, (200, 1))
    spikes = plain * (abs(plain) == abs(plain).max(axis=1, keepdims=True))
    return np.vstack([plain, anchors, midway, scaled, spikes, plain + 1e3 * anchors.std(), 0 * plain[:1]])


@pytest.mark.parametrize(("dim", "m", "k"), [(1, 20, 1), (3, 130, 2), (37, 101, 5), (128, 400, 16), (960, 400, 5)])
@pytest.mark.parametrize("scale", [1, 1e-9, 1e-17, 1e6])
def test_hard_rows_have_the_same_codes_and_values(dim, m, k, scale):
    rng = np.random.default_rng(0)
    anchors = rng.normal(size=(m, dim)) * scale
    assert_same_results(imh(anchors, k), hard_rows(anchors, rng))


@pytest.mark.parametrize("copies", [2, 7, 100])
@pytest.mark.parametrize("noise", [0, 1e-7, 1e-5, 1e-2])
def test_tied_and_nearly_tied_anchors(copies, noise):
    rng = np.random.default_rng(0)
    anchors = np.tile(rng.integers(0, 4, (200 // copies, 24)), (copies, 1))
    encoder = imh(anchors + noise * rng.normal(size=anchors.shape))
    assert_same_results(encoder, rng.integers(0, 4, (500, 24), np.uint8))


@pytest.mark.parametrize("gamma", [0, 0.02, 1, 1e4, 1e30])
def test_values_near_zero_keep_their_signs(gamma):
    rng = np.random.default_rng(0)
    encoder, row = imh(rng.normal(size=(200, 50)), n_bits=3, gamma=gamma), rng.normal(size=(1, 50))
    encoder = replace(encoder, bias=-Model({"default": encoder}, "test", {}).embed(row)[0])
    assert_same_results(encoder, row + rng.normal(size=(2000, 50)) * 10 ** rng.uniform(-8, -1, (2000, 1)))


@pytest.mark.parametrize("side", ["rows", "anchors"])
def test_rounding_errors_that_all_point_one_way_lose_no_anchor(side):
    """Rounding to bytes makes anchor 0 seem further than anchor 1, by nearly the whole bound."""
    signs = np.repeat([1.0, -1.0], 32)
    if side == "rows":
        anchors = np.c_[np.vstack([signs, -signs]), [0, 0], [0, 1]]
        X = np.c_[np.tile(0.49 * signs, (300, 1)), np.full(300, shortlist._LARGEST), np.linspace(0, 70, 300)]
    else:
        anchors = np.c_[np.vstack([0.49 * signs, -0.49 * signs]), [127, 127], [0, 1]]
        X = np.c_[np.tile(signs, (300, 1)), np.zeros(300), np.linspace(0, 70, 300)]
    far = np.full((30, 66), -500.0)
    assert_same_results(imh(np.vstack([anchors, far]), k=1), X)


def test_prepared_and_projected_rows():
    rng = np.random.default_rng(0)
    steps = {"root": True, "unit": True, "mean": rng.normal(size=37) / 9, "projection": rng.normal(size=(37, 19))}
    assert_same_results(replace(imh(rng.normal(size=(150, 19))), **steps), hard_rows(rng.normal(size=(9, 37)), rng))


def test_a_large_batch_takes_the_shortlist_and_names_a_bad_row(monkeypatch):
    rng = np.random.default_rng(0)
    encoder, X = imh(rng.normal(size=(400, 32))), rng.normal(size=(9000, 32))
    model = Model({"default": encoder}, "test", {})
    expected = np.vstack([model.encode(part) for part in np.split(X, 9)])
    monkeypatch.setattr(shortlist, "encode_rows", None)
    monkeypatch.setattr("distimvh.encoding.encoder.encode_rows", None)
    np.testing.assert_array_equal(model.encode(X), expected)
    X[8053, 2] = np.nan
    with pytest.raises(InputError, match="row 8,053 holds NaN"):
        model.encode(X)
