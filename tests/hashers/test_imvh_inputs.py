"""`imvh` learns from whatever it is given: pairs, labels, some labels, or very many classes."""

import numpy as np
import pytest
from helpers import blobs

from distimvh import IMVH, DistimvhWarning, InputError, load_model, make_hasher, train
from distimvh.hashers.imvh import estimator
from distimvh.hashers.imvh.features import prepare
from distimvh.hashers.imvh.regression import Ridge, Spectrum
from distimvh.metrics.protocols import PROTOCOLS
from distimvh.metrics.relevance import label_counts, mean_average_precision
from distimvh.sources.tables.label_files import as_labels
from tests.public_data import load_set

(IMAGE, LABELS), (TEXT, _), (SOUND, _) = blobs(500, 20), blobs(500, 8, seed=1, spread=0.4), blobs(500, 12, seed=2)
VIEWS = {"image": IMAGE, "text": TEXT, "sound": SOUND}
OLD, NEW = slice(250), slice(250, None)


def training(*names):
    return {name: VIEWS[name][OLD] for name in names}


def held_out_map(model, asked, stored, labels=LABELS):
    codes = [model.encode(VIEWS[name][NEW], name if len(model.views) > 1 else None) for name in (stored, asked)]
    known = as_labels(labels[NEW], 250, "")
    return mean_average_precision(label_counts(codes[0], known, codes[1], known))


@pytest.mark.parametrize("names", [("image", "text"), ("image", "text", "sound")])
def test_pairs_alone_let_any_view_find_any(names):
    model = train(training(*names), "imvh")
    assert min(held_out_map(model, asked, stored) for asked in names for stored in names) > 0.75


def test_pairs_alone_find_the_partner():
    rng = np.random.default_rng(0)
    cause = rng.normal(size=(700, 12))
    X, Y = (np.tanh(cause @ rng.normal(size=(12, dim)) / 3) + 0.1 * rng.normal(size=(700, dim)) for dim in (30, 400))
    hasher = IMVH(random_state=0).fit({"a": X[:300], "b": Y[:300]})
    differing = (hasher.transform(X[300:], "a")[:, None] != hasher.transform(Y[300:], "b")).sum(axis=2)
    assert np.mean(differing.argmin(axis=1) == np.arange(400)) > 0.8


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_one_view_with_labels(tmp_path, is_multi_label):
    labels = [[label, "even" if label % 2 else f"only {label}"] for label in LABELS] if is_multi_label else LABELS
    IMVH(random_state=0).fit(IMAGE[OLD], labels[OLD]).save(tmp_path / "model.npz")
    for model in load_model(tmp_path / "model.npz"), train(IMAGE[OLD], "imvh", labels=labels[OLD]):
        assert model.views == ("default",) and held_out_map(model, "image", "image", labels) > 0.9


def test_a_wide_view_is_projected_before_its_kernel():
    X, labels = blobs(300, 960, spread=3)
    encoder = IMVH(features="kernel", random_state=0).fit(X, labels).model_._encoder(None)
    assert encoder.projection.shape == (960, 128)


def test_more_classes_than_bits_are_all_told_apart():
    rng = np.random.default_rng(0)
    labels = np.arange(1200) % 150
    X = rng.normal(size=(150, 40))[labels] + 0.3 * rng.normal(size=(1200, 40))
    codes, new = IMVH(32, random_state=0).fit(X[:600], labels[:600]).encode(X[600:]), as_labels(labels[600:], 600, "")
    assert mean_average_precision(label_counts(codes, new, codes, new)) > 0.9


def test_very_many_classes_serve_as_a_view(monkeypatch):
    monkeypatch.setattr(estimator, "MOST_CLASSES", 2)
    assert held_out_map(train(IMAGE[OLD], "imvh", labels=LABELS[OLD]), "image", "image") > 0.85


def test_rows_with_labels_are_sampled_first():
    labels = [label if row < 40 else None for row, label in enumerate(LABELS)]
    rows = IMVH()._sampled_rows(500, 50, as_labels(labels, 500, ""), np.random.default_rng(0))
    assert len(rows) == 50 and rows[:40].tolist() == list(range(40))


def test_pairs_that_share_nothing_are_warned_of():
    shuffled = np.random.default_rng(0).permutation(250)
    with pytest.warns(DistimvhWarning, match="image, text seem to share nothing.*row i of every view"):
        train({"image": IMAGE[OLD], "text": TEXT[shuffled]}, "imvh")
    with pytest.warns(DistimvhWarning, match="rows of view 'text' seem to share nothing"):
        train({"image": IMAGE[OLD], "text": TEXT[shuffled]}, "imvh", labels=LABELS[OLD])


@pytest.mark.parametrize(
    ("method", "views", "message"),
    [
        ("imvh", IMAGE, "needs labels, or two or more named views"),
        ("imvh", {"image": IMAGE[:5], "text": TEXT[:5]}, "8 or more pairs"),
        ("imvh-paper", {"image": IMAGE, "text": TEXT}, "--labels"),
        ("imvh-paper", IMAGE, "two or more named views"),
    ],
)
def test_too_little_to_learn_from_is_refused(method, views, message):
    with pytest.raises(InputError, match=message):
        make_hasher(method).fit(views)


def test_left_out_predictions_are_those_of_refitting():
    X, plain = prepare(IMAGE[:30], may_root=False)
    targets = np.eye(LABELS.max() + 1, dtype=np.float32)[LABELS[:30]]
    found = Ridge(Spectrum.of(plain, X), X, targets, np.arange(30)).left_out(0.3)
    for row in range(30):
        F, T = np.delete(X, row, 0), np.delete(targets, row, 0)
        centred = F - F.mean(axis=0)
        W = np.linalg.solve(centred.T @ centred + 0.3 * np.eye(20), centred.T @ T)
        np.testing.assert_allclose(found[row], (X[row] - F.mean(axis=0)) @ W + T.mean(axis=0), atol=1e-4)


def test_on_wiki_pairs_alone_work_and_unlabelled_rows_help(data):
    views, labels = load_set("wiki")
    split = PROTOCOLS["held-out"](len(labels), 7)
    asked, stored = labels.take(split.queries), labels.take(split.database)

    def text_to_image(rows, known):
        model = train({name: X[rows] for name, X in views.items()}, "imvh", labels=known)
        images, texts = model.encode(views["image"][split.database], "image"), views["text"][split.queries]
        return mean_average_precision(label_counts(images, stored, model.encode(texts, "text"), asked))

    rows = split.training[:800]
    few = labels.classes[rows[:150]].tolist()
    assert text_to_image(rows, None) > 0.19
    assert text_to_image(rows, few + [None] * 650) > text_to_image(rows[:150], few) + 0.01
