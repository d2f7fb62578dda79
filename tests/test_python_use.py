"""An `Index` in pickles, at the prompt and in a notebook."""

import json
import logging
import pickle
import sys
from types import SimpleNamespace

import dask.dataframe as dd
import pandas as pd
import pytest
from helpers import summary
from rich.console import Console

from distimvh import ConflictError, Index, InputError, evaluate
from distimvh.progress import log


def test_a_pickle_keeps_the_version_and_the_offered_files(index, base, path, client, Q, monkeypatch):
    expected = index.search(Q, rerank=20).to_table()
    index.delete(rows=expected["row"][:1].to_numpy())
    monkeypatch.chdir(path.parent)
    base.rename("moved.npy")
    data = pickle.dumps(Index.open(path.name, version=1, sources="moved.npy", client=client))
    assert len(data) < 4000 and client.scheduler.address.encode() not in data
    monkeypatch.chdir("/")
    first, second = pickle.loads(data), pickle.loads(data)
    with pytest.raises(ConflictError, match="opened at version 1"):
        first.delete(rows=[0])
    assert first._handle.snapshot is second._handle.snapshot
    assert first.refresh().version == 2 and second.search(Q, rerank=20).to_table() == expected


def test_an_index_works_inside_map_partitions(index, client, Q):
    def nearest(partition, index):
        return pd.Series(index.search(partition["v"], 1).rows[:, 0])

    frame = dd.from_pandas(pd.DataFrame({"n": range(70), "v": Q.tolist()}), npartitions=3).query("n >= 30")
    found = frame.map_partitions(nearest, index, meta=(None, "i8"))
    assert client.compute(found).result().tolist() == index.search(Q[30:], 1).rows[:, 0].tolist()


def test_info_and_reprs(base, path, hasher, X, Q):
    index = Index.build(base, path, hasher, items={"id": range(1500), "n": range(1500)})
    assert json.loads(json.dumps(index.info())) | {"seconds": 0} == summary("info", path) | {"seconds": 0}
    assert repr(index) == f"<Index {path}: version 1, 1,500 rows of 20 bits, l2, with ids>"
    assert repr(index.search(Q, 3, columns="n")) == "<Hits: 70 queries × 3; rows, ids, hamming; items n>"
    assert repr(index.within(X[:2], 20)) == "<Matches: 3,000 for 2 queries; rows, ids, hamming, offsets>"
    assert repr(index.get(rows=[1, 2])) == "<Records: 2 rows; rows, ids, codes; items n>"
    scores = evaluate(index, Q)
    assert repr(scores).startswith(f"<Scores of 70 queries: mAP {scores.map:.4f}, recall@") and len(repr(scores)) < 300
    assert f"search_precision_at_10 {scores.search_precision_at_10:.4f}" in repr(scores)
    with pytest.raises(InputError, match=r"not 0\.4; for a distance between vectors, pass max_distance="):
        index.within(Q, 0.4)


def test_a_long_phase_shows_a_bar_in_a_notebook(index, Q, monkeypatch):
    shown = []

    def display(table, display_id):
        shown.append(table)
        return SimpleNamespace(update=shown.append)

    shell = SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr("distimvh.notebook._QUIET_SECONDS", 1e6)
    index.search(Q)
    monkeypatch.setattr("distimvh.notebook._QUIET_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(log, "level", logging.WARNING)
        index.search(Q)
    assert not shown
    index.search(Q)
    with (console := Console(width=80)).capture() as captured:
        console.print(shown[-1])
    assert "search" in captured.get() and "70/70 queries" in captured.get()
