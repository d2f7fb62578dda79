"""Scores across views: each query's own partner, and rankings by real values."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, hamming, run, summary, true_distances
from sklearn.metrics import average_precision_score

from distimvh import Index, InputError, compare, evaluate, make_hasher
from distimvh.metrics.protocols import PROTOCOLS

IMAGE, LABELS = blobs(400, 12)
TEXT = (IMAGE + np.random.default_rng(1).normal(size=IMAGE.shape)).astype(np.float32)
VIEWS, ROWS = {"image": IMAGE, "text": TEXT}, np.arange(400)


def fitted(rows):
    return make_hasher("cca-itq", 8, random_state=0).fit({name: X[rows] for name, X in VIEWS.items()}).model_


@pytest.fixture(scope="module")
def model():
    return fitted(ROWS)


@pytest.fixture
def index(tmp_path, path, model):
    np.save(tmp_path / "image.npy", IMAGE)
    return Index.build(tmp_path / "image.npy", path, model, view="image", shard_rows=150)


def bits_apart(model):
    return hamming(model.encode(IMAGE, "image"), model.encode(TEXT, "text"))


def negated_products(model):
    return -model.embed(TEXT, "text").astype(np.float64) @ model.embed(IMAGE, "image").astype(np.float64).T


def partner_recall(distances, partners, ks=(1, 10, 100)):
    """A partner is equally likely to stand at any place among the rows that tie with it."""
    own = distances[np.arange(len(partners)), partners][:, None]
    n_nearer, n_tied = (distances < own).sum(axis=1), (distances == own).sum(axis=1)
    return pytest.approx({k: np.clip((k - n_nearer) / n_tied, 0, 1).mean() for k in ks})


def mean_average_precision(distances, asked, stored):
    precisions = [average_precision_score(stored == label, -line) for label, line in zip(asked, distances, strict=True)]
    return pytest.approx(np.mean(precisions))


def test_query_i_is_paired_with_row_i(index, model):
    scores = evaluate(index, TEXT, view="text")
    assert scores.partner_recall_at == partner_recall(bits_apart(model), ROWS)
    assert "row i for query i" in scores.protocol and scores.reranked_map is None
    reranked = evaluate(index, TEXT, view="text", rerank=400)
    assert reranked.partner_recall_at == partner_recall(negated_products(model), ROWS)
    assert list(evaluate(index, TEXT, view="text", rerank=50).partner_recall_at) == [1, 10]
    assert evaluate(index, IMAGE).partner_recall_at is None


def test_a_query_whose_partner_is_deleted_is_left_out(index, model):
    index.delete(rows=ROWS[:30])
    scores = evaluate(index, TEXT, view="text", k=5)
    assert scores.n_without_relevant == 30
    assert scores.partner_recall_at == partner_recall(bits_apart(model)[30:, 30:], ROWS[:370], [5])


def test_truth_names_the_partners_with_or_without_labels(index, model):
    chosen = ROWS[::-7]
    expected = partner_recall(bits_apart(model)[chosen], chosen)
    assert evaluate(index, TEXT[chosen], view="text", truth=chosen).partner_recall_at == expected
    labelled = {"labels": LABELS, "query_labels": LABELS[chosen], "view": "text"}
    both, by_label = evaluate(index, TEXT[chosen], truth=chosen, **labelled), evaluate(index, TEXT[chosen], **labelled)
    assert both.partner_recall_at == expected
    assert (both.map, None) == (by_label.map, by_label.partner_recall_at)


def test_labels_pair_the_queries_only_if_they_agree_row_for_row(index, model):
    paired = evaluate(index, TEXT, view="text", labels=LABELS, query_labels=LABELS)
    assert paired.partner_recall_at == partner_recall(bits_apart(model), ROWS)
    assert evaluate(index, TEXT[::-1], view="text", labels=LABELS, query_labels=LABELS[::-1]).partner_recall_at is None


def test_reranking_every_row_gives_its_map(index, model):
    labelled = {"labels": LABELS, "query_labels": LABELS[:20]}
    scores = evaluate(index, TEXT[:20], view="text", rerank=400, **labelled)
    assert scores.reranked_map == mean_average_precision(negated_products(model)[:20], LABELS[:20], LABELS)
    assert scores.map == evaluate(index, TEXT[:20], view="text", **labelled).map
    assert evaluate(index, TEXT[:20], view="text", rerank=399, **labelled).reranked_map is None
    own_view = evaluate(index, TEXT[:20], rerank=400, **labelled)
    assert own_view.reranked_map == mean_average_precision(true_distances(IMAGE, TEXT[:20], "l2"), LABELS[:20], LABELS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "50 queries from another view cannot be paired in order with the index's 400 rows; give --truth"),
        ({"n_neighbors": 3}, "no true neighbours"),
        ({"labels": LABELS, "query_labels": LABELS[:50], "truth": np.ones((50, 2), int)}, "only names one partner"),
    ],
)
def test_queries_that_cannot_be_paired(index, arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(index, TEXT[:50], view="text", **arguments)


def test_the_command_ends_on_the_partners(tmp_path, index, path, model):
    np.save(tmp_path / "text.npy", TEXT)
    command = "evaluate", path, tmp_path / "text.npy", "--view", "text"
    found = {int(k): share for k, share in summary(*command)["partner_recall_at"].items()}
    assert found == partner_recall(bits_apart(model), ROWS)
    last = [line.partition(":")[0] for line in run(*command, "--rerank", 400).stdout.splitlines()[-5:]]
    assert last == ["mAP", "mAP, re-ranked", *(f"partner recall at {k}" for k in (1, 10, 100))]


def partners_of(row):
    return {k: row[f"partner_recall_at_{k}"] for k in (1, 10, 100)}


@pytest.mark.parametrize(("protocol", "labels"), [("held-out", None), ("held-out", LABELS), ("imvh-paper", None)])
def test_a_comparison_seeks_partners_among_held_out_rows(protocol, labels):
    split = PROTOCOLS[protocol](400, 0)
    model, held_out = fitted(np.sort(split.training)), np.setdiff1d(ROWS, split.training)

    def expected(distances):
        return partner_recall(distances[split.queries][:, held_out], held_out.searchsorted(split.queries))

    def text_to_image(**options):
        rows = compare(VIEWS, labels=labels, methods="cca-itq", n_bits=8, seeds=0, protocol=protocol, **options)
        return [row for row in rows.summary() if row["direction"] == "text→image"]

    (hashed, exact), (reranked, _) = text_to_image(), text_to_image(rerank=400)
    assert partners_of(hashed) == expected(bits_apart(model))
    assert partners_of(exact) == expected(true_distances(IMAGE, TEXT, "l2"))
    assert partners_of(reranked) == expected(negated_products(model))
    assert reranked["map"] == pytest.approx(hashed["map"]) and hashed["reranked_map"] is None
    if labels is not None:
        distances = negated_products(model)[split.queries][:, split.database]
        assert reranked["reranked_map"] == mean_average_precision(
            distances, LABELS[split.queries], LABELS[split.database]
        )


def test_partners_reach_the_table_and_the_files(tmp_path):
    np.savez(file := tmp_path / "pairs.npz", **VIEWS, labels=LABELS)
    data = "--view", f"image={file}:image", "--view", f"text={file}:text", "--labels", f"{file}:labels"
    shown = run("compare", *data, "--methods", "cca-itq", "--bits", 8, "--seeds", 0, "--rerank", 20, "-o", tmp_path)
    assert "partner recall at 10" in shown.stdout and "after re-ranking 20" in shown.stdout
    table = pd.read_csv(tmp_path / "results.csv")
    crosses = table["direction"].isin(["image→text", "text→image"])
    assert table["partner_recall_at_10"].notna().tolist() == crosses.tolist()
    scores = json.loads((tmp_path / "results.json").read_text())["runs"][0]["scores"]
    assert list(scores["text→image"]["partner_recall_at"]) == ["1", "10"]
    with pytest.raises(InputError, match="only across views"):
        compare(IMAGE, rerank=20)


def test_the_supervised_protocol():
    order, split = np.random.default_rng(0).permutation(70_000), PROTOCOLS["supervised"](70_000, 0)
    np.testing.assert_array_equal(np.r_[split.queries, split.training, split.database], order[:61_000])
    assert (len(split.queries), len(split.training)) == (1000, 30_000)
    with pytest.raises(InputError, match="400 leave none to search; use held-out"):
        compare(IMAGE, labels=LABELS, methods="itq", protocol="supervised")
