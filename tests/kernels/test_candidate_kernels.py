"""The kernels that cut up candidates and find close calls, each beside a plain twin."""

import numpy as np
import pytest

from distimvh.index.candidates import Candidates, offsets_of
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS
from distimvh.kernels.ivf.close_calls import find_close_calls


@pytest.mark.parametrize("counts", [[], [0, 0], [5, 5, 5], [3, 0, 5, 1]])
@pytest.mark.parametrize("k", [0, 2, 5])
def test_candidates_keep_the_first_keys_of_each_query(counts, k):
    scores, rows = np.random.default_rng(0).integers(0, 1 << 25, (2, len(counts), 5))
    is_hit = np.arange(5) < np.array(counts, int)[:, None]
    found = Candidates.of_keys(np.where(is_hit, scores << ROW_BITS | rows, NO_HIT))
    assert found.fewest(k) == min([k, *counts])
    best, is_kept = found.best(k), is_hit & (np.arange(5) < k)
    np.testing.assert_array_equal(best.rows, rows[is_kept])
    np.testing.assert_array_equal(best.scores, scores[is_kept])
    np.testing.assert_array_equal(best.counts, is_kept.sum(axis=1))


def is_close_call(estimates, error, k, n_spare, is_strict, is_product):
    if len(estimates) <= k:
        return False
    kth, spare = estimates[k - 1], estimates[k - 1 : k + n_spare]
    gaps = estimates[k:, None] - estimates[:k]
    is_contested = (gaps[gaps > 0] < 3 * error).any()
    is_crowded = len(spare) > n_spare and spare[-1] < kth + 1.5 * error and 2 * (len(set(spare)) - 1) >= n_spare
    return is_contested if is_strict else is_crowded or (not is_product and error > 0.05 * kth and is_contested)


@pytest.mark.parametrize(("is_strict", "is_product"), [(True, False), (False, False), (False, True)])
@pytest.mark.parametrize("k", [1, 4])
def test_close_calls_are_the_contested_or_crowded_queries(k, is_strict, is_product):
    rng = np.random.default_rng(0)
    lines = [np.sort(rng.integers(0, rng.integers(2, 99), n)).astype(np.float32) for n in rng.integers(0, 14, 400)]
    errors, numbers = rng.exponential(3, len(lines)).astype(np.float32), np.empty(len(lines), np.int64)
    offsets, settings = offsets_of(np.array([len(line) for line in lines])), (k, 6, is_strict, is_product)
    expected = [i for i, line in enumerate(lines) if is_close_call(line, errors[i], *settings)]
    assert 0 < len(expected) < len(lines)
    assert numbers[: find_close_calls(np.concatenate(lines), offsets, errors, *settings, numbers)].tolist() == expected
