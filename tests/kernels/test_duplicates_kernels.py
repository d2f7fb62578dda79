import numpy as np
import pytest
from helpers import true_distances

from distimvh.kernels.duplicates import DROPPED, KEPT, UNDECIDED, Keepers, decide, find_keepers


def test_doubt_passes_along_pairs_until_a_kept_row_ends_it():
    rows, others = np.array([(1, 0), (2, 1), (3, 2), (4, 0), (4, 3), (5, 4), (6, -1)]).T
    states = decide(rows, others, np.isin(np.arange(7), [2, 4, 6]))
    assert states.tolist() == [KEPT, DROPPED, UNDECIDED, UNDECIDED, DROPPED, KEPT, DROPPED]


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize("dim", [2, 16, 75])
@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_keepers_are_the_earliest_kept_rows_within_the_distance(metric, dim, scale):
    X = (scale * np.random.default_rng(dim).normal(size=(400, dim))).astype(np.float32)
    distances, numbers = true_distances(X, X, metric), np.arange(len(X))
    limit = np.quantile(distances, 0.02) * (1 + 1e-9)  # Some pairs lie nearer to it than float32 can tell.
    is_kept, asked, expected = numbers % 2 == 0, numbers[1::2], []
    for row in asked:
        near = np.flatnonzero(is_kept[:row] & (distances[row, :row] <= limit))
        expected.append(near[0] if len(near) else row)
        is_kept[row] = not len(near)

    keepers = Keepers(asked.copy(), np.zeros(len(asked)))
    find_keepers((asked, X[asked]), (numbers[::2], X[::2]), metric, limit, keepers)
    find_keepers((asked, X[asked]), None, metric, limit, keepers)
    assert keepers.rows.tolist() == expected and 0 < is_kept[asked].sum() < len(asked)
    np.testing.assert_allclose(keepers.distances, distances[asked, expected], rtol=1e-9, atol=1e-9 * limit)
