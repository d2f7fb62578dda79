"""`duplicates` against its rule by brute force, on rows whose first few candidates do not decide them."""

import numpy as np
import pytest
from helpers import hamming
from scipy.spatial.distance import cdist

from distimvh import Index
from distimvh.index.kinds.ivf import duplicate_pairs
from distimvh.jobs.duplicates import pairs, undecided
from distimvh.kernels import rows as row_kernels
from distimvh.sources import base as sources

N, DIM = 1600, 24


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pairs, "_MOST_RANGE_ROWS", 600)
    monkeypatch.setattr(sources, "BLOCK_BYTES", 300 * 4 * DIM)
    monkeypatch.setattr(undecided, "_BATCH_ROWS", 200)
    monkeypatch.setattr(undecided, "_READ_VALUES", 150 * DIM)


def drifting(rng):
    return 30 + np.cumsum(rng.normal(size=(N, DIM)), axis=0)


def families(rng):
    return rng.normal(size=(8, DIM))[rng.integers(8, size=N)] + 0.15 * rng.normal(size=(N, DIM))


def crowd(rng):
    """Half of the rows lie too close together for their codes to tell them apart."""
    close = rng.choice([-1, 1], DIM) + 1e-4 * rng.normal(size=(N // 2, DIM))
    return rng.permutation(np.vstack([rng.normal(size=(N // 2, DIM)), close]))


LIMITS = {
    drifting: {"l2": 20, "cosine": 0.005},
    families: {"l2": 0.85, "cosine": 0.015},
    crowd: {"l2": 5e-4, "cosine": 5e-9},
}
ORDERS = {
    "as made": lambda X, rng: X,
    "shuffled": lambda X, rng: rng.permutation(X),
    "sorted": lambda X, rng: X[np.argsort(X[:, 0])],
}


def made(kind, order="as made", seed=0):
    """Rows of a kind, among which a tenth are exact copies."""
    rng = np.random.default_rng(seed)
    X = kind(rng)[np.sort(np.r_[np.arange(N), rng.integers(N, size=N // 10)])]
    return ORDERS[order](X, rng).astype(np.float32)


def distances_within(X, metric):
    return cdist(X, X, "euclidean" if metric == "l2" else metric)


def kept_by_rule(distances, limit, eligible=None, since=0):
    is_kept = np.zeros(len(distances), bool)
    for row in range(len(distances)) if eligible is None else eligible:
        is_kept[row] = row < since or not (is_kept & (distances[row] <= limit)).any()
    return is_kept


def kept_by(table, n_rows):
    is_kept = np.ones(n_rows, bool)
    is_kept[table["row"].to_numpy()] = False
    assert is_kept[table["kept_row"].to_numpy()].all()
    return is_kept


def built(X, folder, **options):
    np.save(folder / "rows.npy", X)
    return Index.build(folder / "rows.npy", folder / "index", n_threads=1, **options)


@pytest.mark.parametrize(
    ("order", "metric", "bits"),
    [
        ("as made", "l2", 8),
        ("as made", "cosine", 2),
        ("shuffled", "cosine", 8),
        ("shuffled", "l2", 1),
        ("sorted", "l2", 8),
        ("sorted", "cosine", 4),
    ],
)
@pytest.mark.parametrize("kind", LIMITS)
def test_the_kept_rows_are_those_of_the_rule(tmp_path, kind, order, metric, bits):
    X, limit = made(kind, order, seed=bits), LIMITS[kind][metric]
    index, distances = built(X, tmp_path, metric=metric, n_bits=bits * DIM), distances_within(X, metric)
    table, expected = index.duplicates(limit, delete=True, max_drop=1), kept_by_rule(distances, limit)
    is_kept, measured = kept_by(table, len(X)), distances[table["row"], table["kept_row"]]
    assert 20 < expected.sum() < 0.8 * N
    assert np.count_nonzero(is_kept != expected) <= 0.01 * expected.sum()
    assert len(np.unique(X[is_kept], axis=0)) == is_kept.sum()
    assert measured.max() <= limit + 1e-14
    np.testing.assert_allclose(table["distance"], measured, atol=1e-12)
    assert len(index.duplicates(limit)) <= 0.002 * len(index)


def test_undecided_rows_get_their_earliest_kept_row_on_every_runner(tmp_path, compute):
    X = made(drifting)
    built(X, tmp_path, shard_rows=500)
    table, distances = Index.open(tmp_path / "index", **compute).duplicates(20), distances_within(X, "l2")
    is_kept = kept_by_rule(distances, 20)
    assert table["row"].to_pylist() == np.flatnonzero(~is_kept).tolist()
    assert table["kept_row"].to_pylist() == ((distances[~is_kept] <= 20) & is_kept).argmax(axis=1).tolist()


def test_rows_that_only_the_driver_holds_are_settled_there(path, client):
    X = made(drifting)
    table = Index.build(X, path, client=client).duplicates(20)
    assert np.array_equal(kept_by(table, len(X)), kept_by_rule(distances_within(X, "l2"), 20))


@pytest.mark.parametrize("kind", [drifting, crowd])
def test_only_eligible_rows_are_kept_and_older_rows_stay(tmp_path, kind):
    X, limit, numbers = made(kind), LIMITS[kind]["l2"], np.arange(N + N // 10)
    index = built(X[:700], tmp_path, items={"id": numbers[:700], "lot": numbers[:700] % 3})
    index.add(X[700:], items={"id": numbers[700:], "lot": numbers[700:] % 3})
    index.delete(rows=numbers[::5])
    eligible = numbers[(numbers % 3 > 0) & (numbers % 5 > 0)]
    is_kept = kept_by_rule(distances_within(X, "l2"), limit, eligible, since=700)
    assert index.duplicates(limit, where="lot>0", since=1)["row"].to_pylist() == eligible[~is_kept[eligible]].tolist()


@pytest.mark.parametrize("kind", [drifting, families])
def test_estimates_follow_the_rule_too(tmp_path, kind):
    X, limit = made(kind), LIMITS[kind]["l2"]
    index = built(X, tmp_path)
    (tmp_path / "rows.npy").unlink()
    is_kept = kept_by(index.duplicates(limit), len(X))
    assert is_kept.sum() == pytest.approx(kept_by_rule(distances_within(X, "l2"), limit).sum(), rel=0.03)
    assert len(np.unique(X[is_kept], axis=0)) == is_kept.sum()


@pytest.mark.parametrize(("metric", "n_bits"), [("l2", 8), ("cosine", DIM), ("l2", 8 * DIM), ("cosine", 8 * DIM)])
def test_identical_rows_are_always_found_with_or_without_the_source(tmp_path, metric, n_bits):
    X = made(crowd, "shuffled")
    X[[5, 900, 1500]] = 0
    index = built(X[:1000], tmp_path, metric=metric, n_bits=n_bits)
    index.add(X[1000:])
    _, firsts, inverse = np.unique(X, axis=0, return_index=True, return_inverse=True)
    copies = np.setdiff1d(np.arange(len(X)), firsts)
    tables = [index.duplicates(0)]
    (tmp_path / "rows.npy").unlink()
    for table in [*tables, index.duplicates(0)]:
        assert table["row"].to_pylist() == copies.tolist() and not table["distance"].to_numpy().any()
        assert table["kept_row"].to_pylist() == firsts[inverse[copies]].tolist()
    assert index.duplicates(0, since=1)["row"].to_pylist() == copies[copies >= 1000].tolist()


def test_equal_digests_alone_make_no_duplicate(tmp_path):
    X = np.random.default_rng(0).normal(size=(400_000, 4)).astype(np.float32)
    digests = row_kernels.digests_of(row_kernels.hash_rows(X)[1])
    values, counts = np.unique(digests, return_counts=True)
    colliding = X[np.isin(digests, values[counts > 1])]
    assert len(colliding) >= 10
    index = built(np.vstack([colliding, X[:300]]), tmp_path)
    assert not len(index.duplicates(0))
    (tmp_path / "rows.npy").unlink()
    assert not len(index.duplicates(0))


def test_a_chain_takes_a_search_for_each_batch_and_a_crowd_none(tmp_path, monkeypatch):
    asked, kept_pairs = [], duplicate_pairs.NearPairs.kept_pairs

    def counted(finder, rows, *arguments):
        asked.append(len(rows))
        return kept_pairs(finder, rows, *arguments)

    monkeypatch.setattr(duplicate_pairs.NearPairs, "kept_pairs", counted)
    Index.build(made(crowd), tmp_path / "crowd").duplicates(0.01)
    assert not asked
    n_links = N + N // 10 - len(Index.build(made(drifting), tmp_path / "chain").duplicates(20))
    assert n_links > 50 and 0 < len(asked) <= 12 and sum(asked) < N + N // 10


@pytest.mark.parametrize("order", ["as made", "shuffled"])
@pytest.mark.parametrize("radius", [3, 12])
def test_hamming_codes_that_drift_follow_the_rule(path, order, radius):
    rng = np.random.default_rng(0)
    codes = ORDERS[order](np.packbits(np.cumsum(rng.random((N, 64)) < 0.003, axis=0) % 2, axis=1), rng)
    table = Index.from_codes(codes, path).duplicates(radius=radius)
    assert np.array_equal(kept_by(table, N), kept_by_rule(hamming(codes, codes), radius))
