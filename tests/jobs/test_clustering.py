import numpy as np
import pyarrow as pa
import pytest
from helpers import run, summary
from pyarrow import parquet
from scipy.spatial.distance import cdist

from distimvh import Index
from distimvh.encoding.assignment import Assigner
from distimvh.errors import DistimvhError, ExistsError, InputError
from distimvh.jobs.clusters import communities, kmeans, ranges
from distimvh.jobs.clusters.sample import even_quotas, outward_quotas

SIZES = [600, 300, 150, 80, 40, 20, 10]
KINDS = np.random.default_rng(0).permutation(np.repeat(np.arange(len(SIZES)), SIZES))
ROWS = np.random.default_rng(1).normal(size=(len(KINDS) + len(SIZES), 16)).astype(np.float32)
ROWS = ROWS[len(SIZES) :] + 8 * ROWS[KINDS]
ITEMS = pa.table({"id": [f"doc{row}" for row in range(len(ROWS))], "kind": KINDS})


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_VALUES", 16 * 500)
    monkeypatch.setattr(communities, "_SLICE_MEMBERS", 200)
    monkeypatch.setattr(communities, "_HELD_MEMBERS", 100)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clusters")
    np.save(folder / "rows.npy", ROWS)
    Index.build(folder / "rows.npy", folder / "l2", items=ITEMS)
    Index.build(folder / "rows.npy", folder / "cosine", items=ITEMS, metric="cosine")
    return folder


def quadratic_communities(distances, limit, min_size):
    near, found, taken = distances <= limit, [], np.zeros(len(distances), bool)
    for centre in np.argsort(-near.sum(axis=1), kind="stable"):
        if len(members := np.flatnonzero(near[centre] & ~taken)) >= min_size:
            found.append((centre, members))
            taken[members] = True
    return sorted(found, key=lambda each: -len(each[1]))


@pytest.mark.parametrize(("scale", "far"), [(1, 0), (1e-12, 0), (1, 1e4), (1e12, 0)])
def test_a_row_gets_its_nearest_centre_at_any_scale(scale, far):
    rows = (scale * (ROWS + far * (KINDS[:, None] % 2))).astype(np.float32)
    distances = cdist(rows, rows[:70])
    assigner = Assigner(rows[:70])
    assert np.array_equal(assigner.nearest(rows), distances.argmin(axis=1))
    found = distances[np.arange(len(rows)), assigner.nearly_nearest(rows)]
    np.testing.assert_allclose(found, distances.min(axis=1), rtol=0.05)


def test_a_row_gets_its_nearest_centre_when_most_centres_are_copies():
    centres = ROWS[[0] * 20 + [1, 2, 3]]
    expected, assigner = cdist(ROWS, centres).argmin(axis=1), Assigner(centres)
    assert np.array_equal(assigner.nearest(ROWS), expected)
    assert np.array_equal(assigner.nearly_nearest(ROWS), expected)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_kmeans_finds_kinds_of_any_size_largest_first(folder, tmp_path, monkeypatch, metric):
    monkeypatch.setattr(kmeans, "_BATCH_VALUES", 16 * 170)
    table = Index.open(folder / metric).cluster(len(SIZES), centroids=tmp_path / "c.npy", columns="kind")
    assert table.column_names == ["row", "id", "cluster", "distance", "kind"]
    assert table["id"].to_pylist() == ITEMS["id"].to_pylist()
    assert table["cluster"] == ITEMS["kind"] == table["kind"]
    distances = cdist(ROWS, np.load(tmp_path / "c.npy"), {"l2": "euclidean"}.get(metric, metric))
    np.testing.assert_allclose(table["distance"], distances[np.arange(len(ROWS)), KINDS], atol=1e-5)


@pytest.mark.parametrize(("metric", "limit"), [("l2", 4.0), ("cosine", 0.008)])
def test_communities_are_those_of_the_quadratic_method(folder, metric, limit):
    distances = cdist(ROWS, ROWS, {"l2": "euclidean"}.get(metric, metric))
    clusters, expected = np.full((2, len(ROWS)), np.nan)
    for number, (centre, members) in enumerate(quadratic_communities(distances, limit, 10)):
        clusters[members], expected[members] = number, distances[centre, members]
    table = Index.open(folder / metric).cluster(max_distance=limit)
    assert np.nanmax(clusters) > 5 and table["cluster"].null_count > 0
    np.testing.assert_array_equal(table["cluster"].to_numpy(), clusters)
    np.testing.assert_allclose(table["distance"].to_numpy(), expected, atol=1e-5)


def test_a_sample_keeps_rare_kinds(folder):
    index = Index.open(folder / "l2")
    table = index.sample(100, columns="kind")
    assert table.column_names == ["row", "id", "cluster", "kind"]
    assert len(table) == 100 and (np.diff(table["row"]) > 0).all()
    assert np.bincount(table["kind"], minlength=len(SIZES)).min() >= 2
    assert table["row"] != index.sample(100, seed=1)["row"]
    assert index.sample(10**6, where="kind=6")["row"].to_pylist() == np.flatnonzero(KINDS == 6).tolist()


