"""Hard negatives and capped joins, against brute force."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import run, true_distances

from distimvh import Index, InputError
from distimvh.jobs import searches


def build(source, path, n_rows, **options):
    return Index.build(
        source, path, items={"id": [f"{n:04}" for n in range(n_rows)], "lot": np.arange(n_rows) % 3}, **options
    )


def answers(positives):
    return {"id": range(len(positives)), "answer": [[f"{row:04}" for row in rows] for rows in positives]}


def lines(found, values):
    return np.split(values, found.offsets[1:-1])


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_negatives_lie_just_beyond_the_farthest_positive_at_any_rank(X, Q, path, metric):
    index, truth = build(X, path, len(X), metric=metric), true_distances(X, Q[:8], metric)
    ranks = 0, 3, 40, 200, 700, 1400, 1497, 1499
    positives = [line.argsort()[[rank, 0]] for line, rank in zip(truth, ranks, strict=True)]
    margin = 1e-3
    asked = {"query_items": answers(positives), "positive": "answer", "margin": margin}
    found, strict = index.search(Q[:8], 5, **asked), index.search(Q[:8], 5, recall=1, **asked)
    for number, line in enumerate(truth):
        floor, rows = line[positives[number]].max() + margin, lines(found, found.rows)[number]
        exact = [row for row in line.argsort() if line[row] > floor][:5]
        assert lines(strict, strict.rows)[number].tolist() == exact
        assert len(rows) == len(exact) and (line[rows] > floor).all()
        assert (line[rows] - line[exact] <= 0.031 * (floor - line.min())).all()
        np.testing.assert_allclose(lines(found, found.distances)[number], line[rows], rtol=1e-4, atol=1e-5)
    assert np.diff(found.offsets)[[0, -1]].tolist() == [5, 0]


def test_copies_of_a_positive_are_no_negatives_even_without_the_source(X, tmp_path, path):
    rows = np.vstack([np.tile(X[0], (300, 1)), X[1:400]])
    np.save(tmp_path / "x.npy", rows)
    build(tmp_path / "x.npy", path, len(rows))
    expected = [row for row in true_distances(rows, X[:1], "l2")[0].argsort() if row >= 300 and row % 3 == 1][:3]
    asked = {"query_items": answers([[7]]), "positive": "answer", "where": "lot=1"}
    assert Index.open(path).search(X[:1], 3, **asked).rows.tolist() == expected
    assert Index.open(path).search(rows=[0], k=3, positive="id", where="lot=1").rows.tolist() == expected
    (tmp_path / "x.npy").unlink()
    found = Index.open(path).search(X[:1], 3, **asked)
    assert found.are_estimates and set(found.rows) == set(expected)
    assert Index.open(path).within(X[:1], max_distance=0, k=4).rows.tolist() == [0, 1, 2, 3]


def test_a_cluster_writes_the_negatives_that_threads_find(base, X, Q, path, tmp_path, client, owned_lists, monkeypatch):
    monkeypatch.setattr(searches, "_PIECE_QUERIES", 4)
    index = build(base, path, len(X))
    np.save(tmp_path / "q.npy", Q[:8])
    (tmp_path / "q.csv").write_text("id,answer\n" + "".join(f"q{n},{n:04}\n" for n in range(8)))
    asked = {"query_items": tmp_path / "q.csv", "positive": "answer", "margin": 0.1}
    expected = index.search(Q[:8], 5, **asked).to_table()
    Index.open(path, client=client).search(tmp_path / "q.npy", 5, **asked, output=f"{tmp_path}/out/")
    assert pq.read_table(tmp_path / "out").equals(expected) and len(expected) == 40
    flags = "--query-items", tmp_path / "q.csv", "--positive", "answer", "--margin", 0.1
    run("search", path, tmp_path / "q.npy", "-k", 5, *flags, "-o", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").equals(expected)


def test_negatives_and_capped_joins_obey_conditions_on_the_pair(X, Q, path):
    index, truth = build(X[:400], path, 400), true_distances(X[:400], Q[:3], "l2")
    positives, ranked = truth.argsort()[:, [0, 90, 300]].diagonal(), truth.argsort()
    asked = {"query_items": answers(positives[:, None]) | {"lot": [0, 1, 2]}, "same": "lot"}
    found, capped = (
        index.search(Q[:3], 3, positive="answer", recall=1, **asked),
        index.within(Q[:3], max_distance=1e3, k=2, **asked),
    )
    for lot, rank in enumerate((0, 90, 300)):
        assert lines(found, found.rows)[lot].tolist() == [row for row in ranked[lot, rank + 1 :] if row % 3 == lot][:3]
        assert lines(capped, capped.rows)[lot].tolist() == [row for row in ranked[lot] if row % 3 == lot][:2]


def test_bad_positives_are_named(X, path):
    index = build(X[:50], path, 50)
    for answer, options, message in [
        ("gone", {}, "has no id 'gone'.*cannot be a positive"),
        (None, {}, "query 1 has no id in its column 'answer'"),
        ("0001", {"margin": -1}, "0 or more"),
        ("0001", {"per": "lot"}, "does not go with --per"),
        ("0001", {"positive": None, "margin": 1}, "give --positive"),
        ("0001", {"query_items": None}, "no column 'answer'"),
    ]:
        asked = {"query_items": {"id": [0, 1], "answer": ["0000", answer]}, "positive": "answer"}
        with pytest.raises(InputError, match=message):
            index.search(X[:2], **asked | options)


def test_k_caps_a_join_in_a_crowd_that_the_codes_cannot_order(X, path, tmp_path):
    crowd = X[0] + 1e-3 * np.random.default_rng(0).standard_normal((400, X.shape[1]), np.float32)
    rows, queries = np.vstack([crowd, X[1:400]]), np.vstack([X[:2], X[2] + 50])
    np.save(tmp_path / "x.npy", rows)
    np.save(tmp_path / "q.npy", queries)
    index = Index.build(tmp_path / "x.npy", path)
    with pytest.raises(InputError, match="100"):
        index.within(queries, max_distance=0.1, max_matches=100)
    found = index.within(queries, max_distance=0.1, k=5, max_matches=100)
    nearest = true_distances(rows, queries[:1], "l2")[0].argsort()[:5].tolist()
    assert [line.tolist() for line in lines(found, found.rows)] == [nearest, [400], []]
    assert len(index.within(rows=[0], max_distance=0.1, k=10**9).rows) == 399
    run("search", path, tmp_path / "q.npy", "-k", 5, "--max-distance", 0.1, "-o", f"{tmp_path}/out/")
    assert pq.read_table(tmp_path / "out").equals(found.to_table())
