"""Text files that are not UTF-8."""

import gzip
import json

import numpy as np
import pytest
from helpers import run

from distimvh import Index, InputError, open_vectors, train
from distimvh.sources import text_blocks

IDS = [f"é€-{row}" for row in range(60)]


def table_text(kind, vectors):
    rows = list(zip(IDS, vectors.tolist(), strict=False))
    if kind == "jsonl":
        return "".join(json.dumps({"id": name, "v": values}, ensure_ascii=False) + "\n" for name, values in rows)
    if kind == "glove":
        return "".join(" ".join([name, *map(str, values)]) + "\n" for name, values in rows)
    header = ["id", *(f"x{column}" for column in range(vectors.shape[1]))]
    return "".join(",".join(map(str, cells)) + "\r\n" for cells in [header, *([name, *v] for name, v in rows)])


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("v.csv", "cp1252"), ("v.csv.gz", "utf-16"), ("v.jsonl", "utf-16"), ("v.glove", "utf-16-be")],
)
def test_vectors_and_their_ids_are_read_in_the_named_encoding(tmp_path, path, X, hasher, monkeypatch, name, encoding):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 5000)
    data = table_text(name.split(".")[1], X[:60]).encode(encoding)
    (file := tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    assert np.array_equal(open_vectors(file, encoding=encoding).load(), X[:60])
    Index.build(file, path, hasher, encoding=encoding)
    index = Index.open(path)
    assert index.get(rows=range(60)).ids.tolist() == IDS
    assert np.array_equal(index.vectors(rows=[59, 2]), X[[59, 2]])


def test_workers_reopen_a_source_in_its_encoding(tmp_path, path, X, hasher, client):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/0.csv").write_text(table_text("csv", X[:60]), "utf-16")
    Index.build(tmp_path / "parts", path, hasher, encoding="UTF16", client=client)
    hits = Index.open(path, client=client).search(X[7], 1, rerank=60)
    assert (hits.ids.item(), hits.distances.item()) == (IDS[7], 0)


def test_the_option_reaches_every_file_of_a_command(tmp_path, path, X, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("v.npy", X[:60])
    files = {
        "items.csv": "name,n\n" + "".join(f"{name},1\n" for name in IDS),
        "labels.txt": "é\nè\n" * 30,
        "queries.csv": table_text("csv", X[:2]),
        "ids.txt": "é€-3\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content, "utf-16")
    encoding = "--encoding", "utf-16"
    run("build", "v.npy", path, "--method", "lsh", "--items", "items.csv:name", *encoding)
    run("search", path, "queries.csv", "-k", 1, "--query-items", "queries.csv", "-o", "hits.jsonl", *encoding)
    hits = map(json.loads, (tmp_path / "hits.jsonl").read_text("utf-8").splitlines())
    assert [(hit["query_id"], hit["id"]) for hit in hits] == [(name, name) for name in IDS[:2]]
    run("evaluate", path, "v.npy", "--labels", "labels.txt", "--query-labels", "labels.txt", *encoding)
    run("delete", path, "--ids", "ids.txt", *encoding)
    assert Index.open(path).get(where="n=1").ids.tolist() == IDS[:3] + IDS[4:]


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        ("id\na\né\n".encode("cp1252"), None, "line 3 is not UTF-8 text; .*--encoding"),
        ("id\na\né\n".encode("utf-16"), None, "line 1 is not UTF-8 text; .*--encoding"),
        (b"id\n" + b"a\n" * 40_000 + b"\x81\n", "cp1252", "line 40,002 is not cp1252 text"),
        ("id\na\nb\n".encode("utf-16")[:-1], "utf-16", "line 3 is not utf-16 text"),
        ("id\na\nb\n".encode("utf-16-le"), "utf-16", "line 1 is not utf-16 text"),
        (b"id\na\nb\n", "base64", "no text encoding 'base64'"),
    ],
    ids=["cp1252", "utf-16", "undefined byte", "cut off", "no byte order mark", "unknown"],
)
def test_text_in_another_encoding_is_refused(tmp_path, path, X, hasher, data, encoding, message):
    (tmp_path / "ids.csv").write_bytes(data)
    with pytest.raises(InputError, match=message):
        Index.build(X[:2], path, hasher, items=tmp_path / "ids.csv", encoding=encoding)


def test_a_file_is_read_in_its_encoding_beside_a_view_in_memory(tmp_path, X):
    (file := tmp_path / "v.csv").write_text(table_text("csv", X[:60]), "cp1252")
    models = [train({"a": a, "b": X[60:120]}, "imvh", 8, encoding="cp1252") for a in (file, X[:60])]
    assert np.array_equal(*(model.encode(X[:60], view="a") for model in models))


def test_a_json_document_is_decoded_again_in_another_encoding(tmp_path):
    (file := tmp_path / "v.json").write_text('[{"é": [0.5, 1.5]}]', "utf-8")
    assert open_vectors(file, encoding="cp1252").name.endswith(":Ã©")
    assert open_vectors(f"{file}:é").load().tolist() == [[0.5, 1.5]]
