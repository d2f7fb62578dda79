"""Vectors at a path inside a column, in one JSON object of columns, and as bytes or base64."""

import base64
import json
from pathlib import Path

import dask.dataframe as dd
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import run
from pyarrow import csv, feather, parquet

from distimvh import Index, InputError, open_vectors

V = np.random.default_rng(0).normal(size=(40, 12)).astype(np.float32)
IDS = [f"doc-{n}" for n in range(len(V))]
REPLY = "response.body.data.0.embedding"
TYPED = ["jsonl", "json", "parquet", "arrow"]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(rows, form, stem="v"):
    path = Path(f"{stem}.{form}")
    if form in ("json", "jsonl"):
        path.write_text(json.dumps(rows) if form == "json" else "\n".join(map(json.dumps, rows)))
    else:
        write = {"parquet": parquet.write_table, "arrow": feather.write_feather, "csv": csv.write_csv}[form]
        write(pa.Table.from_pylist(rows), path)
    return str(path)


def in_base64(row):
    return base64.b64encode(row.tobytes()).decode()


def replies(spell=np.ndarray.tolist):
    return [
        {"custom_id": name, "response": {"status": 200, "body": {"data": [{"embedding": spell(row)}]}}}
        for name, row in zip(IDS, V, strict=True)
    ]


def assert_reranks_exactly(index, queries):
    hits = index.search(queries, 2, rerank=len(V))
    assert hits.ids[:, 0].tolist() == IDS
    expected = np.sort(np.linalg.norm(V[:, None] - V, axis=2))[:, :2]
    np.testing.assert_allclose(hits.distances, expected, atol=1e-3)


@pytest.mark.parametrize("form", TYPED)
def test_a_path_leads_to_the_vectors_and_the_rest_are_items(form):
    source = f"{saved(replies(), form)}:{REPLY}"
    with pytest.raises(InputError, match=f"name the nested vectors as .*{source}"):
        Index.build(f"v.{form}", "i")
    Index.build(source, "i")
    index = Index.open("i")
    assert_reranks_exactly(index, source)
    assert index.get(rows=[3]).items["response"].to_pylist() == [{"status": 200}]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_search_engine_dump_has_its_own_ids(form):
    rows = [{"_id": i, "_source": {"ml.vec": v.tolist(), "box": [0.5, 1.5]}} for i, v in zip(IDS, V, strict=True)]
    assert_reranks_exactly(Index.build(f"{saved(rows, form)}:_source.ml.vec", "i"), V)


def test_workers_and_later_writes_read_a_source_as_it_was_indexed(client):
    rows = [{"id": f"batch_req_{n}"} | row for n, row in enumerate(replies(in_base64))]
    first, later = saved(rows[:30], "jsonl"), saved(rows[30:], "jsonl", "later")
    with pytest.raises(InputError, match=f"{REPLY}, and pass --as float32"):
        Index.build(first, "i")
    run("build", f"{first}:{REPLY}", "i", "--as", "float32")
    run("add", "i", f"{later}:{REPLY}")
    index = Index.open("i", client=client)
    assert_reranks_exactly(index, f"{saved(rows, 'parquet')}:{REPLY}")
    assert_reranks_exactly(index, V)
    assert index.get(rows=[35]).items["reply_id"].to_pylist() == ["batch_req_35"]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
@pytest.mark.parametrize("failure", [None, {"status": 500, "body": {"data": []}}])
def test_a_row_without_the_path_is_named(form, failure):
    rows = replies()
    rows[7]["response"] = failure
    with pytest.raises(InputError, match="row 7 is null"):
        open_vectors(f"{saved(rows, form)}:{REPLY}").load()


def test_a_path_enters_maps_and_objects_of_mixed_types():
    named = pa.array([{"a": -v, "b": v} for v in V], pa.map_(pa.string(), pa.list_(pa.float32())))
    parquet.write_table(pa.table({"named": named}), "v.parquet")
    np.testing.assert_array_equal(open_vectors("v.parquet:named.b").load(), V)
    path = saved([{"doc": {"year": n % 2 or "unknown", "v": v.tolist()}} for n, v in enumerate(V)], "jsonl")
    np.testing.assert_array_equal(open_vectors(f"{path}:doc.v").load(), V)
    for wrong in (path, f"{path}:doc.w", f"{path}:doc"):
        with pytest.raises(InputError, match=r"v\.jsonl:doc\.v\b"):
            Index.build(wrong, "i")


def test_a_short_list_does_not_hide_nested_vectors():
    path = saved([{"box": [0.5, 1.5], "doc": {"v": v.tolist()}} for v in V], "jsonl")
    with pytest.raises(InputError, match=r"v\.jsonl:doc\.v"):
        open_vectors(path)
    with pytest.raises(InputError, match="only the first of a row's 40"):
        Index.build(saved([{"model": "m", "data": [{"embedding": v.tolist()} for v in V]}], "jsonl"), "i")


FRAME = pd.DataFrame({"id": IDS, "embedding": V.tolist()})
OBJECTS = {
    "lists": json.dumps({"model": "m", "id": IDS, "embedding": V.tolist()}),
    "chroma": json.dumps({"ids": IDS, "embeddings": V.tolist(), "uris": None, "included": ["embeddings"]}),
    "dimensions": json.dumps({"id": IDS} | {f"e{n}": column.tolist() for n, column in enumerate(V.T)}),
    "columns": FRAME.to_json(double_precision=15),
    "labelled columns": FRAME.set_index("id").to_json(double_precision=15),
    "index": FRAME.set_index("id").to_json(orient="index", double_precision=15),
    "split": FRAME.set_index("id").to_json(orient="split", double_precision=15),
}


