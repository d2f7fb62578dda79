"""The graph and joins, in memory and as folders of parts."""

from functools import partial

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import blobs, brute_force, run, summary, true_distances
from sklearn.cluster import DBSCAN
from sklearn.neighbors import NearestNeighbors

from distimvh import ExistsError, Index, InputError
from distimvh.index.kinds import row_groups
from distimvh.index.kinds.ivf import row_groups as list_groups
from distimvh.jobs import searches

IDS = [f"r{n}" for n in range(1500)]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(list_groups, "GROUP_ROWS", 400)
    monkeypatch.setattr(searches, "_PIECE_QUERIES", 30)


@pytest.fixture
def nearest(base, path):
    return Index.build(base, path, items={"id": IDS, "lot": np.arange(1500) % 3}, shard_rows=400)


def sorted_table(path):
    return pq.read_table(path).sort_by([("query", "ascending"), ("rank", "ascending")])


def test_the_graph_is_a_search_by_every_live_row(nearest, path, X, compute):
    nearest.delete(rows=range(0, 1500, 7))
    live = np.flatnonzero(np.arange(1500) % 7)
    graph, expected = Index.open(path, **compute).graph(), nearest.search(rows=live, k=15)
    for name in ("query_rows", "rows", "distances", "ids"):
        np.testing.assert_array_equal(getattr(graph, name), getattr(expected, name))
    assert graph.query_ids.tolist() == [IDS[row] for row in live]
    truth = live[true_distances(X[live], X[live], "l2").argsort(axis=1)[:, 1:16]]
    assert (graph.rows[:, :, None] == truth[:, None]).any(axis=2).mean() >= 0.94


def test_a_row_is_never_its_own_neighbour_and_zeros_stay(path, X):
    copies = np.vstack([np.tile(X[0], (40, 1)), X[1:700]])
    graph = Index.build(copies, path).graph(k=5, rerank=10)
    assert not (graph.rows == np.arange(len(copies))[:, None]).any()
    matrix = graph.to_sparse()
    assert matrix.shape == (739, 739) and matrix.nnz == 6 * 739 and not matrix[:40].data.any()
    labels = DBSCAN(eps=0.01, min_samples=3, metric="precomputed").fit_predict(matrix)
    assert labels[:40].min() == 0 and set(labels[40:]) == {-1}
    found = NearestNeighbors(n_neighbors=5, metric="precomputed").fit(matrix).kneighbors()
    np.testing.assert_array_equal(found, (graph.distances, graph.rows))


def test_the_graph_of_one_hamming_space(index, X, hasher):
    index.delete(rows=[1499])
    graph, codes = index.graph(k=3), hasher.encode(X)
    for row in (0, 777, 1498):
        others = np.delete(np.arange(1499), row)
        assert graph.rows[row].tolist() == brute_force(codes[others], codes[[row]], 3, others)[0][0].tolist()
    assert graph.to_sparse().shape == (1499, 1499)
    assert sum(group.size for group in row_groups.in_row_order(index._handle.parts, 0)) == 1499


def test_small_and_filtered_graphs(nearest):
    graph = nearest.graph(where="id in r1,r5,r9")
    assert graph.query_rows.tolist() == [1, 5, 9] and np.sort(graph.rows).tolist() == [[5, 9], [1, 9], [1, 5]]
    nearest.delete(rows=range(1, 1500))
    assert nearest.graph().rows.shape == (1, 0)
    nearest.delete(rows=[0])
    assert nearest.graph().to_sparse().nnz == 0


def test_a_folder_resumes_and_belongs_to_one_version(nearest, path, tmp_path, compute):
    index, folder = Index.open(path, **compute), tmp_path / "graph"
    index.graph(k=4, output=f"{folder}/")
    assert sorted_table(folder) == nearest.graph(k=4).to_table() and (folder / "_SUCCESS").exists()
    parts = sorted(folder.glob("part-*"))
    times, content = [part.stat().st_mtime_ns for part in parts], parts[1].read_bytes()
    parts[1].unlink()
    index.graph(k=4, output=f"{folder}/")
    assert [part.stat().st_mtime_ns == time for part, time in zip(parts, times, strict=True)] == [1, 0, 1, 1]
    assert parts[1].read_bytes() == content
    index.delete(rows=[3])
    with pytest.raises(ExistsError, match="index version differs"):
        index.graph(k=4, output=f"{folder}/")
    index.graph(k=4, output=f"{folder}/", overwrite=True)
    assert 3 not in pq.read_table(folder)["query"].to_pylist()
    with pytest.raises(ExistsError, match="no folder of results"):
        index.graph(output=f"{tmp_path}/", overwrite=True)


