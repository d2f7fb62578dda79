"""Rows that have item columns, and no ids."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import as_items
from pyarrow import parquet

from distimvh import Index, InputError
from distimvh.sources.vectors import as_vectors

N = 300
KINDS = np.array(["cat", "dog", "owl"] * (N // 3))
THREE = as_vectors(np.ones((3, 2)))


@pytest.fixture
def index(base, X, path, fitted):
    np.save(base, X[:N])
    return Index.build(base, path, fitted("nearest"), items={"kind": KINDS, "size": np.arange(N)}, shard_rows=128)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.tsv", "kind\tsize\ncat\t1\ndog\t2\nowl\t3\n", {"kind": ["cat", "dog", "owl"], "size": [1, 2, 3]}),
        (
            "t.csv",
            "Pets,\n\nkind,lang\ncat,id\n,de\nowl,id\n",
            {"kind": ["cat", None, "owl"], "lang": ["id", "de", "id"]},
        ),
        ("t.csv", "# kind,size\ncat,1\ndog,2\nowl,3\n", {"kind": ["cat", "dog", "owl"], "size": [1, 2, 3]}),
        ("t.csv", "# id,kind\na,cat\nb,dog\nc,owl\n", {"id": ["a", "b", "c"], "kind": ["cat", "dog", "owl"]}),
        ("t.csv:-", "kind\ncat\ndog\nowl\n", {"kind": ["cat", "dog", "owl"]}),
        ("t.csv:-", ",kind\n0,cat\n1,dog\n2,owl\n", {"kind": ["cat", "dog", "owl"]}),
        ("t.jsonl", '{"size": 1}\n{"size": 2}\n{}\n', {"size": [1, 2, None]}),
        ("t.tsv", '"\na,b\n")\n', {"id": ['"', "a,b", '")']}),
        ("t.tsv", 'id\n"a\nb"\n"c""d"\ne\n', {"id": ["a\nb", 'c"d', "e"]}),
        ("t.csv", "cat,small\ndog,large\nowl,small\n", "has no header.*t.csv:0"),
        ("t.csv", "kind\ncat\ndog\nowl\n", "give t.csv:kind, or t.csv:- if no column holds ids"),
        ("t.csv:-", "id,kind\na,cat\nb,dog\nc,owl\n", "has a column id"),
        ("t.csv", "n;kg\n3;4,5\n1.250;2\n7;1\n", "'kg' has decimal commas, so the points in column 'n' may divide"),
        ("t.csv", "n;kg\n3;4.5\n1.250;2\n7;1\n", {"n": [3, 1.25, 7], "kg": [4.5, 2, 1]}),
    ],
)
def test_the_ids_and_columns_of_text(tmp_path, name, content, expected):
    (tmp_path / name.partition(":")[0]).write_text(content)
    if isinstance(expected, dict):
        assert as_items(f"{tmp_path}/{name}", THREE).to_pydict() == expected
    else:
        with pytest.raises(InputError, match=expected):
            as_items(f"{tmp_path}/{name}", THREE)


def test_a_column_that_looks_like_ids_is_named_and_not_taken(caplog):
    assert as_items({"doc_id": [1, 2, 3]}, THREE).column_names == ["doc_id"]
    assert "FILE:doc_id" in caplog.text


def test_searches_use_the_columns(index, X, tmp_path):
    plain = index.search(X[:2], 3, where="kind=dog")
    assert plain.ids is None and plain.items is None and (KINDS[plain.rows] == "dog").all()
    (asked := tmp_path / "asked.csv").write_text("kind\nowl\ncat\n")
    hits = index.search(X[:2], 3, query_items=asked, same="kind", query_columns="kind", columns="size").to_table()
    assert hits.column_names == ["query", "query_kind", "rank", "row", "distance", "size"]
    assert hits["query_kind"].to_pylist() == KINDS[hits["row"]].tolist() == ["owl"] * 3 + ["cat"] * 3
    assert hits["size"].equals(hits["row"])
    like = index.search(rows=[4], k=2, different="kind", query_columns="size")
    assert like.query_ids is None and like.query_items.to_pydict() == {"size": [4]} and "dog" not in KINDS[like.rows]
    with pytest.raises(InputError, match="no id column"):
        index.search(X[:1], query_items={"kind": ["cat"]})
    with pytest.raises(InputError, match="has columns but no ids"):
        index.get(ids=["0"])
    with pytest.raises(InputError, match="cannot hold item columns"):
        index.search(X[:1], columns="kind", output=tmp_path / "hits.npz")


def test_jobs_show_the_columns(index, X, tmp_path):
    graph = index.graph(2, same="kind", columns="kind").to_table()
    assert graph["query_kind"].to_pylist() == graph["kind"].to_pylist() == KINDS[graph["row"]].tolist()
    tables = [
        index.outliers(2, columns="size"),
        index.classify(label="kind", columns="size"),
        index.cluster(3, columns="size"),
        index.sample(20, columns="size"),
        index.duplicates(5.0, keep_highest="size", same="kind", columns="size"),
    ]
    for table in tables:
        assert len(table) and table["size"].to_pylist() == table["row"].to_pylist()
    index.classify(X[:2], label="kind", query_items={"n": [7, 8]}, query_columns="n", output=f"{tmp_path}/votes/")
    assert parquet.read_table(tmp_path / "votes")["query_n"].to_pylist() == [7, 8]
    index.export(f"{tmp_path}/rows/", vectors=True, where="size<2")
    exported = parquet.read_table(tmp_path / "rows").to_pydict()
    assert exported == {"kind": ["cat", "dog"], "size": [0, 1], "vector": X[:2].tolist()}


def test_later_rows_have_the_columns_and_no_ids(index, X, tmp_path, hasher):
    frame = pd.DataFrame({"kind": "eel", "size": [N, N + 1], "emb": list(X[N : N + 2])}, index=[5, 9])
    frame.to_parquet(tmp_path / "more.parquet")
    assert [index.add(tmp_path / "more.parquet") for _ in range(2)] == [2, 0]
    for options, message in [
        ({}, "new rows need --items"),
        ({"items": {"id": ["a"], "kind": ["eel"], "size": [0]}}, "has ids, but the index has none"),
        ({"items": {"kind": ["eel"], "size": [0]}, "upsert": True}, "nothing to upsert by"),
    ]:
        with pytest.raises(InputError, match=message):
            index.add(X[-1:], **options)
    frame.assign(id=["a", "b"]).to_parquet(tmp_path / "named.parquet")
    with pytest.raises(InputError, match="has ids, but the index has none"):
        index.add(tmp_path / "named.parquet")
    index.delete(where="kind in cat,dog")
    index.compact()
    index.retrain(hasher)
    index.verify()
    records = Index.open(tmp_path / "test.idx").get(where=pa.compute.field("size") >= N - 3)
    assert records.ids is None and records.items.to_pydict() == {"kind": ["owl", "eel", "eel"], "size": [299, 300, 301]}
    assert index.export(tmp_path / "codes.npy") == [str(tmp_path / name) for name in ("codes.npy", "codes.rows.npy")]
