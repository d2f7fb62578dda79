import numpy as np
import pytest

from distimvh.kernels.hamming.buckets import FINE_BITS, best_rows, make_buckets, scan_buckets
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS


def distances(queries, codes):
    return np.bitwise_count(queries[:, None] ^ codes).sum(axis=2, dtype=np.int64)


@pytest.mark.parametrize(
    ("n_bytes", "fine_bytes", "n_distinct"), [(1, 1, 5), (8, 32, 5000), (8, 32, 2), (8, 0, 40), (21, 9, 70)]
)
@pytest.mark.parametrize("k", [1, 10, 100, 7000])
def test_buckets_give_the_keys_of_a_full_sort(n_bytes, fine_bytes, n_distinct, k):
    rng = np.random.default_rng(0)
    words = rng.integers(0, 256, (n_distinct + 3, n_bytes), np.uint8)
    words[::2, : n_bytes // 2] = 0  # Long codes then share their first word.
    codes, queries = words[rng.integers(0, n_distinct, 6000)], words[-12:]
    fine, fine_queries = (rng.integers(0, 256, (len(some), fine_bytes), np.uint8) for some in (codes, queries))
    fine[0] = ~fine_queries[0]  # The greatest fine distance.
    rows, eligible = 2**33 + 3 * np.arange(6000), rng.random(6000) < 0.8

    best = best_rows(len(queries), k)
    for part in (slice(5000, None), slice(5000)):
        scan_buckets(make_buckets(codes[part], fine[part], rows[part]), eligible[part], queries, fine_queries, best)

    keys = (distances(queries, codes) << FINE_BITS | distances(fine_queries, fine)) << ROW_BITS | rows
    padded = np.pad(keys[:, eligible], ((0, 0), (0, k)), constant_values=NO_HIT)
    np.testing.assert_array_equal(np.sort(best.heaps), np.sort(padded)[:, :k])
