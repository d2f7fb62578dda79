"""A new model for the same rows."""

import numpy as np
import pytest
from format_1 import in_format
from helpers import assert_hits, run, summary, true_distances

from distimvh import ITQ, Index, InputError, SourceChangedError, train
from distimvh.index.write import retrain
from distimvh.index.write import retrain as retraining

DELETED = list(range(0, 1500, 7))
LIVE = np.setdiff1d(np.arange(1500), DELETED)


@pytest.fixture(scope="module")
def other_hasher(X):
    return train(X, "itq", 23, metric="cosine")


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def worn(request, base, path):
    items = {"id": [f"item {n}" for n in range(1500)], "n": range(1500)}
    Index.build(base, path, method="itq", n_bits=16, seed=3, metric="cosine", items=items).delete(rows=DELETED)
    return in_format(request.param, path)


@pytest.mark.parametrize(("worn", "compute"), [(1, "dask"), (2, "one thread"), (2, "three threads")], indirect=True)
def test_all_but_the_codes_stays(worn, path, other_hasher, X, Q, compute):
    before = worn.search(Q)
    (index := Index.open(path, **compute)).retrain(other_hasher, shard_rows=500)
    records = index.get(where="n>=0")
    assert records.rows.tolist() == LIVE.tolist() and records.ids.tolist() == [f"item {n}" for n in LIVE]
    np.testing.assert_array_equal(records.codes, other_hasher.encode(X[LIVE]))
    truth = np.sort(true_distances(X[LIVE], Q, "cosine"))[:, :3]
    np.testing.assert_allclose(index.search(Q, 3, rerank=1500).distances, truth, atol=1e-6)
    assert_hits(worn.search(Q), (before.rows, before.hamming))
    index.add(Q[:1], items={"id": ["new"], "n": [0]})
    assert index.get(ids="new").rows.tolist() == [1500]


def test_training_keeps_the_settings_that_are_not_given(worn, path, X):
    assert summary("retrain", path, "--bits", 24)["rows"] == len(LIVE)
    model = worn.refresh().model
    assert (model.method, model.n_bits, model.params["random_state"]) == ("itq", 24, 3)
    np.testing.assert_array_equal(worn.get(rows=LIVE).codes, model.encode(4 * X[LIVE]))
    assert "already has this model" in run("retrain", path).stdout
    run("retrain", path, "--method", "lsh")
    assert (worn.refresh().model.method, worn.n_bits) == ("lsh", 24)


def test_cells_can_come_and_go(worn, X, Q, other_hasher):
    truth = LIVE[np.argsort(true_distances(X[LIVE], Q, "cosine"))[:, :1]]
    worn.retrain(method="imh-cells", n_bits=24, n_anchors=8)
    np.testing.assert_array_equal(worn.search(Q, 1, rerank=1500, probes=8).rows, truth)
    worn.retrain(other_hasher)
    np.testing.assert_array_equal(worn.search(Q, 1, rerank=1500).rows, truth)


def test_an_interrupted_retraining_resumes(worn, path, X, monkeypatch):
    produce = retrain.Recoder.produce
    with monkeypatch.context() as patch:
        patch.setattr(retrain.Recoder, "produce", lambda self, n, *rest: produce(self, n, *rest) if n < 3 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            Index.open(path, n_threads=1).retrain(n_bits=24, shard_rows=300)
    assert Index.open(path).version == worn.version
    done = summary("retrain", path, "--bits", 24, "--shard-rows", 300)
    assert (done["shards_reused"], done["shards_done"]) == (3, 2)
    np.testing.assert_array_equal(worn.refresh().get(rows=LIVE).codes, worn.model.encode(X[LIVE]))


@pytest.mark.parametrize("is_given", [False, True], ids=["trained", "given"])
@pytest.mark.parametrize("is_missing", [False, True], ids=["changed", "missing"])
def test_a_lost_source_leaves_the_index_as_it_was(worn, base, path, other_hasher, X, Q, is_given, is_missing):
    before = worn.search(Q)
    base.unlink() if is_missing else np.save(base, np.r_[X[:-1], -X[-1:]])
    with pytest.raises(SourceChangedError, match=r"base\.npy.*relink"):
        worn.retrain(other_hasher if is_given else None)
    assert Index.open(path).version == worn.version
    assert_hits(Index.open(path).search(Q), (before.rows, before.hamming))


def test_what_cannot_be_retrained_says_why(index, tmp_path, path, hasher, X):
    with pytest.raises(InputError, match="takes 5 columns"):
        index.retrain(ITQ(4).fit(X[:, :5]))
    with pytest.raises(InputError, match="does not go with a model"):
        index.retrain(hasher, n_bits=8)
    with pytest.raises(InputError, match="has no model"):
        Index.from_codes(hasher.encode(X), tmp_path / "codes.idx").retrain()
    index.delete(rows=range(1500))
    assert "no rows to train on" in run("retrain", path, code=1).output


def test_files_written_after_a_vacuum_have_names_that_it_cannot_be_deleting(base, path, monkeypatch):
    index = Index.build(base, path, shard_rows=400)
    index.delete(rows=[0])
    index.compact()
    begin = retraining._Retraining.__init__

    def begin_and_be_overtaken(*arguments):
        begin(*arguments)
        assert Index.open(path).vacuum(0)

    monkeypatch.setattr(retraining._Retraining, "__init__", begin_and_be_overtaken)
    index.retrain(seed=1, shard_rows=400)
    snapshot = index._handle.snapshot
    assert {ref.name[:2] for ref in (*snapshot.segments, *snapshot.sidecars, snapshot.manifest.calibration)} == {"1-"}
