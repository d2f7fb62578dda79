"""Dask data frames as sources, items and queries give what the same rows give from pandas."""

import itertools
import os

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

from distimvh import Index, InputError, SourceChangedError, clean, open_vectors
from distimvh.sources.memory import DaskSource

N = 240


@pytest.fixture(autouse=True)
def in_this_thread(tmp_path, monkeypatch):
    """The shared cluster, once it runs, would be Dask's default."""
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(scope="module")
def table(X):
    n = np.arange(N)
    return pd.DataFrame({"id": [f"d{i}" for i in n], "n": n, "lang": np.where(n % 2, "de", "en"), "emb": list(X[:N])})


def lazy(table, *, as_text=False):
    """With unknown divisions, and after a filter that empties the first and the third of four partitions."""
    with dask.config.set({"dataframe.convert-string": as_text}):
        return dd.from_pandas(table, npartitions=4, sort=False).clear_divisions()[lambda rows: rows["n"] // 60 % 2 == 1]


def eager(table):
    return table[table["n"] // 60 % 2 == 1]


def contents(index):
    return index.get(where="n>=0").to_table(), index.vectors(where="n>=0").tolist()


def wide(table):
    return table.drop(columns="emb").join(pd.DataFrame(np.stack(table["emb"])).add_prefix("x"))


@pytest.mark.parametrize("form", ["arrays", "lists as text", "dimensions", "index of ids", "parquet"])
def test_a_frame_gives_its_vectors_and_its_items(table, hasher, form):
    if form == "lists as text":
        table = table.assign(emb=[vector.tolist() for vector in table["emb"]])
    table = wide(table) if form == "dimensions" else table.set_index("id") if form == "index of ids" else table
    frame = lazy(table, as_text=form == "lists as text")
    if form == "parquet":
        table.to_parquet("t.parquet", row_group_size=60)
        with dask.config.set({"dataframe.convert-string": False}):
            frame = dd.read_parquet("t.parquet", split_row_groups=True).query("n // 60 % 2 == 1")
    index = Index.build(frame, "lazy", hasher, shard_rows=50)
    assert contents(index) == contents(Index.build(eager(table), "eager", hasher))
    assert len(index) == 120 and index.add(frame) == 0 and not os.listdir("lazy/staging")


def test_series_and_frames_go_wherever_vectors_codes_and_ids_do(table, hasher, X):
    frame, rows = lazy(table), eager(table)
    index = Index.build(frame["emb"], "i", hasher, items=frame[["id", "n", "lang"]])
    assert contents(index) == contents(Index.build(rows.drop(columns="emb").assign(v=rows["emb"]), "j", hasher))
    options = {"k": 3, "same": "lang", "query_columns": "n"}
    expected = index.search(rows, query_items=rows, **options).to_table()
    assert index.search(frame, query_items=frame, **options).to_table() == expected
    assert len(index.search(frame[frame["n"] < 0], query_items=frame[frame["n"] < 0])) == 0
    assert index.delete(ids=lazy(table.set_index("id")).index) == 120

    codes = table.assign(emb=list(hasher.encode(X[:N])))
    packed = Index.from_codes(lazy(codes), "codes", n_bits=20)
    packed.search(codes=lazy(codes), k=1, output="hits/")
    assert parquet.read_table("hits") == packed.search(codes=eager(codes), k=1).to_table()


def test_clean_keeps_the_columns_of_a_frame_without_ids(table):
    copies = table.drop(columns="id").assign(emb=list(table["emb"][:120]) * 2)
    assert clean(lazy(copies), "out/", max_distance=1e-6)["kept"] == 60
    assert pd.read_parquet("out")["n"].tolist() == list(range(60, 120))


def test_on_a_cluster_no_partition_comes_to_the_driver(table, client, monkeypatch):
    def elsewhere(partition, driver):
        assert os.getpid() != driver
        return partition

    def refuse(*arguments):
        raise AssertionError("the driver has read a partition")

    monkeypatch.setattr("distimvh.jobs.searches._PIECE_QUERIES", 50)
    frame, rows = lazy(table), eager(table)
    with dask.config.set({"scheduler": client, "dataframe.convert-string": False}), monkeypatch.context() as patch:
        frame = frame.map_partitions(elsewhere, os.getpid(), meta=frame._meta)
        patch.setattr(DaskSource, "read", refuse)
        patch.setattr("distimvh.sources.tables.raw.StagedPiece.read", refuse)
        patch.setattr("distimvh.index.search.dask_query_items.DaskQueryItems._held", property(refuse))
        index = Index.build(frame, "i", method="itq", n_bits=8, sample=50, client=client)
        index.search(frame, 2, query_items=frame, query_columns="lang", output="hits/")
        assert index.search(rows[:2], 1, rerank=5).distances.max() == 0
    expected = Index.build(rows, "j", index.model).search(rows, 2, query_items=rows, query_columns="lang")
    assert len(os.listdir("hits")) == 5 and parquet.read_table("hits") == expected.to_table()


def test_partitions_may_differ_in_type_but_not_in_width(caplog):
    def frame(*partitions):
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_map(lambda cells: pd.DataFrame({"v": cells}), partitions)

    assert open_vectors(frame([[1, 2]], [[0.5, 3]])).load().tolist() == [[1, 2], [0.5, 3]]
    as_bytes = frame([np.float32([1, 2]).tobytes()], [np.float32([0.5, 3]).tobytes()])["v"]
    assert open_vectors(as_bytes, format="float32").load().tolist() == [[1, 2], [0.5, 3]]
    with pytest.raises(InputError, match=r"partition 1 of .* has 3 values in a row, but the first has 2"):
        open_vectors(frame([[1, 2]], [[1, 2, 3]]))
    open_vectors(dd.from_pandas(pd.DataFrame({"v": list(np.ones((2, 9)))}), npartitions=1))
    assert "into text, which rounds them" in caplog.text
    with pytest.raises(InputError, match=r"shortened text.*convert-string"):
        open_vectors(dd.from_pandas(pd.DataFrame({"v": list(np.ones((2, 1001)))}), npartitions=1))


def test_rows_that_come_in_another_order_each_time_get_no_wrong_ids(table, hasher):
    seeds, frame = itertools.count(), lazy(table)
    with dask.config.set({"dataframe.convert-string": False}):
        shuffled = frame.map_partitions(lambda rows: rows.sample(frac=1, random_state=next(seeds)), meta=frame._meta)
    with pytest.raises(SourceChangedError, match=r"another order.*persist\(\)"):
        Index.build(shuffled, "i", hasher)
    assert not os.path.exists("i")


def test_a_shuffled_frame_is_computed_once_and_pairs_with_nothing_else(table, hasher, X):
    with dask.config.set({"dataframe.convert-string": False}):
        shuffled = dd.from_pandas(table, npartitions=3).shuffle("id")
    index = Index.build(shuffled, "i", hasher)
    np.testing.assert_array_equal(index.vectors(ids=table["id"]), X[:N])
    with pytest.raises(InputError, match=r"comes from a shuffle.*persist\(\)"):
        index.add(shuffled["emb"], items=shuffled[["id", "n", "lang"]])
    with pytest.raises(InputError, match="comes from a shuffle"):
        index.search(shuffled, query_items=shuffled)
    hits = index.search(held := shuffled.persist(), 1, rerank=N, query_items=held)
    assert hits.ids[:, 0].tolist() == hits.query_ids.tolist()
