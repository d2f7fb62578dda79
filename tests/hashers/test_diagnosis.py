"""Training warns when its rows have spoiled it. Any other warning fails a test."""

import numpy as np
import pytest

from distimvh import DistimvhWarning, train


def with_outliers(X, factor):
    rows = X.copy()
    rows[:3] *= factor
    return rows


@pytest.mark.parametrize(("method", "factor"), [("itq", 1e4), ("lsh", 1e4), ("sh", 100), ("imh-cells", 1e8)])
def test_outliers_warn(X, method, factor):
    with pytest.warns(DistimvhWarning, match="outliers have spoiled training: 3 of the 1,500.*--metric cosine"):
        train(with_outliers(X, factor), method)


@pytest.mark.parametrize("method", ["itq", "imh-cells"])
def test_outliers_that_do_no_harm_do_not_warn(X, method):
    for rows, metric in ((with_outliers(X, 30), "l2"), (with_outliers(X, 1e8), "cosine")):
        assert abs(train(rows, method, metric=metric).transform(X).mean(axis=0) - 0.5).max() < 0.25


def test_the_spoiled_view_is_named(X):
    with pytest.warns(DistimvhWarning, match="outliers.*of view 'text'"):
        train({"image": X[:, :12], "text": with_outliers(X[:, 12:], 1e6)}, "cca-itq", 8)


@pytest.mark.parametrize(("method", "scale"), [("imh-cells", 1e-25), ("sh", 1e-22), ("sph", 1e-30), ("itq", 1e-43)])
def test_underflow_warns(X, method, scale):
    with pytest.warns(DistimvhWarning, match="underflow has spoiled training.*scale"):
        train(X.astype(float) * scale, method, 16)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_rows_that_round_to_zero_warn(X, metric):
    with pytest.warns(DistimvhWarning, match="every training row is zero in float32.*scale"):
        train(X.astype(float) * 1e-60, "imh-cells", metric=metric)


@pytest.mark.parametrize("method", ["itq", "pcah", "lsh"])
def test_linear_methods_learn_from_tiny_values(X, method):
    tiny = np.ldexp(X, -100)
    assert (train(tiny, method, 16).transform(tiny) == train(X, method, 16).transform(X)).mean() > 0.99


@pytest.mark.parametrize("name", ["wiki.npz:text", "corel5k.npz:tags", "corel5k.npz:image_hsv", "yeast.npz:phylogeny"])
def test_real_data_gives_no_alarm(data, name):
    for method in ("itq", "sh", "imh-cells"):
        assert train(f"{data}/{name}", method, 16, sample=2000).n_bits == 16
