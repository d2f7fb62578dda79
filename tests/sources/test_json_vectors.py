"""Vectors and codes in JSON and JSON Lines."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
from test_table_vectors import CODES, HASHES, V, dense, sparse

from distimvh import Index, InputError, open_vectors
from distimvh.sources import text_blocks
from distimvh.sources.codes import as_codes
from distimvh.sources.vectors import as_vectors

ROWS = V.tolist()
RECORDS = [{"id": f"r{number}", "tags": ["a"], "embedding": row} for number, row in enumerate(ROWS)]


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def saved(folder, name, content):
    with pa.output_stream(folder / name) as file:
        file.write(content.encode())
    return folder / name


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 6000)


FILES = {
    "records.jsonl": lines(RECORDS),
    "records.jsonl.gz": lines(RECORDS),
    "records.ndjson.zst": lines(RECORDS),
    "lines.json": lines(RECORDS),
    "records.json": json.dumps(RECORDS, indent=1),
    "records.json.gz": json.dumps(RECORDS),
    "lists.jsonl": lines(ROWS),
    "lists.json": json.dumps(ROWS),
    "names.json": json.dumps({f"r{number}": row for number, row in enumerate(ROWS)}),
    "axis.jsonl": lines({"v": [row]} for row in ROWS),
    "printed.jsonl": lines({"id": 1, "v": str(row)} for row in ROWS),
    "spark.json": lines({"v": (dense if number < 60 else sparse)(row)} for number, row in enumerate(V)),
    "dimensions.jsonl": lines({"id": 1} | {f"d{i}": value for i, value in enumerate(row)} for row in ROWS),
}


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_rows_in_any_order(tmp_path, name):
    source = pickle.loads(pickle.dumps(as_vectors(saved(tmp_path, name, FILES[name]))))
    assert source.shape == V.shape and (len(source.edges()) > 3 or ".jsonl" not in name)
    for start, stop in [(0, 120), (100, 101), (30, 70), (5, 6), (119, 120)]:
        np.testing.assert_array_equal(source.load(start, stop), V[start:stop])


def test_a_format_can_be_named(tmp_path):
    np.testing.assert_array_equal(open_vectors(saved(tmp_path, "dump.out", lines(RECORDS)), format="jsonl").load(), V)


def test_later_fractions_are_not_cut_to_whole_numbers(tmp_path):
    rows = [[1, 2]] * 2000 + [[0.5, 2]]
    assert as_vectors(saved(tmp_path, "v.jsonl", lines({"v": row} for row in rows))).load().tolist() == rows


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({f"{number}.png": bytes(code).hex() for number, code in enumerate(CODES)}),
        lines({"id": "a" * 100, "hash": value} for value in HASHES.tolist()),
        lines({"id": "a" * 100, "hash": value} for value in HASHES.view(np.int64).tolist()),
    ],
    ids=["names", "unsigned", "signed"],
)
def test_codes(tmp_path, content):
    np.testing.assert_array_equal(as_codes(saved(tmp_path, "codes.json", content)).load(), CODES)


@pytest.mark.parametrize("key", ["", ":embedding"])
@pytest.mark.parametrize(
    ("name", "content"), [("a.jsonl", ""), ("a.jsonl", "\n"), ("a.json", "[]"), ("a.jsonl.gz", "")]
)
def test_an_empty_day_has_no_rows(tmp_path, name, content, key):
    assert not len(as_vectors(f"{saved(tmp_path, name, content)}{key}", allow_empty=True))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('{"id": "x"}', "row 120 is null"),
        ('{"embedding": [1, 2]}', "row 120 has 2 values"),
        ('{"embedding": "failed"}', "row 120 .*not one list of numbers"),
        ('{"embedding": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, "x"]}', "row 120 .*not a number"),
        ('{"embedding": [1, 2', "line 121"),
    ],
)
def test_a_bad_row_is_named(tmp_path, last, message):
    with pytest.raises(InputError, match=message):
        as_vectors(saved(tmp_path, "v.jsonl", lines(RECORDS) + last)).load()


@pytest.mark.parametrize("name", ["v.jsonl", "v.jsonl.gz", "v.json"])
def test_a_file_that_changes_is_not_misread(tmp_path, name):
    dump = json.dumps if name == "v.json" else lines
    source = as_vectors(saved(tmp_path, name, dump(RECORDS)))
    saved(tmp_path, name, dump(RECORDS[:50]))
    with pytest.raises(InputError, match="changed"):
        source.load(110, 120)


def test_a_compressed_file_is_indexed_and_reranked(tmp_path, path, X, hasher, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 200_000)
    file = saved(tmp_path, "v.jsonl.gz", lines({"id": f"r{i}", "v": row} for i, row in enumerate(X.tolist())))
    Index.build(file, path, hasher, items=file, shard_rows=400)
    hits = Index.open(path).search(X[[1400, 7]], 1, rerank=50)
    assert hits.items["id"].to_pylist() == ["r1400", "r7"] and not hits.distances.any()


@pytest.mark.parametrize(
    "name, form",
    [
        ("objects.jsonl", '{"v": %s}\n{"v": %s}\n'),
        ("lists.jsonl", "%s\n%s\n"),
        ("objects.json", '[{"v": %s}, {"v": %s}]'),
        ("lists.json", "[%s, %s]"),
        ("names.json", '{"a": %s, "b": %s}'),
    ],
)
def test_a_negative_zero_keeps_its_sign_among_floats(tmp_path, name, form):
    """Digests cover the sign, so another reading would make an indexed file look changed."""
    floats = as_vectors(saved(tmp_path, name, form % ("[-0,0.5,0]", "[2, -0, -0.25]"))).load()
    assert floats.tobytes() == np.array([[-0.0, 0.5, 0.0], [2.0, -0.0, -0.25]], floats.dtype).tobytes()
    whole = as_vectors(saved(tmp_path, f"whole-{name}", form % ("[-0,5,0]", "[2, -0, -3]"))).load()
    assert whole.dtype.kind == "i" and whole.tolist() == [[0, 5, 0], [2, 0, -3]]
