"""`same` and `different` give what a filter for each query would."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import cdist

from distimvh import Index, InputError, make_hasher
from distimvh.cli import cli
from distimvh.index.kinds.same_pairs import SamePairs
from distimvh.index.rows.pair_keys import KeyColumns
from distimvh.index.search import pair_search

N, K = 1200, 5
_rng = np.random.default_rng(0)
TOPICS = _rng.integers(0, 4, N)
X = (2 * _rng.standard_normal((4, 16))[TOPICS] + _rng.standard_normal((N, 16))).astype(np.float32)
ITEMS = {
    "id": [f"r{row}" for row in range(N)],
    "tenant": [None if row % 50 == 0 else "lone" if row < 3 else f"t{row % 7}" for row in range(N)],
    "topic": TOPICS.tolist(),
    "doc": [None if row % 31 == 0 else row // 4 for row in range(N)],
}
ASKED, DELETED = np.r_[0:12, 31, 50, 700], [14, 15, 300]
Q = X[ASKED] + np.float32(0.1)
QUERY_ITEMS = pa.table(ITEMS).take(ASKED)
CONDITIONS = [
    {"same": ["tenant"]},
    {"different": ["doc"]},
    {"different": ["topic", "id"]},
    {"same": ["tenant", "topic"], "different": ["doc"]},
]


def build(folder, method=None, **options):
    np.save(folder / "x.npy", X)
    hasher = method and make_hasher(method, 16, random_state=0, **({} if method == "itq" else {"n_anchors": 24})).fit(X)
    index = Index.build(folder / "x.npy", folder / "i", hasher, items=ITEMS, shard_rows=500, n_threads=1, **options)
    index.delete(rows=DELETED)
    return index


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pairs")


@pytest.fixture(scope="module")
def index(folder):
    return build(folder)


def allowed(row, same=(), different=()):
    def equal(name):
        return np.array([value is not None and value == ITEMS[name][row] for value in ITEMS[name]])

    return np.all([~np.isin(range(N), DELETED), *map(equal, same), *(~equal(name) for name in different)], axis=0)


def ranked(distances, mask):
    return [row for row in np.argsort(distances, kind="stable").tolist() if mask[row]]


def first_of_each(rows, name):
    firsts = {}
    for row in rows:
        firsts.setdefault(-row - 1 if ITEMS[name][row] is None else ITEMS[name][row], row)
    return list(firsts.values())


def lines(matches):
    return [rows.tolist() for rows in np.split(matches.rows, matches.offsets[1:-1])]


@pytest.mark.parametrize("small", [0, 4096])
@pytest.mark.parametrize("conditions", CONDITIONS, ids=str)
def test_searches_and_joins_agree_with_brute_force(index, conditions, small, monkeypatch):
    monkeypatch.setattr(pair_search, "small_group_rows", lambda n_rows, dim: small)
    distances, options = cdist(Q, X), {"query_items": QUERY_ITEMS, "where": "id!=r20", **conditions}
    truth = [ranked(distances[i], allowed(row, **conditions) & (np.arange(N) != 20)) for i, row in enumerate(ASKED)]
    assert lines(index.search(Q, K, recall=1, rerank=30, **options)) == [rows[:K] for rows in truth]
    groups = index.search(Q, K, recall=1, rerank=30, per="doc", **options)
    assert lines(groups) == [first_of_each(rows, "doc")[:K] for rows in truth]
    near = index.within(Q, max_distance=4, recall=1, **options)
    assert lines(near) == [[row for row in rows if distances[i, row] <= 4] for i, rows in enumerate(truth)]
    default = lines(index.search(Q, K, **options))
    assert list(map(len, default)) == [len(rows[:K]) for rows in truth]
    assert sum(len({*rows} & {*best[:K]}) for rows, best in zip(default, truth, strict=True)) >= 0.93 * sum(
        map(len, default)
    )


@pytest.mark.parametrize("metric", ["cosine", "ip"])
def test_small_groups_are_exact_in_each_metric_and_need_no_source(tmp_path, metric):
    index = build(tmp_path, metric=metric)
    distances = cdist(Q, X, "cosine") if metric == "cosine" else -Q.astype(float) @ X.T
    truth = [ranked(distances[i], allowed(row, ["tenant"])) for i, row in enumerate(ASKED)]
    hits = index.search(Q, K, query_items=QUERY_ITEMS, same="tenant")
    assert lines(hits) == [rows[:K] for rows in truth]
    np.testing.assert_allclose(hits.distances, distances[hits.to_table()["query"], hits.rows], atol=1e-4)
    limit = float(np.median(hits.distances)) + 1e-3
    near = index.within(Q, max_distance=limit, query_items=QUERY_ITEMS, same="tenant")
    assert lines(near) == [[row for row in rows if distances[i, row] <= limit] for i, rows in enumerate(truth)]
    index.delete(rows=[N - 1])
    (tmp_path / "x.npy").unlink()
    found = lines(Index.open(tmp_path / "i").search(Q, K, query_items=QUERY_ITEMS, same="tenant"))
    assert all(len(rows) == len(best[:K]) and {*rows} <= {*best} for rows, best in zip(found, truth, strict=True))


@pytest.mark.parametrize("method", ["itq", "imh", "imh-cells"])
def test_other_kinds_keep_their_own_order(tmp_path, method):
    index, options = build(tmp_path, method), {"probes": 10**6} if method == "imh-cells" else {}
    order, distances = index.search(Q, N, **options).rows, cdist(Q, X)
    for conditions in CONDITIONS[1::2]:
        truth = [rows[allowed(row, **conditions)[rows]].tolist() for rows, row in zip(order, ASKED, strict=True)]
        asked = {"query_items": QUERY_ITEMS, **conditions}
        assert lines(index.search(Q, K, **asked, **options)) == [rows[:K] for rows in truth]
        best = [sorted(rows[:8], key=own.__getitem__)[:K] for rows, own in zip(truth, distances, strict=True)]
        assert lines(index.search(Q, K, rerank=8, **asked, **options)) == best
        assert lines(index.search(Q, 2, per="topic", **asked, **options)) == [
            first_of_each(rows, "topic")[:2] for rows in truth
        ]
        if not options:
            near = zip(lines(index.within(Q, 3)), truth, strict=True)
            assert lines(index.within(Q, 3, **asked)) == [[row for row in rows if row in own] for rows, own in near]


def test_a_graph_is_the_same_in_memory_and_in_a_folder_on_a_cluster(index, folder, client, tmp_path):
    graph, distances = index.graph(K, same="tenant", different="doc"), cdist(X[ASKED], X)
    found = dict(zip(graph.query_rows.tolist(), lines(graph), strict=True))
    for i, row in enumerate(ASKED):
        assert found[row] == ranked(distances[i], allowed(row, ["tenant"], ["doc"]) & (np.arange(N) != row))[:K]
    assert np.diff(graph.to_sparse().indptr).tolist() == (np.diff(graph.offsets) + 1).tolist()
    on_cluster = Index.open(folder / "i", client=client)
    on_cluster.graph(K, same="tenant", different="doc", output=f"{tmp_path}/g/")
    written = pq.read_table(tmp_path / "g").sort_by([("query", "ascending"), ("rank", "ascending")])
    assert written.to_pydict() == graph.to_table().to_pydict()
    options = {"query_items": QUERY_ITEMS, "different": "topic"}
    on_cluster.search(Q, K, output=f"{tmp_path}/s/", **options)
    assert pq.read_table(tmp_path / "s").to_pydict() == index.search(Q, K, **options).to_table().to_pydict()
    with pytest.raises(Exception, match="overwrite"):
        index.search(Q, K, output=f"{tmp_path}/s/", query_items=QUERY_ITEMS, same="topic")


def test_the_command_reads_a_text_table_in_the_types_of_the_index(index, folder, tmp_path):
    np.save(tmp_path / "q.npy", Q[:3])
    (tmp_path / "q.csv").write_text("id,Topic,tenant\na,2,t1\nb,,t1\nc,1,unknown\n")
    arguments = f"search {folder}/i {tmp_path}/q.npy --query-items {tmp_path}/q.csv --same topic --same tenant"
    result = CliRunner().invoke(cli, [*arguments.split(), "--columns", "topic,tenant", "-o", f"{tmp_path}/h.parquet"])
    assert result.exit_code == 0, result.output
    table = pq.read_table(tmp_path / "h.parquet", columns=["query_id", "topic", "tenant"])
    assert table.to_pylist() == [{"query_id": "a", "topic": 2, "tenant": "t1"}] * 10


def test_bad_input_is_named_and_no_queries_give_no_hits(index):
    assert not len(index.search(Q[:0], query_items=QUERY_ITEMS[:0], same="tenant").rows)
    bad = Q.copy()
    bad[7, 0] = np.nan
    for message, queries, options in [
        ("pass --query-items", Q, {"same": "tenant"}),
        ("no column 'lang'", Q, {"same": "lang", "query_items": QUERY_ITEMS}),
        ("no column 'doc'", Q, {"different": "doc", "query_items": QUERY_ITEMS.select(["id"])}),
        ("'doc'", Q, {"same": "doc", "query_items": {"id": ASKED, "doc": ["x"] * len(Q)}}),
        ("both the same and different", Q, {"same": "doc", "different": "doc", "query_items": QUERY_ITEMS}),
        ("row 7", bad, {"same": "tenant", "query_items": QUERY_ITEMS}),
    ]:
        with pytest.raises(InputError, match=message):
            index.search(queries, **options)


def test_copies_with_other_keys_do_not_hide_a_partner(tmp_path):
    vectors, keys = np.vstack([np.tile(X[0], (60, 1)), X[1:200]]), [*range(59), 58, *range(199)]
    index = Index.build(vectors, tmp_path / "i", items={"id": range(len(keys)), "key": keys}, n_threads=1)
    handle = index._handle
    inner = handle.kind.near_pairs(handle.snapshot, handle.parts, handle.runner, 0.01, is_confirmed=True)
    finder = SamePairs(inner, handle.snapshot, KeyColumns.named(handle.snapshot, "key", "same"))
    (group,) = handle.kind.row_groups(handle.snapshot, handle.parts, handle.runner)
    assert 59 in finder.of_group(group).incomplete
    pairs = finder.kept_pairs(np.array([58, 59]), vectors[58:60], np.zeros(33, np.uint8)).pairs
    assert pairs[["row", "other"]].tolist() == [(59, 58)]


def test_a_group_that_is_a_small_share_of_the_index_needs_no_filtered_search(tmp_path, monkeypatch):
    index = build(tmp_path)
    expected = index.search(Q, K, query_items=QUERY_ITEMS, same="doc")
    monkeypatch.setattr(pair_search, "SMALL_GROUP_ROWS", 1)  # A doc has four rows.
    monkeypatch.delattr(pair_search.PairSearch, "_search")
    assert index.search(Q, K, query_items=QUERY_ITEMS, same="doc").to_table() == expected.to_table()