def test_a_sample_keeps_a_rare_kind_that_is_scattered_among_a_common_one(tmp_path, path):
    rows = np.random.default_rng(0).normal(size=(2000, 64)).astype(np.float32)
    rows[:-200, 48:] = 0
    np.save(tmp_path / "rows.npy", rows)
    drawn = Index.build(tmp_path / "rows.npy", path).sample(300)["row"].to_numpy()
    assert len(np.unique(drawn)) == 300 and (drawn >= 1800).sum() > 60  # A uniform sample has 30.


@pytest.mark.parametrize("n", [0, 1, 40, 299, 303])
def test_a_quota_is_met_and_favours_far_bands(n):
    sizes = np.array([100, 0, 100, 100, 3])
    quotas = outward_quotas(sizes, n, np.random.default_rng(0))
    assert quotas.sum() == n and (quotas <= sizes).all() and quotas[0] <= quotas[2] <= quotas[3]


def test_small_clusters_leave_their_quota_to_the_others():
    assert even_quotas(np.array([100, 0, 2, 50]), 12).tolist() == [5, 0, 2, 5]


def test_the_answer_depends_on_neither_the_shards_nor_the_runner(folder, path, client):
    Index.build(folder / "rows.npy", path, items=ITEMS, shard_rows=333)
    here, there = Index.open(folder / "l2"), Index.open(path, client=client)
    assert here.cluster(20) == there.cluster(20)
    assert here.cluster(max_distance=4.0) == there.cluster(max_distance=4.0)
    assert here.sample(50) == there.sample(50)


def test_a_folder_resumes(folder, tmp_path, monkeypatch):
    index, output = Index.open(folder / "l2"), f"{tmp_path}/out/"
    expected = index.cluster(20)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(kmeans, "_write_members", lambda *_: 1 / 0)
        index.cluster(20, output=output)
    monkeypatch.delattr(kmeans, "_sum_by_centre")  # No pass may run again.
    for _ in range(2):
        index.cluster(20, output=output)
        assert parquet.read_table(output) == expected
    with pytest.raises(ExistsError, match="k differs"):
        index.cluster(21, output=output)


def test_filters_and_empty_results(folder):
    index = Index.open(folder / "l2")
    for table in (index.cluster(3, where="kind=4"), index.cluster(max_distance=9.0, where="kind=4")):
        assert table["row"].to_pylist() == np.flatnonzero(KINDS == 4).tolist() and not table["cluster"].null_count
    assert len(index.sample(5, where="kind=9")) == len(index.cluster(max_distance=1.0, where="kind=9")) == 0
    assert index.cluster(max_distance=0.01)["cluster"].null_count == len(ROWS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one of"),
        ({"k": 2000}, "more than the 1,200 rows"),
        ({"k": 2, "columns": "absent"}, "no column 'absent'"),
        ({"k": 2, "min_size": 3}, "goes with --max-distance"),
        ({"k": 2, "centroids": "c.csv"}, ".npy"),
        ({"max_distance": 1.0, "centroids": "c.npy"}, "no centroids"),
    ],
)
def test_wrong_options_are_refused_before_any_output(folder, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        Index.open(folder / "l2").cluster(**options, output=f"{tmp_path}/out/")
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore:the codes collapse")
def test_a_hamming_index_of_copies_with_deletions_and_then_without_its_source(tmp_path, path):
    np.save(tmp_path / "rows.npy", np.tile(np.r_[ROWS[:2], np.zeros((1, 16), np.float32)], (20, 1)))
    index = Index.build(tmp_path / "rows.npy", path, method="lsh", metric="cosine")
    index.delete(rows=[0])
    table = index.cluster(6)
    assert table["row"].to_pylist() == list(range(1, 60)) and np.bincount(table["cluster"]).tolist() == [20, 20, 19]
    with pytest.raises(InputError):
        index.cluster(max_distance=0.1)
    (tmp_path / "rows.npy").unlink()
    with pytest.raises(DistimvhError, match=r"rows\.npy"):
        Index.open(path).sample(5)


def test_the_commands_show_central_items(folder, tmp_path):
    facts = summary("cluster", folder / "l2", "-k", 7, "--columns", "kind", "--plots", tmp_path)
    assert [each["size"] for each in facts["largest_clusters"]] == SIZES and (tmp_path / "sizes.png").exists()
    own = np.flatnonzero(KINDS == 1)
    central = own[np.linalg.norm(ROWS[own] - ROWS[own].mean(axis=0), axis=1).argsort()[:3]]
    assert [each["id"] for each in facts["largest_clusters"][1]["central"]] == [f"doc{row}" for row in central]
    run("cluster", folder / "l2", "--max-distance", 4)
    run("sample", folder / "l2", "-n", 30, "-o", tmp_path / "some.csv")
    assert len((tmp_path / "some.csv").read_text().splitlines()) == 31
