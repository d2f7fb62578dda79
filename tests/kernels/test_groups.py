import numpy as np
import pytest
from helpers import hamming, random_codes

from distimvh.kernels.groups import Quota, add_hits, make_pool, sorted_hits
from distimvh.kernels.hamming.scan import TopGroups
from distimvh.kernels.hamming.topk import ROW_BITS, scan_input


def slow_quota(keys, groups, quota):
    seen, best, extra = set(), [], []
    for key, group in sorted(zip(keys.tolist(), map(tuple, groups.tolist()), strict=True)):
        if len(best) < quota.n_groups:
            (extra if group in seen else best).append(key)
            seen.add(group)
    return sorted(best + extra[: quota.n_extra])


@pytest.mark.parametrize("quota", [Quota(1), Quota(7), Quota(7, 3), Quota(40, 500), Quota(500, 1)], ids=str)
@pytest.mark.parametrize("order", ["rising", "falling", "random"])
def test_a_pool_keeps_the_same_hits_in_any_order(quota, order):
    rng = np.random.default_rng(0)
    keys = {"rising": np.arange(3000), "falling": np.arange(3000)[::-1], "random": rng.permutation(3000)}[order]
    groups = rng.integers(0, 12, (3000, 2))
    pool = make_pool(2, quota, own_rows=np.array([5, 0]))
    add_hits(pool, keys, groups[keys], np.array([0, 0, 3000]))
    kept, kept_groups, counts = sorted_hits(pool)
    assert kept.tolist() == slow_quota(np.arange(1, 3000), groups[1:], quota) and counts.tolist() == [0, len(kept)]
    np.testing.assert_array_equal(kept_groups, groups[kept])


@pytest.mark.parametrize(
    ("n_queries", "slice_from"), [(2, 100), (20, 100), (20, 1)], ids=["in place", "tiles", "slices"]
)
@pytest.mark.parametrize("quota", [Quota(10), Quota(10, 4)], ids=str)
def test_every_hamming_scan_finds_the_best_groups(monkeypatch, n_queries, slice_from, quota):
    monkeypatch.setattr("distimvh.kernels.hamming.scan.SLICE_FROM", slice_from)
    rows, queries = np.arange(5000), random_codes(n_queries, 64, 1)
    codes = random_codes(250, 64)[rows // 20] ^ (random_codes(5000, 64, 2) & 1)
    groups, live = np.column_stack([rows // 20 % 100, rows * 0]), rows % 7 > 0
    pool = make_pool(n_queries, quota)
    top = TopGroups(queries, pool)
    for part in (slice(0, 3001), slice(3001, None)):
        top.feed(scan_input(codes[part], part.start, live=live[part]), groups[part])
    keys = hamming(codes, queries) << ROW_BITS | rows
    assert sorted_hits(pool)[0].tolist() == [key for own in keys for key in slow_quota(own[live], groups[live], quota)]