@pytest.mark.parametrize("form", OBJECTS)
def test_one_object_of_columns(form):
    Path("v.json").write_text(OBJECTS[form])
    np.testing.assert_array_equal(open_vectors("v.json").load().astype(np.float32), V)
    assert Index.build("v.json", "i").get(rows=[0, 39]).ids.tolist() == [IDS[0], IDS[39]]


def test_an_object_of_columns_is_told_from_one_of_words():
    Path("v.json").write_text(json.dumps({"id": [7, 8, 9], "x": [0.5, 1.5, 2.5], "y": [3.5, 4.5, 5.5]}))
    assert open_vectors("v.json").load().tolist() == [[0.5, 3.5], [1.5, 4.5], [2.5, 5.5]]
    Path("w.json").write_text(json.dumps({"id": [0.5, 1.5, 2.5], "ego": [3.5, 4.5, 5.5]}))
    assert open_vectors("w.json").load().tolist() == [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]
    Path("x.json").write_text(json.dumps({"id": IDS[1:], "embedding": V.tolist()}))
    with pytest.raises(InputError, match="'id' has 39 values and 'embedding' has 40"):
        open_vectors("x.json")


TYPES = {"float32": "<f4", "float32be": ">f4", "float64": "<f8", "float16": "<f2", "int8": "i1", "uint8": "u1"}


@pytest.mark.parametrize(("name", "dtype"), [*TYPES.items(), ("bfloat16", ml_dtypes.bfloat16)])
def test_each_type_of_number_in_bytes(name, dtype):
    stored = np.abs(V * 20).astype(dtype)
    cells = [row.tobytes() for row in stored]
    for source in (saved([{"id": n, "blob": cell} for n, cell in enumerate(cells)], "parquet"), cells):
        np.testing.assert_array_equal(open_vectors(source, format=name).load(), stored.astype(np.float64))


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_base64_needs_its_type_and_is_no_item(form):
    path = saved([{"id": i, "text": "a cat", "data": in_base64(v)} for i, v in zip(IDS, V, strict=True)], form)
    for source in (path, f"{path}:data"):
        with pytest.raises(InputError, match="--as float32") as error:
            Index.build(source, "i")
        assert "embed" not in str(error.value)
    index = Index.build(open_vectors(path, format="float32"), "i")
    assert_reranks_exactly(Index.open("i"), path)
    assert index.get(rows=[0]).items.column_names == ["id", "text"]


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        (None, "has no vector"),
        ("not base64!", "is not base64"),
        (in_base64(V[0, :9]), "has 36 bytes, but earlier rows have 48"),
        (in_base64(V[0].astype(">f4")), "when it is read as float32.*float32be"),
        (in_base64(np.ones(12, ">f4")), "when it is read as float32.*float32be"),
    ],
)
def test_a_faulty_cell_of_base64_is_named(cell, problem):
    rows = [{"embedding": cell if n == 9 else in_base64(v)} for n, v in enumerate(V)]
    with pytest.raises(InputError, match=f"row 9 .*{problem}"):
        open_vectors(saved(rows, "jsonl"), format="float32").load()


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_only_a_file_without_vectors_is_told_to_embed_its_texts(form):
    with pytest.raises(InputError, match=r"embed texts|into embeddings"):
        Index.build(saved([{"id": name, "text": "a cat"} for name in IDS], form), "i")
    for spell in (lambda v: str(v.tolist()), lambda v: "|".join(map(str, v)), in_base64):
        path = saved([{"text": "a cat", "data": spell(v)} for v in V], form)
        with pytest.raises(InputError) as error:
            Index.build(f"{path}:text", "i")
        assert "embed" not in str(error.value)


def test_text_among_the_numbers_of_a_list_is_named():
    for others in ({}, {"width": 640, "height": 480}):
        with pytest.raises(InputError, match="data holds lists of numbers that are stored as text"):
            Index.build(saved([{"id": 1, "data": list(map(str, v))} | others for v in V], "jsonl"), "i")
    rows = [{"embedding": v.tolist()} for v in V]
    rows[0]["embedding"][3] = "n/a"
    with pytest.raises(InputError, match=r"row 0 holds .*n/a.*not a number"):
        open_vectors(saved(rows, "jsonl")).load()


def test_a_data_frame_is_told_which_column_may_hold_its_vectors():
    for cells in ([in_base64(v) for v in V], [{"values": v} for v in V]):
        with pytest.raises(InputError, match="'data' may hold the vectors"):
            open_vectors(pd.DataFrame({"text": "a cat", "data": cells}))


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame, lambda columns: dd.from_pandas(pd.DataFrame(columns), 3)])
def test_a_data_frame_of_base64_is_read_as_its_file_would_be(make):
    def frame(rows):
        return make({"id": IDS[rows], "year": list(range(40))[rows], "v": list(map(in_base64, V[rows]))})

    index = Index.build(open_vectors(frame(slice(30)), format="float32"), "i", method="itq", n_bits=8)
    assert index.add(frame(slice(30, 40))) == 10
    assert np.array_equal(index.vectors(ids=IDS), V)
    records = index.get(ids=IDS)
    assert records.items.column_names == ["id", "year"]
    assert not index.search_codes([code.tobytes() for code in records.codes], 1).hamming.any()
