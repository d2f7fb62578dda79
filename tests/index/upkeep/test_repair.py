"""Damage to what format 2 adds is named, and repaired where a source can give it again."""

import re

import numpy as np
import pytest
from format_1 import in_format
from helpers import flip_bit
from index_kinds import each_kind

from distimvh import DamagedError, Index
from distimvh.cache import CACHE
from distimvh.storage import ledger, row_set


def assert_repaired(index, files):
    originals = [file.read_bytes() for file in files]
    for number, file in enumerate(files):
        file.unlink() if number % 2 else flip_bit(file)
    assert index.verify(repair=True).repaired == tuple(sorted(map(str, files)))
    assert [file.read_bytes() for file in files] == originals


@each_kind
def test_a_damaged_digest_is_not_blamed_on_the_source(index, path, Q):
    (file,) = path.glob("segments/*/digests/c/1")
    flip_bit(file)
    with pytest.raises(DamagedError, match=re.escape(str(file))):
        index.search(Q, 1, rerank=1500)
    index.verify(repair=True)
    assert index.search(Q, 1, rerank=1500).rows.shape == (len(Q), 1)


@pytest.mark.parametrize("number", [1, 2], ids=["format 1", "format 2"])
def test_shards_that_references_share_and_merged_ones_are_repaired(index, path, Q, number):
    np.save(more := path.with_name("more.npy"), Q)
    index = in_format(number, path)
    index.add(more)
    index.delete(rows=[500, 1400])
    index.compact(shard_rows=400)
    index.vacuum(0)
    assert len({ref.name for ref in index._handle.snapshot.segments}) < len(index._handle.snapshot.segments)
    assert_repaired(index, [*path.glob("segments/*/codes/c/*/0"), *path.glob("segments/*/digests/c/*")])
    assert_repaired(index, list(path.glob("segments/*/*/zarr.json")))


def test_a_retrained_index_is_repaired(index, path):
    index.delete(rows=[3])
    index.retrain(n_bits=16)
    index.vacuum(0)
    assert_repaired(index, [*path.glob("segments/*/codes/c/*/0"), *path.glob("segments/*/digests/c/*")])


@each_kind
def test_a_changed_source_repairs_nothing(index, base, path, X):
    (file,) = path.glob("segments/*/digests/c/0")
    file.unlink()
    np.save(base, np.nextafter(X, 9))
    with pytest.raises(DamagedError, match="cannot be repaired"):
        index.verify(repair=True)
    assert not file.exists()


@pytest.mark.parametrize("area", ["ledgers", "tombstones"])
@pytest.mark.parametrize("harm", [flip_bit, lambda file: file.unlink(), lambda file: file.write_bytes(b"")])
def test_damage_to_ledgers_and_tombstones_is_named(base, path, hasher, Q, monkeypatch, area, harm):
    monkeypatch.setattr(ledger, "_LATEST_BYTES", 0)
    monkeypatch.setattr(row_set, "SPAN_ROWS", 512)
    index = Index.build(base, path, hasher)
    index.delete(rows=[1, 600])
    index.delete(rows=[1400])
    files = list((path / area).iterdir())
    assert len(files) == 2
    for file in files:
        original = file.read_bytes()
        harm(file)
        for use in (lambda i: i.search(Q, rerank=20), Index.verify, lambda i: i.verify(repair=True)):
            CACHE.clear()
            with pytest.raises(DamagedError, match=re.escape(str(file))):
                use(Index.open(path))
        file.write_bytes(original)
