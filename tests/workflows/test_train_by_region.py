"""Large trainings of `nearest`, with the limits lowered so that a small corpus takes that path."""

import numpy as np
import pytest
from nearest_data import METRICS, Q, X

from distimvh import Index, InputError, train
from distimvh.encoding.centroids import rounded
from distimvh.hashers.nearest import estimator, kmeans, regions, tasks
from distimvh.runners import IN_THIS_THREAD


@pytest.fixture(autouse=True)
def small_regions(monkeypatch):
    monkeypatch.setattr(estimator, "_BY_REGION_FROM", 50)
    monkeypatch.setattr(regions, "_MOST_CENTROIDS", 32)
    monkeypatch.setattr(regions, "_SMALL_SAMPLE", 1000)
    monkeypatch.setattr(tasks, "_SAMPLED_BYTES", 100_000)


def recall(index, metric):
    rows = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
    distances = (metric == "l2") * (rows**2).sum(axis=1) - 2 * Q @ rows.T
    found = zip(index.search(Q, 10).rows, distances.argsort(axis=1)[:, :10], strict=True)
    return np.mean([np.isin(ours, true).mean() for ours, true in found])


@pytest.mark.parametrize(("metric", "n_axes"), [*((metric, None) for metric in METRICS), ("l2", 16)])
def test_an_index_trained_by_region_keeps_its_recall(tmp_path, monkeypatch, metric, n_axes):
    monkeypatch.setattr(estimator.Nearest, "_n_axes", n_axes)
    index = Index.build(X, tmp_path / "index", metric=metric, n_anchors=120)
    assert index.model._encoder(None).n_cells == 120 + (metric == "ip")
    assert recall(index, metric) > 0.93


def test_a_cluster_trains_the_same_model_as_threads_and_leaves_no_files(tmp_path, client):
    np.save(tmp_path / "rows.npy", X)
    model = train(tmp_path / "rows.npy", "nearest", output=tmp_path / "model.npz", client=client)
    assert model._digest == train(X, "nearest", n_threads=2)._digest
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.npz", "rows.npy"]
    with pytest.raises(InputError, match="needs output="):
        train(X, "nearest", client=client)


def test_reruns_of_build_and_retrain_reuse_the_model(tmp_path, monkeypatch, client):
    np.save(tmp_path / "rows.npy", X)
    index = Index.build(tmp_path / "rows.npy", tmp_path / "index", client=client)
    with monkeypatch.context() as patch:
        patch.delattr(tasks.TrainingByRegion, "fit")
        Index.build(tmp_path / "rows.npy", tmp_path / "index")
    index.delete(rows=[3, 2000])
    index.retrain(n_anchors=90)
    monkeypatch.delattr(tasks.TrainingByRegion, "fit")
    index.retrain(n_anchors=90)
    assert index.model._encoder(None).n_cells == 90
    assert recall(index, "l2") > 0.93


def test_copies_of_one_row_do_not_take_the_centroids():
    rows = np.vstack([X[:1].repeat(len(X), axis=0), X])
    anchors = train(rows, "nearest", n_anchors=120)._encoder(None).anchors
    assert len(np.unique(anchors, axis=0)) == 120
    assert train(np.ones((4000, 8)), "nearest")._encoder(None).n_cells == 1


def test_very_many_centroids_keep_two_levels_where_parents_say_little(monkeypatch):
    points = np.random.default_rng(0).standard_normal((1200, 16), np.float32)
    arguments = *rounded(points[:1000]), np.full(100, 10), points[1000:], IN_THIS_THREAD
    assert kmeans.choose_parents(*arguments) is None
    monkeypatch.setattr(kmeans, "_MOST_OPENED", 20)
    assert kmeans.choose_parents(*arguments).n_opened == 20
