"""The answer of `nearest` depends on the query and the rows alone, and a query touches only its own cells."""

import sys

import numpy as np
import pytest
from helpers import assert_same
from nearest_data import METRICS, N, Q, X, build
from threadpoolctl import threadpool_limits

from distimvh import Index, make_hasher
from distimvh.cache import CACHE
from distimvh.index.kinds.ivf import collectors, lists, searcher
from distimvh.index.kinds.ivf.calibrating import trials
from distimvh.index.kinds.ivf.storage import layers, list_files
from distimvh.runners.cluster import DaskRunner

SEARCHES = [{}, {"rerank": 30}, {"where": "n<40"}, {"where": "n>=900", "k": 300}, {"per": "group"}, {"probes": 3}]


def assert_same_answers(index, expected):
    for options in SEARCHES:
        assert_same(index.search(Q, **options), expected.search(Q, **options))
    assert_same(index.search(rows=[1, 3001]), expected.search(rows=[1, 3001]))


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


@pytest.mark.parametrize(
    ("compute", "metric"), [("one thread", "l2"), ("three threads", "cosine"), ("dask", "ip")], indirect=["compute"]
)
def test_any_runner_sharding_and_files(tmp_path, source, path, metric, compute, monkeypatch):
    expected = build(tmp_path / "plain", source, metric, shard_rows=N, n_threads=1)
    monkeypatch.setattr(layers, "_LEAST_FILE_BYTES", 30_000)
    index = build(path, source, metric, shard_rows=1301, **compute)
    assert index._handle.manifest.calibration.digest == expected._handle.manifest.calibration.digest
    assert_same_answers(index, expected)
    monkeypatch.setattr(searcher, "_SMALL_INDEX_BYTES", 0)
    monkeypatch.setattr(lists, "_CACHE_BYTES", 20_000)
    index.delete(rows=range(0, N, 3))
    expected.delete(rows=range(0, N, 3))
    assert_same_answers(index, expected)
    index.compact()
    assert_same_answers(index, expected)


def test_a_cluster_calibrates_alike_in_one_task_and_in_rounds(tmp_path, source, client, monkeypatch):
    def digest(name, **options):
        return build(tmp_path / name, source, **options)._handle.manifest.calibration.digest

    expected = digest("threads")
    with monkeypatch.context() as patch:
        patch.delattr(trials, "query_rows")  # The workers still have theirs.
        assert digest("task", client=client) == expected
    monkeypatch.setattr(trials, "_ONE_TASK_BYTES", 0)
    assert digest("rounds", client=client) == expected


def test_the_model_does_not_depend_on_the_threads_of_blas():
    rng, digests = np.random.default_rng(0), set()
    rows = rng.standard_normal((4000, 500), np.float32) / np.arange(1, 501, dtype=np.float32)
    for n_threads in (1, 2):
        hasher = make_hasher("nearest", None, random_state=0)
        hasher._n_axes = 48
        with threadpool_limits(n_threads, "blas"):
            digests.add(hasher.fit(rows).model_._digest)
    assert len(digests) == 1


def test_a_worker_trains_the_same_model_as_threads_and_a_rerun_keeps_it(tmp_path, source, client, monkeypatch):
    expected, training = Index.build(source, tmp_path / "threads").model, sys.modules["distimvh.workflows.train"]
    monkeypatch.setattr(training, "_LEAST_SENT_BYTES", 0)
    monkeypatch.delattr(training._Sampling, "read")  # The workers still have theirs.
    assert Index.build(source, tmp_path / "index", client=client).model._digest == expected._digest
    monkeypatch.delattr(training._TrainingOnWorker, "fit")
    assert Index.build(source, tmp_path / "threads", client=client).model._digest == expected._digest


@pytest.mark.parametrize("metric", METRICS)
def test_any_batch(path, metric, monkeypatch):
    index = build(path, metric=metric)
    together = [index.search(Q, **options) for options in SEARCHES]
    monkeypatch.setattr(searcher, "_TASK_BYTES", 5000)
    for options, hits in zip(SEARCHES, together, strict=True):
        for some in (slice(7, 8), slice(None, None, -3)):
            alone = index.search(Q[some], **options)
            assert np.array_equal(alone.rows, hits.rows[some]) and np.array_equal(alone.distances, hits.distances[some])


def test_a_query_goes_only_to_the_owners_of_its_cells(source, path, client, monkeypatch):
    expected, sent, run = build(path, source).search(Q, 1, probes=1), {}, DaskRunner.run

    def watched(self, function, tasks, **options):
        if tasks and tasks[0][0] is collectors._scan_share:
            sent.update({seat: len(task[2]) for seat, task in zip(options["sticky"], tasks, strict=True)})
        return run(self, function, tasks, **options)

    monkeypatch.setattr(searcher, "_SMALL_INDEX_BYTES", 0)
    monkeypatch.setattr(DaskRunner, "run", watched)
    assert_same(Index.open(path, client=client).search(Q, 1, probes=1), expected)
    assert len(sent) > 1 and sum(sent.values()) == len(Q)


def test_a_cold_query_reads_only_its_cells(path, monkeypatch):
    stored, sizes, read = build(path).get(rows=range(N)), [], list_files._read
    monkeypatch.setattr(
        list_files, "_read", lambda file, start, stop: sizes.append(stop - start) or read(file, start, stop)
    )
    CACHE.clear()
    index = Index.open(path)
    hit = index.search(Q[0], 1, probes=1).rows.item()
    assert sizes[1:] == [34 * np.count_nonzero(stored.cells == stored.cells[hit])]  # After the table of cells.
    index.search(Q[0])
    assert sum(sizes) < 0.25 * 34 * N
    sizes.clear()
    index.search(Q[0])
    assert not sizes
