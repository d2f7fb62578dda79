"""The queries' columns beside the hits."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run

from distimvh import Index, InputError
from distimvh.index.search.query_items import QueryItems
from distimvh.jobs import searches


@pytest.fixture
def nearest(X, path):
    return Index.build(X[:200], path, items={"id": range(200), "text": [f"t{n}" for n in range(200)]})


def test_query_columns_follow_their_queries_into_a_folder(nearest, path, X, tmp_path, monkeypatch):
    monkeypatch.setattr(searches, "_PIECE_QUERIES", 2)
    np.save(tmp_path / "q.npy", X[:5])
    (tmp_path / "q.csv").write_text("id,Text,n\n" + "".join(f"q{n},about {n},{n}\n" for n in range(5)))
    asked = "--query-items", tmp_path / "q.csv", "--query-columns", "text,n", "--columns", "text"
    run("search", path, tmp_path / "q.npy", "-k", 1, *asked, "-o", f"{tmp_path}/out/")
    table = pq.read_table(tmp_path / "out").select(["query_id", "query_Text", "query_n", "text"])
    assert [tuple(line.values()) for line in table.to_pylist()] == [
        (f"q{n}", f"about {n}", n, f"t{n}") for n in range(5)
    ]
    (tmp_path / "q.csv").write_text((tmp_path / "q.csv").read_text().replace("about", "on"))
    refused = run("search", path, tmp_path / "q.npy", "-k", 1, *asked, "-o", f"{tmp_path}/out/", code=1)
    assert "belongs to another job, whose query ids" in refused.output


def test_stored_queries_bring_their_own_columns(nearest):
    table = nearest.graph(2, columns="text").to_table().to_pydict()
    assert table["query_text"] == [f"t{n // 2}" for n in range(400)] and table["text"] == [
        f"t{n}" for n in table["row"]
    ]
    assert nearest.search(rows=[7], k=1, query_columns="text").to_table()["query_text"].to_pylist() == ["t7"]


@pytest.mark.parametrize("ids", [{}, {"id": ["a", "b"]}], ids=["no ids", "ids"])
def test_a_table_of_queries_brings_its_own_columns(nearest, X, tmp_path, ids):
    pq.write_table(table := pa.table(ids | {"text": ["t7", "t9"], "vector": list(X[:2])}), tmp_path / "q.parquet")
    for queries in (tmp_path / "q.parquet", table, table.to_pandas()):
        found = nearest.search(queries, 3, same="text", query_columns="text").to_table()
        assert found["row"].to_pylist() == [7, 9] and found["query_text"].to_pylist() == ["t7", "t9"]
        assert ("query_id" in found.column_names) == bool(ids)


def test_a_missing_column_is_named(nearest, X):
    with pytest.raises(InputError, match="no column 'title'; it has id, text"):
        nearest.search(X[:1], query_items={"id": ["a"], "text": ["b"]}, query_columns="title")
    with pytest.raises(InputError, match="give them --query-items"):
        nearest.search(X[:1], query_columns="text")


def test_a_used_column_of_a_text_file_takes_the_given_type(tmp_path):
    (tmp_path / "q.csv").write_text("id,Code,n\na,7,1\nb,12,\n")
    items = QueryItems.read(tmp_path / "q.csv", np.arange(2), used={"code": pa.large_string(), "n": pa.int64()})
    assert items.used.to_pydict() == {"code": ["7", "12"], "n": [1, None]}
