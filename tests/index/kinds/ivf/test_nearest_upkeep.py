"""An index of `nearest` is filtered, changed, checked and measured like any other."""

import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, blobs, flip_bit, recall, run, summary, true_distances
from nearest_data import METRICS, N, Q, X, build, items, model

from distimvh import DamagedError, Index, compare, evaluate, tune
from distimvh.cache import CACHE
from distimvh.index.kinds.ivf.storage import layers
from distimvh.index.kinds.ivf.storage.list_files import read_layer


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(layers, "_LEAST_FILE_BYTES", 30_000)


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


@pytest.fixture
def index(path, source):
    return build(path, source)


def files_in_use(index):
    snapshot = index._handle.snapshot
    return {file.path for layer in snapshot.sidecars for file in read_layer(snapshot.root, layer)}


def files_stored(path):
    return {str(file.relative_to(path)) for file in path.glob("cells/*/*") if file.name.isdigit()}


def calibration(index):
    return index._handle.manifest.calibration


@pytest.mark.parametrize("metric", METRICS)
def test_filters_keep_the_recall(path, metric):
    index, numbers = build(path, metric=metric), np.arange(N)
    filters = {"group>=50": numbers % 500 >= 50, "group<50": numbers % 500 < 50, "n>3959": numbers > 3959}
    for where, passes in filters.items():
        hits = index.search(Q, where=where)
        assert passes[hits.rows].all() and recall(hits, X, Q, metric, passes) > 0.92
        assert hits.ids[0, 0] == f"item {hits.rows[0, 0]}"
    assert (np.sort(index.search(Q, where="n<3").rows) == [0, 1, 2]).all()
    nothing = index.search(Q, where="n<0")
    assert nothing.rows.shape == nothing.distances.shape == (len(Q), 0)


@pytest.mark.parametrize("metric", METRICS)
def test_stored_rows_as_queries_without_the_source(path, source, metric):
    index, rows = build(path, source, metric), np.arange(0, N, 40)
    source.unlink()
    hits, truth = index.search(rows=rows), true_distances(X, X[rows], metric)
    truth[np.arange(len(rows)), rows] = np.inf
    found = np.take_along_axis(truth, hits.rows, 1)
    assert np.mean(found <= np.sort(truth)[:, 9:10]) > 0.92
    np.testing.assert_allclose(hits.distances, found, 0.03, 0.005)
    assert f"item {hits.rows[1, 0]}" in run("search", path, "--like", "item 40", "-k", 1).stdout


def test_one_row_per_group(index):
    hits = index.search(Q, per="group")
    best = true_distances(X, Q, "l2").reshape(len(Q), -1, 500).argmin(axis=1) * 500 + np.arange(500)
    order = np.take_along_axis(true_distances(X, Q, "l2"), best, 1).argsort(axis=1)[:, :10]
    assert all(len(set(rows % 500)) == 10 for rows in hits.rows)
    assert np.mean(list(map(np.isin, hits.rows, np.take_along_axis(best, order, 1)))) > 0.92
    assert index.search(Q, per="group", where="group<3").rows.shape == (len(Q), 3)


@pytest.mark.parametrize("earlier", ["present", "gone", "in memory"])
def test_the_calibration_stays_true_after_adds(path, source, earlier):
    other, queries = np.split(blobs(N + 200, 20, n_classes=1, seed=5)[0], [N])
    index = build(path, X if earlier == "in memory" else source)
    if earlier != "present":
        source.unlink()
        index = Index.open(path)
    first = calibration(index)
    index.add(other[:10], items=items(N, N + 10))
    assert calibration(index) == first
    index.add(other[10:], items=items(N + 10, 2 * N))
    both = np.vstack([Q, queries])
    assert calibration(index).n_rows == 2 * N and recall(index.search(both), np.vstack([X, other]), both) > 0.93


def test_a_small_index_gets_thresholds_as_it_grows(path):
    index = Index.build(X[:100], path)
    assert summary("info", path)["recall"] == [] and run("info", path).stdout
    index.add(X[100:])
    assert summary("info", path)["recall"] and recall(index.search(Q), X, Q) > 0.93


def test_the_recall_holds_when_most_rows_are_deleted(index):
    index.delete(where="group>=25")
    assert recall(index.search(Q), X, Q, live=np.arange(N) % 500 < 25) > 0.93


def test_one_deleted_row_rewrites_one_cell_file(index, path):
    before, gone = files_in_use(index), index.search(Q[0], 1).rows[0]
    index.delete(rows=gone)
    expected = index.search(Q)
    index.compact(min_deleted=0.1)
    assert files_in_use(index) == before == files_stored(path) and len(before) > 3
    index.compact()
    assert len(files_in_use(index) - before) == len(before - files_in_use(index)) == 1
    index.vacuum(0)
    index.verify()
    assert files_stored(path) == files_in_use(index) and gone not in expected.rows
    CACHE.clear()
    assert_same(index.search(Q), expected)


def test_layers_merge_and_nothing_stale_stays(path):
    index = Index.build(X[:1000], path, model())
    for start in range(1000, N, 1000):
        index.add(X[start : start + 1000])
    index.delete(rows=range(900, 2100))
    expected, measured = index.search(Q), calibration(index)
    index.compact()
    index.vacuum(0)
    assert len(list(index._handle.snapshot.sidecars)) == 1 and calibration(index) == measured
    assert files_stored(path) == files_in_use(index) and len(list(path.glob("cells/*"))) == 2
    CACHE.clear()
    assert_same(index.search(Q), expected)
    index.delete(rows=range(N), missing_ok=True)
    index.compact()
    index.vacuum(0)
    assert not files_stored(path) and index.search(Q).rows.shape == (len(Q), 0) and run("info", path).stdout
    index.add(Q)
    assert index.search(Q, 1).rows.ravel().tolist() == list(range(N, N + len(Q)))


