"""Compaction and deletion write what they change, and no more."""

import numpy as np
import pytest
from format_1 import in_format
from helpers import assert_hits, brute_force, run, summary

from distimvh import Index, InputError


def code_files(path):
    return set(path.glob("segments/*/codes/c/*/0"))


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def sharded(request, base, path, hasher):
    items = {"id": [f"item {n}" for n in range(1500)], "doc": np.arange(1500) // 10}
    Index.build(base, path, hasher, items=items, shard_rows=300)
    return in_format(request.param, path)


def test_one_deleted_row_costs_one_shard_and_a_vacuum_frees_the_old_one(sharded, path, hasher, X, Q):
    before = code_files(path)
    sharded.delete(ids="item 700")
    sharded.compact()
    assert len(code_files(path) - before) == 1
    sharded.vacuum(0)
    assert [file.parent.name for file in before - code_files(path)] == ["2"]
    sharded.verify()
    rows = np.delete(np.arange(1500), 700)
    assert sharded.get(ids=[f"item {n}" for n in rows]).rows.tolist() == rows.tolist()
    assert_hits(sharded.search(Q), brute_force(hasher.encode(X[rows]), hasher.encode(Q), 10, rows))


def test_min_deleted_keeps_the_shards_with_few(sharded, path):
    assert summary("delete", path, "--where", "doc>=28", "--where", "doc<33")["rows"] == 50
    first = summary("compact", path, "--min-deleted", 0.1)
    assert (first["rows"], first["shards_done"]) == (30, 1)
    assert "already compact" in run("compact", path, "--min-deleted", 0.1).stdout
    assert summary("compact", path)["rows"] == 20
    assert sharded.refresh().get(where="doc<34").rows.tolist() == [*range(280), *range(330, 340)]


def test_a_filter_that_is_wrong_or_matches_nothing_deletes_nothing(sharded, path):
    assert "nothing to delete" in run("delete", path, "--where", "doc=999").stdout
    assert "colour" in run("delete", path, "--where", "colour=red", code=1).output
    run("delete", path, code=2)
    with pytest.raises(InputError, match="give a condition"):
        sharded.delete(where=[])
    assert Index.open(path).version == 1


def test_a_small_delete_after_a_large_one_writes_little(path):
    rng = np.random.default_rng(0)
    index = Index.from_codes(np.zeros((3_000_000, 1), np.uint8), path)
    index.delete(rows=1 + rng.choice(2_999_999, 1_000_000, replace=False))
    before = set(path.rglob("*"))
    index.delete(rows=[0])
    assert sum(file.stat().st_size for file in set(path.rglob("*")) - before) < 100_000
    assert len(Index.open(path)) == 1_999_999
