"""With no settings, `nearest` finds true neighbours: in every metric, on awkward data, and without the source."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, blobs, recall, run, summary, true_distances
from nearest_data import METRICS, N, Q, X, build, items, model

from distimvh import Index, InputError, SourceChangedError


@pytest.mark.parametrize("metric", METRICS)
def test_the_index_alone_gives_neighbours_and_estimates(tmp_path, path, metric):
    np.save(source := tmp_path / "x.npy", X)
    index = Index.build(source, path, metric=metric)
    truth, exact = true_distances(X, Q, metric), index.search(Q, rerank=20)
    np.testing.assert_allclose(exact.distances, np.take_along_axis(truth, exact.rows, 1), atol=1e-4)
    source.unlink()
    hits = Index.open(path).search(Q)
    assert index.model.method == "nearest" and hits.hamming is None and (np.diff(hits.distances) >= 0).all()
    assert recall(hits, X, Q, metric) > 0.93
    np.testing.assert_allclose(hits.distances, np.take_along_axis(truth, hits.rows, 1), 0.02, 0.005)
    with pytest.raises(SourceChangedError):
        Index.open(path).search(Q, rerank=20)


def with_outliers(size):
    rows = X.copy()
    rows[::400] *= size
    return rows, Q


AWKWARD = {
    "tiny": lambda: (X * np.float32(1e-20), Q * np.float32(1e-20)),
    "far from the origin": lambda: (X + 30, Q + 30),
    "outliers": lambda: with_outliers(1e4),
    "huge outliers": lambda: with_outliers(1e12),
    "zero rows": lambda: (X * (np.arange(N) % 7 > 1)[:, None], Q),
    "only zeros": lambda: (0 * X[:600], Q),
    "zero queries": lambda: (X[:600], Q * (np.arange(len(Q)) % 9 > 0)[:, None]),
    "one row": lambda: (X[:1], Q),
    "seven rows": lambda: (X[:7], Q),
    "mostly copies": lambda: (np.vstack([X[:1500], np.tile(X[0], (16_000, 1))]), Q),
    "only copies": lambda: (np.tile(X[0], (2000, 1)), Q),
    "three columns": lambda: (X[:, :3], Q[:, :3]),
    "bytes": lambda: tuple((20 * each + 128).clip(0, 255).astype(np.uint8) for each in (X, Q)),
}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_data(path, kind, metric):
    rows, queries = AWKWARD[kind]()
    hits = Index.build(rows, path, metric=metric).search(queries)
    assert hits.rows.shape == (len(queries), min(10, len(rows))) and np.isfinite(hits.distances).all()
    assert recall(hits, rows, queries, metric) > 0.92


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dim", [1, 4096])
def test_the_least_and_the_most_columns(path, dim, metric):
    rows, queries = np.split(blobs(620 if dim == 1 else 220, dim)[0], [-20])
    assert recall(Index.build(rows, path, metric=metric).search(queries), rows, queries, metric) > 0.92


@pytest.mark.parametrize("metric", METRICS)
def test_more_anchors_are_asked_for_than_there_are_rows(path, metric):
    assert recall(Index.build(X[:40], path, metric=metric, n_anchors=100).search(Q), X[:40], Q, metric) > 0.95


@pytest.mark.parametrize("metric", METRICS)
def test_queries_that_must_look_beyond_one_of_many_separate_clusters(path, metric):
    rows, queries = np.split(blobs(8100, 48, n_classes=50, spread=0.4)[0], [8000])
    shares, strangers = np.random.default_rng(0).random(8000), np.random.default_rng(1).normal(size=(100, 48))
    index = Index.build(rows, path, metric=metric, items={"id": range(8000), "share": shares})
    assert recall(index.search(strangers), rows, strangers, metric) > 0.93
    assert recall(index.search(queries, 400), rows, queries, metric) > 0.93
    for share in (0.1, 0.03, 0.005):
        assert recall(index.search(queries, where=f"share<{share}"), rows, queries, metric, shares < share) > 0.93


def test_recall_is_the_setting_and_probes_override_it(path):
    index = build(path)
    for target, slack in {0.7: 0.18, 0.9: 0.07, 0.99: 0.01}.items():
        assert target - 0.02 < recall(index.search(Q, recall=target, rerank=20), X, Q) <= target + slack
    assert recall(index.search(Q, probes=1), X, Q) < recall(index.search(Q, probes=4), X, Q) < 0.99
    assert_same(index.search(Q, probes=10**6), index.search(Q, recall=1))
    assert recall(index.search(Q, 300), X, Q) > 0.93
    for wrong in (0, 1.5, "high"):
        with pytest.raises(InputError, match="recall"):
            index.search(Q, recall=wrong)
    index.search(Q[:1], probes=1)
    for wrong in (True, 1.0, np.array([1, 2])):  # Also just after a search whose searcher could be reused.
        with pytest.raises(InputError, match="probes must be a whole number"):
            index.search(Q[:1], probes=wrong)


@pytest.mark.parametrize("n_bits", [20, 60])
def test_coarse_codes_keep_the_recall(path, caplog, n_bits):
    index = Index.build(X, path, n_bits=n_bits)
    assert recall(index.search(Q), X, Q) > 0.93 and not caplog.text


def test_a_model_serves_only_its_metric(tmp_path, base, path):
    with pytest.raises(InputError, match=r"serves only cosine.*--metric cosine"):
        Index.build(X, path, model("cosine"))
    assert not path.exists()
    with pytest.raises(InputError, match="serves only ip"):
        build(path).retrain(model("ip"))


def test_what_needs_one_hamming_space_is_refused(path):
    index = build(path)
    for use in (lambda: index.within(Q), lambda: index.search_codes(index.get(rows=[0]).codes)):
        with pytest.raises(InputError, match="cell"):
            use()


def test_the_command_line_with_no_settings(tmp_path, path):
    np.save(source := tmp_path / "x.npy", X)
    np.save(queries := tmp_path / "q.npy", Q[:5])
    command = "build", source, path, "--metric", "cosine"
    plan = summary(*command, "--dry-run")
    assert not path.exists() and plan["bits"] == 160
    assert not run(*command).stderr.count("Hamming") and "already built" in run(*command).stdout
    files = *path.glob("cells/*/0"), *path.glob("segments/*/*/c/*")
    assert plan["index_bytes"] == pytest.approx(sum(file.stat().st_size for file in files), rel=0.05)
    model("cosine").save(tmp_path / "m.npz")
    assert summary(*command, "--model", tmp_path / "m.npz", "--dry-run")["index_bytes"] == plan["index_bytes"]
    source.unlink()
    hits = Index.open(path).search(Q[:5], 3, recall=0.8)
    search = "search", path, queries, "-k", 3, "--recall", 0.8
    assert run(*search).stdout.splitlines()[0].replace('"', "") == "query,rank,row,distance"
    assert "hamming" not in run(*search, "--format", "jsonl").stdout
    for suffix in ("csv", "jsonl", "parquet", "npz", "ivecs"):
        run(*search, "-o", tmp_path / f"hits.{suffix}")
    assert pq.read_table(tmp_path / "hits.parquet") == hits.to_table()
    assert json.loads((tmp_path / "hits.jsonl").read_text().splitlines()[0]) == hits.to_table().to_pylist()[0]
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "hits.csv", delimiter=",", skiprows=1)[:, 3], hits.distances.ravel()
    )
    np.testing.assert_array_equal(np.fromfile(tmp_path / "hits.ivecs", "<i4").reshape(5, 4)[:, 1:], hits.rows)
    with np.load(tmp_path / "hits.npz") as saved:
        assert sorted(saved) == ["distances", "rows"] and np.array_equal(saved["distances"], hits.distances)
    facts = summary("info", path)
    assert len(facts["recall"]) == 12 and all(row["measured"] > row["target"] - 0.02 for row in facts["recall"])
    assert "recall" in run("info", path).stdout


def save_table(file, ids):
    vectors = pa.FixedSizeListArray.from_arrays(X[:100].ravel(), X.shape[1])
    pq.write_table(pa.table(items(0, 100) | {"id": ids, "vector": vectors}), file)
    return file


def test_the_columns_of_a_table_become_items(tmp_path, path):
    source = save_table(tmp_path / "x.parquet", items(0, 100)["id"])
    planned = summary("build", source, path, "--dry-run")["index_bytes"]
    assert planned == summary("build", source, path, "--dry-run", "--items", source)["index_bytes"]
    hits = Index.build(source, path).search(X[7], 1, columns="n")
    assert hits.items.to_pylist() == [{"id": "item 7", "n": 7}]
    assert "already built" in run("build", source, path).stdout


@pytest.mark.parametrize("ids", [["same"] * 100, [None, *map(str, range(99))], np.linspace(0, 1, 100)])
def test_unusable_ids_in_the_table_get_a_remedy(tmp_path, path, ids):
    source = save_table(tmp_path / "x.parquet", ids)
    with pytest.raises(InputError, match="--no-items"):
        Index.build(source, path)
    assert not path.exists() and Index.build(source, path, no_items=True).search(X[7], 1).ids is None