def test_damage_is_named_and_repaired(index, path, source, compute):
    index.delete(rows=range(5, 900, 7))
    index.compact()
    index.vacuum(0)
    files = [*(path / name for name in sorted(files_in_use(index))[:2]), *path.glob("segments/*/cells/c/0")]
    originals = [file.read_bytes() for file in files]
    flip_bit(files[0])
    CACHE.clear()
    for use in (lambda: index.search(Q, recall=1), index.verify):
        with pytest.raises(DamagedError, match=re.escape(str(files[0]))):
            use()
    for file in files[1:]:
        file.unlink()
    assert Index.open(path, **compute).verify(repair=True).repaired == tuple(sorted(map(str, files)))
    assert [file.read_bytes() for file in files] == originals
    files[0].unlink()
    np.save(source, -X)
    with pytest.raises(DamagedError, match="cannot be repaired"):
        index.verify(repair=True)
    assert not files[0].exists()


def test_get_and_export(index, tmp_path):
    codes = model().encode(X)
    index.delete(rows=[2])
    np.testing.assert_array_equal(index.get(ids=["item 3000", "item 1", "item 3000"]).codes, codes[[3000, 1, 3000]])
    assert index.get(where="n<0").codes.shape == (0, 20)
    index.export(tmp_path / "codes.parquet")
    table = pq.read_table(tmp_path / "codes.parquet")
    assert table["code"].to_pylist() == np.delete(codes, 2, axis=0).tolist()
    assert table["cell"].to_pylist() == index.get(where="n>=0").cells.tolist()


def test_retraining_from_and_to_nearest(index, path):
    index.delete(rows=range(0, N, 9))
    live = np.arange(N) % 9 > 0
    index.retrain(method="itq", n_bits=16)
    index.vacuum(0)
    assert index.search(Q).hamming is not None and not list(path.glob("cells/*"))
    index.retrain(method="nearest")
    assert index.n_bits == 160 and recall(index.search(Q), X, Q, live=live) > 0.93
    measured = calibration(index)
    index.retrain(n_bits=100)
    index.vacuum(0)
    index.verify()
    assert calibration(index).digest != measured.digest and recall(index.search(Q, rerank=40), X, Q, live=live) > 0.93
    index.delete(where="n>=10")
    index.retrain(seed=1)
    assert calibration(index) is None


@pytest.mark.parametrize("metric", METRICS)
def test_drift(path, metric, caplog):
    index = build(path, metric=metric, items=None)
    index.add(Q)
    assert "retrain" not in caplog.text
    index.add(3 * blobs(2000, 20, seed=9)[0])
    assert "retrain" in caplog.text and summary("info", path)["drift"]


def test_an_interrupted_shuffle_resumes(tmp_path, path, source, monkeypatch):
    written, write = [], layers.write_list_file

    def fail_at_the_third(root, name, number, *content):
        written.append(number)
        if len(written) == 3:
            raise KeyboardInterrupt
        return write(root, name, number, *content)

    monkeypatch.setattr(layers, "write_list_file", fail_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        build(path, source, n_threads=1)
    index = build(path, source, n_threads=1)
    assert written == [0, 1, 2, 2, 3, 4] and index._outcome.shards_done == 0
    assert files_stored(path) == files_in_use(index)
    assert_same(index.search(Q), build(tmp_path / "clean", source).search(Q))


def test_evaluate_measures_the_search(index):
    for options in ({}, {"recall": 0.7}, {"probes": 2, "rerank": 20}):
        scores = evaluate(index, Q, k=10, **options)
        assert scores.recall_at[10] == pytest.approx(recall(index.search(Q, **options), X, Q), abs=0.002)


@pytest.mark.parametrize("metric", METRICS)
def test_compare(metric):
    comparison = compare(X[:1500], methods=["nearest"], n_bits=[160], seeds=[0], metric=metric)
    assert not comparison.failures
    assert comparison.runs[0]["scores"][""]["recall_at"]["10"] > 0.92


def test_tune_tries_bits_that_suit_the_dimension():
    tuning = tune(X, 0.9, queries=Q, methods="nearest", metric="cosine")
    assert tuning.best.met and {each.n_bits for each in tuning.candidates} == {40, 80, 160}
    assert "--method nearest" in tuning.commands[0]


def test_tune_states_the_recall_that_each_setting_gives(path, source):
    index = Index.build(source, path, n_bits=30, seed=0)
    for each in tune(source, 0.8, queries=Q, methods="nearest", n_bits=30).candidates:
        hits = index.search(Q, rerank=each.rerank, probes=each.probes)
        assert recall(hits, X, Q) == pytest.approx(each.recall, abs=0.02)


def test_upkeep_finds_the_list_files_without_the_model(index, path):
    in_use, (model_file,) = files_in_use(index), path.glob("models/*")
    model_file.unlink()
    flip_bit(damaged := path / min(in_use))
    CACHE.clear()
    index = Index.open(path)
    index.vacuum(0)
    assert files_stored(path) == in_use
    with pytest.raises(DamagedError) as caught:
        index.verify()
    assert str(model_file) in str(caught.value) and str(damaged) in str(caught.value)
