"""A search with `per` gives what a walk down the whole ranking would: the first row of each group."""

import datetime
import tracemalloc
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from helpers import random_codes, run, true_distances
from index_kinds import cases

from distimvh import Index, InputError, make_hasher
from distimvh.index.search import batches, collapse
from distimvh.results.hits import join

N = 1500
ROWS = np.arange(N)
ITEMS = {
    "id": ROWS.tolist(),
    "Doc": [None if row % 11 == 0 else "big" if row % 3 == 0 else f"doc {row // 20}" for row in range(N)],
    "spread": (ROWS % 75).tolist(),
    "blob": [6 if row == 777 else row % 6 for row in range(N)],  # Six groups lie apart, and one has a single row.
    "half": (ROWS // 7 % 2).tolist(),
}


@pytest.fixture(scope="module", params=["itq", "imh-cells"])
def hasher(X, request):
    return make_hasher(request.param, 16, random_state=0).fit(X)


@pytest.fixture
def index(base, path, hasher):
    return Index.build(base, path, hasher, items=ITEMS, shard_rows=400)


@pytest.fixture
def everywhere(hasher):
    """The options by which a search considers every row."""
    return {"probes": N} if hasher.model_.method == "imh-cells" else {}


def first_of_groups(ranking, values):
    """The places in one query's ranking at which a group appears."""
    seen, places = set(), []
    for place, row in enumerate(ranking):
        if values[row] is None or values[row] not in seen:
            seen.add(values[row])
            places.append(place)
    return places


def assert_collapsed(hits, ranked, values, k):
    places = [first_of_groups(ranking, values) for ranking in ranked.rows.tolist()]
    width = min(k, *map(len, places))
    places = np.array([own[:width] for own in places], int)
    for name in ("rows", "hamming", "distances"):
        if getattr(ranked, name) is not None:
            np.testing.assert_array_equal(getattr(hits, name), np.take_along_axis(getattr(ranked, name), places, 1))


def test_each_group_gives_its_best_row(index, path, Q, everywhere, compute):
    opened, ranked = Index.open(path, **compute), index.search(Q, N, **everywhere)
    for column, k in (("Doc", 10), ("Doc", 400), ("spread", 1), ("blob", 10)):
        hits = opened.search(Q, k, per=column.upper(), columns=column, **everywhere)
        assert_collapsed(hits, ranked, ITEMS[column], k)
        assert hits.items[column].to_pylist() == [ITEMS[column][row] for row in hits.rows.ravel()]
        np.testing.assert_array_equal(opened.search(Q[3], k, per=column, **everywhere).rows, hits.rows[3:4])


@pytest.mark.parametrize("where", [None, "half=1", "spread<9", "spread>100"])
def test_only_eligible_rows_stand_for_a_group(index, Q, everywhere, where):
    def check():
        for queries in ({"queries": Q[:9]}, {"ids": [2, 777, 1402]}):
            options = queries | everywhere | {"where": where}
            ranked = [index.search(k=N, **options | {name: [one]}) for name in queries for one in queries[name]]
            for column in ("Doc", "blob"):
                hits = index.search(k=12, per=column, **options)
                expected = [own.rows[0, first_of_groups(own.rows[0], ITEMS[column])].tolist() for own in ranked]
                assert hits.rows.tolist() == [rows[: min(12, *map(len, expected))] for rows in expected]

    check()
    index.delete(rows=[*range(3, 350), *range(800, 1400, 2)])
    check()
    index.compact()
    check()


def test_added_rows_join_their_groups(index, Q, everywhere):
    index.search(Q, per="Doc")
    added = {name: values[: len(Q)] for name, values in ITEMS.items()} | {"id": range(N, N + len(Q))}
    index.add(Q, items=added)
    ranked = index.search(Q, len(index), **everywhere)
    assert_collapsed(index.search(Q, per="Doc", **everywhere), ranked, ITEMS["Doc"] + added["Doc"], 10)


@cases("rerank, compute", (None, "dask"), (8, "three threads"))
def test_one_answer_with_the_default_probes(index, base, tmp_path, hasher, Q, compute, rerank):
    other = Index.build(base, tmp_path / "other.idx", hasher, items=ITEMS, shard_rows=170, **compute)
    for column, width in (("blob", 7), ("spread", 8)):
        alone = join([index.search(query, 8, per=column, rerank=rerank) for query in Q[:12]])
        for hits in (other.search(Q, 8, per=column, rerank=rerank), other.search(Q[:12], 8, per=column, rerank=rerank)):
            np.testing.assert_array_equal(hits.rows[:12], alone.rows)
            assert all(len({ITEMS[column][row] for row in rows}) == width == len(rows) for rows in hits.rows)


@pytest.mark.parametrize("n_extra", [4096, 5])
def test_reranking_measures_the_rows_before_the_next_group(index, X, Q, everywhere, monkeypatch, n_extra):
    monkeypatch.setattr(collapse, "_MOST_EXTRA_ROWS", n_extra)
    hits = index.search(Q, 5, per="Doc", rerank=30, **everywhere)
    rankings, distances = index.search(Q, N, **everywhere).rows, true_distances(X, Q, "l2")
    for query, ranking in enumerate(rankings):
        firsts = first_of_groups(ranking, ITEMS["Doc"])
        others = [place for place in range(firsts[30]) if place not in firsts]
        rows = sorted(ranking[firsts[:30] + others[:n_extra]], key=lambda row: (distances[query, row], row))
        expected = [rows[place] for place in first_of_groups(rows, ITEMS["Doc"])[:5]]
        assert hits.rows[query].tolist() == expected
        np.testing.assert_allclose(hits.distances[query], distances[query, expected], rtol=1e-6)


@cases("compute", "one thread", "dask")
def test_reranking_every_group_is_exact(index, path, everywhere, compute):
    rows, opened = range(700, 780), Index.open(path, **compute)
    ranked = index.search(rows=rows, k=N, rerank=N)
    for column, rerank in (("spread", 75), ("blob", N)):
        hits = opened.search(rows=rows, per=column, rerank=rerank, **everywhere)
        assert_collapsed(hits, ranked, ITEMS[column], 10)


@pytest.mark.parametrize("rerank", [None, 20])
def test_every_batch_has_the_width_of_the_narrowest_query(index, monkeypatch, rerank):
    rows = [*range(40), 777]
    expected = index.search(rows=rows, per="blob", rerank=rerank)
    monkeypatch.setattr(batches, "MAX_QUERIES", 16)
    pieces = list(index.iter_search(rows=rows, per="blob", rerank=rerank))
    assert [hits.rows.shape for hits in pieces] == [(16, 6), (16, 6), (9, 6)]
    assert join(pieces).to_table() == expected.to_table()
    assert index.search(rows=rows[:-1], per="blob", rerank=rerank).rows.shape == (40, 7)


@pytest.mark.parametrize("rerank", [None, 20])
def test_groups_of_one_row_are_a_plain_search(base, path, hasher, Q, rerank):
    index = Index.build(base, path, hasher, items={"id": ROWS, "own": ROWS, "none": [None] * N})
    for queries in ({"queries": Q}, {"rows": [5, 6]}):
        expected = index.search(rerank=rerank, **queries).to_table()
        for column in ("ID", "own", "none"):
            assert index.search(per=column, rerank=rerank, **queries).to_table() == expected


@pytest.mark.parametrize("rerank", [None, 20])
def test_no_queries_and_no_rows(index, Q, rerank):
    assert index.search(Q[:0], per="Doc", rerank=rerank).rows.shape == (0, 10)
    assert index.search(Q, per="Doc", rerank=rerank, where="half=2").rows.shape == (len(Q), 0)
    index.delete(rows=range(1, N))
    assert index.search(rows=[0], per="Doc", rerank=rerank).rows.shape == (1, 0)
    index.delete(rows=[0])
    assert index.search(Q, per="Doc", rerank=rerank).rows.shape == (len(Q), 0)


THREE_VALUES = {
    "int64": pa.array([0, 1, -(2**63)]),
    "uint64": pa.array([0, 2**63, 2**64 - 1], pa.uint64()),
    "uint8": pa.array([0, 1, 255], pa.uint8()),
    "float32": pa.array([0.0, 0.5, np.inf], pa.float32()),
    "float16": pa.array(np.array([0, 0.5, 2], np.float16)),
    "text": pa.array(["", "é", "É"]),
    "bytes": pa.array([b"", b"\0", b"\0\0"]),
    "fixed": pa.array([b"ab", b"ba", b"\0\0"], pa.binary(2)),
    "uuid": pa.array([bytes([byte]) * 16 for byte in range(3)], pa.uuid()),
    "category": pa.array(["a", "b", "c"]).dictionary_encode(),
    "decimal": pa.array([Decimal(0), Decimal("0.1"), Decimal(2**70)]),
    "date": pa.array([datetime.date(1970, 1, day) for day in (1, 2, 3)]),
    "time": pa.array([0, 1, 2], pa.time32("s")),
    "timestamp": pa.array([0, 1, 2], pa.timestamp("ns", "UTC")),
    "duration": pa.array([0, 1, 2], pa.duration("s")),
}


def test_every_plain_type_groups_by_value(path):
    pattern = pa.array([0, None, 0, 1, None, 1, 2, 0])
    items = {"id": range(8)} | {name: values.take(pattern) for name, values in THREE_VALUES.items()}
    items["float64"] = pa.array([0.0, np.nan, -0.0, 1.0, np.nan, 1.0, 2.0, 0.0])
    items["bool"] = [False, None, False, True, None, True, None, False]
    codes = np.zeros((8, 1), np.uint8)
    index = Index.from_codes(codes, path, items=items, shard_rows=3)
    for column in list(items)[1:]:
        assert index.search_codes(codes[:1], per=column).rows.tolist() == [[0, 1, 3, 4, 6]], column


def test_what_cannot_be_grouped_is_refused(tmp_path):
    codes = random_codes(2, 8)
    index = Index.from_codes(codes, tmp_path / "a", items={"id": [0, 1], "tags": [[1], [2]], "box": [{"x": 1}] * 2})
    for per, message in (("tags", "be compared"), ("box", "be compared"), ("", "no column"), ([], "one")):
        with pytest.raises(InputError, match=message):
            index.iter_search(codes=codes, per=per)
    with pytest.raises(InputError, match="--items"):
        Index.from_codes(codes, tmp_path / "b").search_codes(codes, per="doc")


def test_a_huge_group_next_to_the_query_takes_no_memory(path):
    codes, docs = random_codes(600_000, 64), np.arange(600_000)
    near = docs % 6 > 0
    codes[near], docs[near] = 0, -1
    index = Index.from_codes(codes, path, items={"id": np.arange(len(codes)), "doc": docs})
    queries = np.zeros((6, 8), np.uint8)
    index.search_codes(queries, per="doc")
    tracemalloc.start()
    hits = index.search_codes(queries, per="doc")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    others = index.search_codes(queries[:1], 9, where="doc>=0").rows[0].tolist()
    assert hits.rows.tolist() == [[1, *others]] * 6 and peak < 1e6


def test_the_command(index, path, base, X):
    lines = run("search", path, base, "-k", 3, "--per", "doc", "--rerank", 9).stdout.splitlines()[1:]
    assert [int(line.split(",")[2]) for line in lines] == index.search(X, 3, per="Doc", rerank=9).rows.ravel().tolist()
    assert "--per" in run("search", path, base, "--radius", 2, "--per", "doc", code=2).stderr
