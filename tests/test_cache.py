import numpy as np
import pytest
from helpers import random_codes

from distimvh import Index, train
from distimvh.cache import CACHE, Cache
from distimvh.index.kinds.cells import blocks as cell_blocks
from distimvh.storage import files


def loads_per_pass(cache, keys, passes=4):
    loaded = []
    for _ in range(passes):
        loaded.append(0)

        def load():
            loaded[-1] += 1
            return np.empty(99_000, np.uint8)

        for key in keys:
            cache.get(key, load)
    return loaded


def test_with_room_for_half_half_is_reused_and_new_work_takes_over():
    cache = Cache()
    cache.max_bytes = 21 * 100_100
    assert loads_per_pass(cache, range(40)) == [40, 20, 20, 20]
    assert loads_per_pass(cache, range(100, 115))[2:] == [0, 0]
    assert cache.nbytes <= cache.max_bytes


def test_a_new_version_replaces_the_old():
    cache = Cache()
    assert [cache.get("key", lambda v=v: np.full(9999, v), version=v // 2)[0] for v in range(4)] == [0, 0, 2, 2]
    assert cache.nbytes < 2 * 8 * 9999


@pytest.mark.parametrize(("room", "most_reads"), [(1.2, 0), (0.6, 11)])
def test_a_search_keeps_the_shards_that_fit(path, monkeypatch, room, most_reads):
    codes, reads = random_codes(200_000, 64, 0), []
    index = Index.from_codes(codes, path, shard_rows=10_000, n_threads=1)
    CACHE.clear()
    monkeypatch.setattr(CACHE, "max_bytes", room * codes.nbytes)
    index.search_codes(codes[:3])
    read_checked = files.read_checked
    monkeypatch.setattr(files, "read_checked", lambda *args, **kw: reads.append(args) or read_checked(*args, **kw))
    index.search_codes(codes[:3])
    assert len(reads) <= most_reads


def test_deleting_from_cells_regroups_nothing_and_keeps_no_old_copy(base, path, X, monkeypatch):
    index = Index.build(base, path, train(X, "imh-cells"), shard_rows=400)
    index.delete(rows=[0, 400, 800, 1200])
    index.search(X[:1])
    before = CACHE.nbytes
    monkeypatch.setattr(cell_blocks, "make_block", None)
    for row in range(1, 30):
        index.delete(rows=[row])
        assert index.search(X[row], 50).rows.min() > row
    assert CACHE.nbytes < before + 2000
