import pickle
import platform
from dataclasses import replace

import numpy as np
import pytest
from helpers import flip_bit, on_cpu, python
from scipy.special import softmax

from distimvh import DamagedError, ExistsError, InputError, load_model
from distimvh.encoding.encoder import FEATURES, Encoder
from distimvh.encoding.model import Model
from distimvh.kernels.encode import integer_signs


def random_encoder(features, dim=37, n_bits=70, m=90, k=5, prepared=True, seed=0):
    rng = np.random.default_rng(seed)
    prepared = prepared and features != "cells"
    width = 19 if prepared else dim
    extra = {"root": True, "unit": True, "projection": rng.normal(size=(dim, width))} if prepared else {}
    if features != "none":
        extra |= {
            "anchors": rng.normal(size=(m, width)),
            "gamma": 1 / width,
            "n_neighbors": k * (features == "nearest"),
        }
    extra |= {"phases": rng.normal(size=m)} if features == "cosine" else {}
    weights = rng.normal(size=(width if features in ("none", "cells") else m, n_bits))
    return Encoder(rng.normal(size=dim) / 9, weights, rng.normal(size=n_bits) / 9, features=features, **extra)


def as_model(encoder):
    return Model({"default": encoder}, "test", {})


def slow_embed(e, X):
    X = X.astype(np.float64)
    X = np.sign(X) * np.sqrt(abs(X)) if e.root else X
    X = X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300) if e.unit else X
    X = X - e.mean if e.projection is None else (X - e.mean) @ e.projection
    if e.features == "cells":
        X = X - e.anchors[((X[:, None] - e.anchors) ** 2).sum(axis=2).argmin(axis=1)]
    elif e.features == "cosine":
        X = np.cos(np.pi * (X @ e.anchors.T + e.phases))
    elif e.features != "none":
        squared = ((X[:, None] - e.anchors) ** 2).sum(axis=2)
        X = squared if e.features == "distance" else np.exp(-e.gamma * squared)
    if e.features == "nearest":
        X = np.zeros_like(squared)
        for row, distances in zip(X, squared, strict=True):  # Equation 3 of the IMH poster.
            near = np.argsort(distances, kind="stable")[: e.n_neighbors]
            row[near] = np.exp(-e.gamma * (distances[near] - distances[near[0]]))
            row /= row.sum()
    if e.class_weights is not None:
        X = softmax(X @ e.class_weights + e.class_bias, axis=1)
    return X @ e.weights + (0 if e.bias is None else e.bias)


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize(
    ("dim", "n_bits", "m", "k"), [(1, 1, 1, 1), (37, 70, 90, 5), (128, 64, 400, 40), (50, 129, 7, 7)]
)
def test_matches_the_formula(features, prepared, dim, n_bits, m, k):
    encoder = random_encoder(features, dim, n_bits, m, k, prepared)
    X = np.random.default_rng(1).normal(size=(101, dim)).astype(np.float32)
    X[3] = 0
    values = as_model(encoder).embed(X)
    np.testing.assert_allclose(values, slow_embed(encoder, X), atol=5e-5 * max(abs(values).max(), 6))
    np.testing.assert_array_equal(as_model(encoder).encode(X), np.packbits(values > 0, axis=1))


@pytest.mark.parametrize("features", ["none", "rbf"])
@pytest.mark.parametrize("n_classes", [2, 64, 130])
def test_classes_match_the_formula_and_are_saved(tmp_path, features, n_classes):
    rng, plain = np.random.default_rng(0), random_encoder(features)
    encoder = replace(
        plain,
        class_weights=rng.normal(size=(len(plain.weights), n_classes)),
        class_bias=rng.normal(size=n_classes),
        weights=rng.normal(size=(n_classes, plain.n_bits)),
    )
    X = rng.normal(size=(1100, plain.dim)).astype(np.float32)
    as_model(encoder).save(tmp_path / "model.npz")
    model = load_model(tmp_path / "model.npz")
    np.testing.assert_allclose(model.embed(X), slow_embed(encoder, X), atol=1e-4)
    np.testing.assert_array_equal(model.encode(X), np.packbits(model.embed(X) > 0, axis=1))
    with pytest.raises(InputError, match="class_bias has shape"):
        replace(encoder, class_bias=np.zeros(n_classes + 1))


@pytest.fixture
def by_integers(monkeypatch):
    monkeypatch.setattr("distimvh.encoding.encoder._INTEGERS_FROM_SOURCE", 0)


@pytest.mark.usefixtures("by_integers")
@pytest.mark.parametrize(("dim", "n_bits"), [(1, 1), (37, 70), (128, 64), (960, 24), (16, 256)])
@pytest.mark.parametrize("scale", [1, 1e-8, 1e-22, 1e-41, 1e7, 1e13])
def test_a_large_batch_has_the_signs_of_the_values_however_near_zero(dim, n_bits, scale):
    rng = np.random.default_rng(0)
    W, X = rng.standard_normal((dim, n_bits)) * 10 ** rng.uniform(-3, 3, n_bits), rng.standard_normal((3001, dim))
    planes = (W / np.linalg.norm(W, axis=0)).T[rng.integers(0, n_bits, len(X))]
    X -= planes * ((X * planes).sum(axis=1) + rng.standard_normal(len(X)) * 10 ** rng.uniform(-9, 0, len(X)))[:, None]
    X[::100], X[1::100] = 0, np.eye(dim)[0]
    mean = rng.standard_normal(dim) * scale / 8
    model = as_model(Encoder(mean, W))
    assert np.array_equal(model.transform(X * scale + mean), model.embed(X * scale + mean) > 0)