@pytest.mark.parametrize(
    "job, options", [("graph", {"k": 2}), ("search", {"rows": [0]}), ("duplicates", {"radius": 0})]
)
def test_a_folder_tells_apart_filters_that_arrow_prints_alike(X, hasher, path, tmp_path, job, options):
    index = Index.build(X[:60], path, hasher, items={"id": IDS[:60]})
    first, same, other = (pc.field("id").isin([*IDS[:20], middle, *IDS[40:60]]) for middle in ("r30", "r30", "r31"))
    write = partial(getattr(index, job), **options, output=f"{tmp_path}/results/")
    write(where=first)
    write(where=same)
    with pytest.raises(ExistsError, match="where differs"):
        write(where=other)


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("bits", [8, 3])
def test_a_join_gives_exactly_measured_rows_and_none_too_far(base, path, X, Q, metric, bits):
    distances = true_distances(X, Q, metric)
    limit = float(np.quantile(distances, 0.02))
    matches = Index.build(base, path, metric=metric, n_bits=24 * bits).within(Q, max_distance=limit)
    queries = np.repeat(np.arange(len(Q)), np.diff(matches.offsets))
    np.testing.assert_allclose(matches.distances, distances[queries, matches.rows], atol=1e-9)
    assert matches.distances.max() <= limit and len(queries) >= 0.98 * (distances <= limit).sum()
    assert matches.hamming is None and not matches.are_estimates
    assert (np.lexsort((matches.rows, matches.distances, queries)) == np.arange(len(queries))).all()


def test_a_join_without_its_source_says_that_it_estimates(nearest, base, X, caplog):
    assert nearest.within(X[:5], max_distance=0).rows.tolist() == [0, 1, 2, 3, 4]
    base.unlink()
    matches = nearest.within(X[:5], max_distance=0.5)
    assert matches.rows.tolist() == [0, 1, 2, 3, 4] and matches.are_estimates and "estimates" in caplog.text
    assert matches.to_table().schema.metadata == {b"distances": b"estimates"}


def test_refusals(nearest, X, tmp_path, hasher):
    with pytest.raises(InputError, match="no l2 distance is negative"):
        nearest.within(X, max_distance=-0.1)
    with pytest.raises(InputError, match="more than 5,000 matches"):
        nearest.within(X, max_distance=1e9, max_matches=5000)
    for lookup, radius in [(nearest.within, 2), (nearest.iter_within, 0)]:
        with pytest.raises(InputError, match="one of radius= and max_distance=, not both"):
            lookup(X, radius, max_distance=1)
    with pytest.raises(InputError, match="needs an index of nearest"):
        Index.build(X, tmp_path / "itq", hasher).within(X, max_distance=1)
    with pytest.raises(InputError, match="3 rows, but there are 1,500 queries"):
        nearest.search(X, query_items=["a", "b", "c"])


@pytest.mark.parametrize("options", [["-k", 3], ["--max-distance", 5.5]])
@pytest.mark.usefixtures("owned_lists")
def test_tasks_write_a_search_with_the_queries_own_ids(nearest, path, tmp_path, Q, options, client):
    np.save(tmp_path / "q.npy", Q)
    (tmp_path / "q.csv").write_text("id\n" + "".join(f"q{n}\n" for n in range(70)))
    command = "search", path, tmp_path / "q.npy", *options, "--query-items", tmp_path / "q.csv", "--columns", "lot"
    run(*command, "-o", tmp_path / "all.parquet")
    assert summary(*command, "-o", f"{tmp_path}/parts/", "--scheduler", client.scheduler.address)["queries"] == 70
    table = sorted_table(tmp_path / "parts")
    assert table == pq.read_table(tmp_path / "all.parquet") and len(list(tmp_path.glob("parts/part-*"))) == 3
    assert table["query_id"].to_pylist() == [f"q{n}" for n in table["query"].to_pylist()] != []
    np.save(tmp_path / "q.npy", blobs(70, 24, seed=5)[0])
    assert "queries differs" in run(*command, "-o", f"{tmp_path}/parts/", code=1).output


def test_the_graph_command(nearest, path, tmp_path):
    run("graph", path, "-k", 2, "-o", tmp_path / "graph.npz")
    saved = np.load(tmp_path / "graph.npz")
    assert saved["query_rows"].tolist() == list(range(1500)) and saved["query_ids"].tolist() == IDS
    np.testing.assert_array_equal(saved["rows"], nearest.graph(k=2).rows)


@pytest.mark.parametrize("form", ["booleans", "hexadecimal", "file of signs"])
def test_a_folder_of_results_takes_codes_in_any_form(index, hasher, Q, tmp_path, form):
    codes, bits = hasher.encode(Q), hasher.transform(Q).astype(bool)
    np.save(tmp_path / "signs.npy", np.where(bits, 1.0, -1.0))
    spelled = {
        "booleans": bits,
        "hexadecimal": [code.tobytes().hex() for code in codes],
        "file of signs": tmp_path / "signs.npy",
    }
    index.search(codes=spelled[form], k=3, output=f"{tmp_path}/hits/")
    assert sorted_table(tmp_path / "hits")["row"].to_pylist() == index.search_codes(codes, 3).rows.ravel().tolist()


def test_a_graph_whose_queries_are_held_in_memory_works_on_a_cluster(X, path, client):
    index = Index.build(X, path, method="imh-cells", n_bits=16, client=client)
    assert np.array_equal(index.graph(3).rows, Index.open(path, sources=X).graph(3).rows)
