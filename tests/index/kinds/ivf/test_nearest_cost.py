"""No data and no filter makes a search of `nearest` scan far more rows than it needs."""

import numpy as np
import pytest
from helpers import assert_same

from distimvh import Index
from distimvh.errors import TooManyMatchesError
from distimvh.index.kinds.ivf import collectors, entries
from distimvh.index.search import batches
from distimvh.kernels.ivf.scan import QUERY_BITS

ROWS = np.random.default_rng(0).normal(size=(20_000, 8)).astype(np.float32)


@pytest.fixture
def scanned(monkeypatch):
    """Gives the number of products of a query and a row that some work takes."""
    counts, scan = [], entries.scan

    def counting(tiles, first, batch, probes, *others):
        counts.append(tiles.sizes[(probes >> QUERY_BITS) - first].sum())
        scan(tiles, first, batch, probes, *others)

    def scanned(work):
        counts.clear()
        work()
        return sum(counts)

    monkeypatch.setattr(entries, "scan", counting)
    return scanned


def test_copies_of_one_row_make_a_graph_no_dearer(tmp_path, scanned, monkeypatch):
    crowded = ROWS.copy()
    crowded[::2] = ROWS[0]
    plain, index = Index.build(ROWS, tmp_path / "plain"), Index.build(crowded, tmp_path / "crowded")
    assert scanned(lambda: index.graph(15)) < scanned(lambda: plain.graph(15))
    index.delete(rows=range(2, 20, 2))
    hits = index.search(crowded[:200], 15)
    assert hits.rows[0].tolist() == [0, *range(20, 48, 2)]
    monkeypatch.setattr(collectors, "_THINNED_FROM_PROBES", 10**9)
    assert_same(hits, index.search(crowded[:200], 15))


def test_few_eligible_rows_cost_less_than_a_plain_search(path, scanned):
    index = Index.build(ROWS, path, items={"id": range(len(ROWS)), "lot": np.arange(len(ROWS)) % 4000})
    plain = scanned(lambda: index.search(ROWS[0]))
    assert scanned(lambda: index.search(ROWS[0], where="lot=3")) < plain
    assert scanned(lambda: index.search(ROWS[:100], where="lot=3")) == 5 * 100
    index.delete(where="lot!=3")
    assert scanned(lambda: index.search(ROWS[0])) < plain


@pytest.mark.parametrize("batch_values", [1 << 22, 1000])
def test_too_many_matches_are_refused_before_they_are_collected(path, scanned, monkeypatch, batch_values):
    index, queries, most = Index.build(ROWS[:4000], path, n_threads=1), ROWS[:10_000], 3_000_000
    monkeypatch.setattr(batches, "_BATCH_VALUES", batch_values)
    depths, make_best = [0], collectors.make_best
    monkeypatch.setattr(collectors, "make_best", lambda n, depth: depths.append(depth) or make_best(n, depth))

    def refused():
        with pytest.raises(TooManyMatchesError):
            index.within(queries, max_distance=100, max_matches=most)

    assert scanned(refused) < 3 * most and max(depths) <= 64