@pytest.mark.usefixtures("by_integers")
def test_rounding_errors_that_all_point_one_way_flip_no_bit():
    X = np.tile(np.repeat([2000.49, 2000.51], 64), (2000, 1))
    X[:, -1] -= np.linspace(0, 70, len(X))
    X = np.c_[
        X, np.sqrt(integer_signs._LENGTH**2 - np.square(X).sum(axis=1))
    ]  # So that rows are rounded as they stand.
    model = as_model(Encoder(np.zeros(129), np.repeat([1.0, -1.0, 0.0], [64, 64, 1])[:, None]))
    assert np.array_equal(model.transform(X), model.embed(X) > 0)


def test_tied_anchors_go_to_the_lower_index():
    encoder = Encoder(np.zeros(2), np.eye(200), features="nearest", anchors=np.ones((200, 2)), n_neighbors=3)
    assert np.flatnonzero(as_model(encoder).embed(np.zeros((1, 2)))).tolist() == [0, 1, 2]


def test_a_far_row_takes_its_nearest_anchor():
    encoder = random_encoder("nearest", prepared=False)
    X = np.full((1, 37), 1e6, np.float32)
    np.testing.assert_allclose(as_model(encoder).embed(X), slow_embed(encoder, X), atol=1e-5)


@pytest.mark.parametrize("features", FEATURES)
def test_one_code_alone_in_a_batch_and_from_any_type(features):
    model = as_model(random_encoder(features))
    X = np.random.default_rng(1).integers(0, 120, (200, 37))
    expected = model.embed(X)
    np.testing.assert_array_equal(np.vstack([model.embed(row) for row in X]), expected)
    wide = np.zeros((400, 80), np.float32)
    wide[::2, 3:40] = X
    forms = [X.astype(t) for t in ("u1", "i1", "f2", "f4", ">f4", "f8")] + [
        np.asfortranarray(X, "f4"),
        wide[::2, 3:40],
        X.tolist(),
    ]
    for form in forms:
        np.testing.assert_array_equal(model.embed(form), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).embed(X.astype("f4")[::-1]), expected[::-1])


ON_ANOTHER_CPU = """
import sys, tempfile, numpy as np, distimvh
from distimvh.sources.vectors import as_vectors
X = np.load(sys.argv[1])
for path in sys.argv[2:]:
    model = distimvh.load_model(path)
    codes = model.encode(X)
    hits = distimvh.hamming_search(codes.repeat(20, axis=0), codes, 30)
    few = distimvh.hamming_search(codes.repeat(20, axis=0), codes[:3], 30)
    assert (few.rows == hits.rows[:3]).all()
    if model._encoder(None).n_cells:
        with tempfile.TemporaryDirectory() as folder:
            hits = distimvh.Index.build(X, folder, model).search(X, 9, probes=5)
    many = np.tile(X, (28, 1))  # Enough rows for the integer products.
    assert (model.encode(many) == np.tile(codes, (28, 1))).all()
    print(model.embed(X).tobytes().hex(), codes.tobytes().hex(), hits.rows.tolist(), as_vectors(X).checksum(0, len(X)))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.more_cpus
@pytest.mark.parametrize("cpu", ["generic", "haswell"])
def test_one_code_on_every_cpu(tmp_path, cpu):
    np.save(tmp_path / "X.npy", np.random.default_rng(1).normal(size=(300, 37)))
    paths = [tmp_path / f"{kind}.npz" for kind in FEATURES]
    for kind, path in zip(FEATURES, paths, strict=True):
        as_model(random_encoder(kind, k=4)).save(path)
    as_model(replace(random_encoder("none", prepared=False), bias=None)).save(tmp_path / "plain.npz")
    arguments = ON_ANOTHER_CPU, tmp_path / "X.npy", *paths, tmp_path / "plain.npz"
    assert python(*arguments, env=on_cpu(cpu)) == python(*arguments)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e300, "too large for float32")])
@pytest.mark.parametrize("column", [2, 36])
@pytest.mark.parametrize("encoder", [random_encoder("none"), Encoder(np.zeros(37), np.eye(37))])
def test_unusable_values_name_their_row(value, word, column, encoder):
    X = np.ones((2000, 37))
    X[53, column] = value
    with pytest.raises(InputError, match=f"row 53 holds .*{word}"):
        as_model(encoder).encode(X)


def test_a_model_file_round_trips_and_is_not_replaced_by_accident(tmp_path, X, hasher):
    hasher.save(tmp_path / "m.npz")
    hasher.save(tmp_path / "m.npz")
    np.testing.assert_array_equal(load_model(tmp_path / "m.npz").transform(X), hasher.transform(X))
    other = as_model(random_encoder("none"))
    with pytest.raises(ExistsError):
        other.save(tmp_path / "m.npz")
    other.save(tmp_path / "m.npz", overwrite=True)
    assert load_model(tmp_path / "m.npz").n_bits == 70
    assert [file.name for file in tmp_path.iterdir()] == ["m.npz"]


def test_damaged_and_foreign_model_files(tmp_path, hasher):
    hasher.save(tmp_path / "m.npz")
    flip_bit(tmp_path / "m.npz")
    with pytest.raises(DamagedError, match=r"m\.npz"):
        load_model(tmp_path / "m.npz")
    np.savez(tmp_path / "other.npz", X=np.ones(3))
    with pytest.raises(InputError, match="not a distimvh model"):
        load_model(tmp_path / "other.npz")
