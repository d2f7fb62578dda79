"""A model that is trained for cosine ignores length, whatever its method."""

import io
import json

import numpy as np
import pytest
from helpers import blobs, run, true_distances
from index_kinds import cases

from distimvh import ExistsError, Index, InputError, compare, evaluate, load_model, make_hasher, train, tune
from distimvh.hashers.base import MultiViewHasher
from distimvh.hashers.methods import METHODS
from distimvh.index.kinds.lengths import LengthWarning


def rescaled(X, seed=0):
    """Each row by its own power of two, from about 1e-20 to 1e20, which rounds nothing."""
    return np.ldexp(X, np.random.default_rng(seed).integers(-67, 68, (len(X), 1)))


def recall(hits, X, Q):
    truth = np.argsort(true_distances(X, Q, "cosine"), axis=1)[:, :10]
    return np.mean([np.isin(wanted, found).mean() for wanted, found in zip(truth, hits.rows, strict=True)])


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_and_encodes_only_direction(method):
    (image, labels), (text, _) = blobs(90, 12), blobs(90, 9, seed=1)
    hasher = make_hasher(method)
    views = {"image": image, "text": np.abs(text)} if isinstance(hasher, MultiViewHasher) else {"default": image}
    scaled = {name: rescaled(X, len(name)) for name, X in views.items()}
    settings = {"n_anchors": 20} if "n_anchors" in hasher.get_params() else {}
    settings |= {"labels": labels} if hasher._takes_labels else {}
    plain, model = (
        train(data.get("default", data), method, 6, metric="cosine", **settings) for data in (views, scaled)
    )
    if method == "nearest":  # It has no real values.
        assert np.mean(model.encode(scaled["default"]) == plain.encode(image)) > 0.95
        return
    for name, X in views.items():
        expected = plain.embed(X, name)
        np.testing.assert_allclose(model.embed(scaled[name], name), expected, atol=1e-3 * np.abs(expected).max())


def test_imvh_trains_on_the_roots_that_it_encodes():
    (image, labels), (text, _) = blobs(300, 40, spread=0.5), blobs(300, 30, seed=1, spread=0.5)
    views = {"image": rescaled(np.exp(image)), "text": rescaled(np.exp(text), 1)}
    model = train(views, "imvh", 16, labels=labels, metric="cosine")
    encoder = model._encoder("image")
    roots = np.sqrt(views["image"].astype(float))
    assert encoder.root
    np.testing.assert_allclose(encoder.mean, (roots / np.linalg.norm(roots, axis=1)[:, None]).mean(axis=0), rtol=1e-4)
    assert (model.transform(views["image"], "image") == model.transform(views["text"], "text")).mean() > 0.95


def test_labels_as_a_view_ignore_length_too():
    X, labels = blobs(200, 12)
    model = train(rescaled(X), "cca-itq", 8, labels=labels, metric="cosine")
    np.testing.assert_array_equal(model.encode(rescaled(X, 1)), model.encode(X))


@cases("method, compute", ("itq", "dask"), ("imh-cells", "three threads"), ("nearest", "one thread"))
def test_no_scale_changes_recall(tmp_path, X, Q, method, compute):
    rng = np.random.default_rng(0)
    rows, queries = ((V * 10 ** rng.uniform(-20, 20, (len(V), 1))).astype(np.float32) for V in (X, Q))
    np.save(tmp_path / "rows.npy", rows)
    plain = Index.build(X, tmp_path / "plain", method=method, metric="cosine")
    index = Index.build(tmp_path / "rows.npy", tmp_path / "scaled", method=method, metric="cosine", **compute)
    expected = recall(plain.search(Q, rerank=150), X, Q)
    assert expected > 0.85
    assert recall(index.search(queries, rerank=150), X, Q) == pytest.approx(expected, abs=0.02)
    assert evaluate(index, queries, k=10, rerank=150).recall_at[10] == pytest.approx(expected, abs=0.02)
    np.testing.assert_array_equal(index.search(rescaled(Q), rerank=50).rows, index.search(Q, rerank=50).rows)
    assert index.search(rows=range(20), rerank=50).rows.shape == (20, 10)


def test_many_rows_get_the_codes_that_each_gets_alone(X):
    model, rows = train(X, "itq", metric="cosine"), rescaled(X)
    rows[7] = 0
    np.testing.assert_array_equal(model.encode(rows), np.packbits(model.transform(rows), axis=1))


@pytest.mark.parametrize("method", ["itq", "imh-cells"])
def test_a_model_that_heeds_length_still_refuses_values_that_would_overflow(path, X, method):
    index, huge = Index.build(X, path, method=method), X.copy()
    huge[1200, 3] = 1e20
    for call in (index.search, index.add, lambda rows: train(rows, method), make_hasher(method).fit):
        with pytest.raises(InputError, match=r"row 1,200 holds 1e\+20, too large"):
            call(huge)


@pytest.mark.parametrize(
    ("method", "metric", "number"), [("imh-cells", "cosine", 2), ("imh-cells", "l2", 1), ("itq", "cosine", 1)]
)
def test_a_model_states_the_oldest_format_that_holds_it(tmp_path, base, method, metric, number):
    run("train", base, "--method", method, "--metric", metric, "-o", tmp_path / "m.npz")
    model = load_model(tmp_path / "m.npz")
    assert json.loads(np.load(io.BytesIO(model._bytes))["distimvh_model"].tobytes())["format"] == number
    assert model._encoder(None).unit == (metric == "cosine")


def test_a_model_file_is_reused_only_for_its_metric(tmp_path, base):
    command = "train", base, "--method", "itq", "-o", tmp_path / "m.npz"
    run(*command, "--metric", "cosine")
    assert "already trained" in run(*command, "--metric", "cosine").stdout
    assert "already exists" in run(*command, code=1).stderr
    with pytest.raises(InputError, match="unknown metric"):
        train(base, "itq", metric="angular")


def test_a_cosine_build_replaces_one_whose_model_heeds_length_only_when_told_to(base, path):
    with pytest.warns(LengthWarning):
        Index.build(base, path, train(base, "itq"), metric="cosine")
    with pytest.raises(ExistsError):
        Index.build(base, path, method="itq", metric="cosine")
    command = "build", base, path, "--method", "itq", "--metric", "cosine"
    assert "version 2" in run(*command, "--overwrite").stdout
    assert Index.open(path).model._encoder(None).unit
    assert "already built" in run(*command).stdout


def test_compare_and_tune_train_for_cosine(X):
    options = {"methods": "itq", "n_bits": 32, "metric": "cosine"}
    plain, scaled = (compare(rows, seeds=0, **options).runs[0]["scores"] for rows in (X, rescaled(X)))
    assert scaled == plain
    plain, scaled = (tune(rows, **options).best for rows in (X, rescaled(X)))
    assert (scaled.rerank, scaled.recall) == (plain.rerank, plain.recall)


def test_tune_says_when_it_had_no_real_queries(base, Q):
    options = {"methods": "itq", "n_bits": 32}
    assert "queries=" in str(tune(base, **options))
    assert tune(base, queries=Q, **options).caveat is None
    assert "pass --queries" in run("tune", base, "--methods", "itq", "--bits", 32).stdout
