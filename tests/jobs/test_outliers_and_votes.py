"""`outliers` and `classify`, against brute force."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run, true_distances

from distimvh import ExistsError, Index, InputError
from distimvh.index.kinds.ivf import row_groups
from distimvh.jobs import neighbor_tables

N = 300
LABELS = [None if n % 5 == 0 else "" if n == 1 else "abc"[n % 3] for n in range(N)]


@pytest.fixture
def labelled(X, path, tmp_path, monkeypatch):
    monkeypatch.setattr(row_groups, "GROUP_ROWS", 100)
    np.save(tmp_path / "x.npy", X[:N])
    items = {"id": range(N), "kind": LABELS, "n": range(N), "none": np.full(N, np.nan), "tags": [["a"]] * N}
    return Index.build(tmp_path / "x.npy", path, items=items)


def vote(distances, k):
    """The slow twin: of the most frequent labels, `max` takes the one that comes first."""
    votes = [LABELS[row] for row in distances.argsort() if LABELS[row] and distances[row] < np.inf][:k]
    winner = max(votes, key=votes.count)
    return {"predicted": winner, "confidence": votes.count(winner) / len(votes)}


def to_others(X):
    return true_distances(X[:N], X[:N], "l2") + np.diag(np.full(N, np.inf))


def test_a_score_is_the_mean_distance_to_the_neighbours(labelled, X):
    table = labelled.outliers(columns="n")
    assert table.column_names == ["row", "id", "score", "n"] and table["n"].to_pylist() == list(range(N))
    np.testing.assert_allclose(table["score"], np.sort(to_others(X))[:, :10].mean(axis=1), rtol=0.01)
    few = labelled.outliers(k=1000, where="n<3", rerank=1000)
    np.testing.assert_allclose(few["score"], np.sort(to_others(X)[:3, :3])[:, :2].mean(axis=1), rtol=1e-5)
    assert labelled.outliers(where="n=3")["score"].to_pylist() == [None]
    assert labelled.outliers(where="n<0", columns="n").schema == table.schema


def test_only_other_rows_with_labels_vote_and_the_nearest_breaks_a_tie(labelled, X, Q):
    expected = [{"row": n, "id": str(n), "label": LABELS[n]} | vote(line, 4) for n, line in enumerate(to_others(X))]
    assert labelled.classify(label="kind", k=4, rerank=20).to_pylist() == expected
    expected = [{"query": n} | vote(line, 4) for n, line in enumerate(true_distances(X[:N], Q[:9], "l2"))]
    assert labelled.classify(Q[:9], label="kind", k=4, rerank=20).to_pylist() == expected
    assert labelled.classify(label="kind", where="n<3")["predicted"].to_pylist() == ["c", "c", None]
    assert labelled.classify(Q[:1], label="kind", where="n<1")["predicted"].to_pylist() == [None]
    assert len(labelled.classify(label="kind", where="n<0")) == len(labelled.classify(Q[:0], label="kind")) == 0


def test_a_cluster_writes_the_same_tables_and_a_folder_resumes(labelled, path, tmp_path, client, Q):
    cluster, out = Index.open(path, client=client), f"{tmp_path}/out/"
    cluster.classify(label="kind", output=out)
    (tmp_path / "out/part-000001.parquet").unlink()
    labelled.classify(label="kind", output=out)
    assert pq.read_table(out).sort_by("row").equals(labelled.classify(label="kind"))
    with pytest.raises(ExistsError, match="label"):
        labelled.classify(label="n", output=out)
    assert cluster.outliers().equals(labelled.outliers())
    assert cluster.classify(Q, label="kind").equals(labelled.classify(Q, label="kind"))


def test_tasks_sort_a_file_by_row_though_some_ranges_have_no_rows(labelled, path, tmp_path, client, monkeypatch):
    monkeypatch.setattr(neighbor_tables, "_RANGE_ROWS", 64)
    labelled.delete(rows=range(60, 130))
    expected, file = labelled.outliers(columns="tags"), tmp_path / "s.parquet"
    monkeypatch.delattr(neighbor_tables, "_in_order")  # The driver may not join the lines.
    Index.open(path, client=client).outliers(columns="tags", output=file)
    assert pq.read_table(file).to_pydict() == expected.to_pydict()
    labelled.outliers(where="n<0", output=file, overwrite=True)
    assert pq.read_table(file).to_pydict() == {"row": [], "id": [], "score": []}


def test_a_label_may_be_a_uuid(X, path):
    labels = pa.array([bytes([n]) * 16 for n in range(20)] * 2, pa.uuid())
    index = Index.build(np.tile(X[:20], (2, 1)), path, items=pa.table({"id": range(40), "kind": labels}))
    assert index.classify(label="kind", k=1)["predicted"].to_pylist() == labels.to_pylist()


def test_the_commands_write_files(labelled, path, tmp_path):
    run("outliers", path, "-k", 3, "-o", tmp_path / "s.parquet")
    assert pq.read_table(tmp_path / "s.parquet").equals(labelled.outliers(3))
    run("classify", path, tmp_path / "x.npy", "--label", "n", "-k", 1, "-o", tmp_path / "v.parquet")
    assert pq.read_table(tmp_path / "v.parquet")["predicted"].to_pylist() == list(range(N))


def test_what_cannot_be_judged_is_named(labelled, X, tmp_path, hasher):
    for label, message in {"sort": "no column 'sort'", "none": "no row has a value", "tags": "be compared"}.items():
        with pytest.raises(InputError, match=message):
            labelled.classify(label=label)
    with pytest.raises(InputError, match="unknown extension for a table"):
        labelled.outliers(output=tmp_path / "s.npz")
    codes = Index.build(X[:50], tmp_path / "codes", hasher)
    with pytest.raises(InputError, match="pass --rerank"):
        codes.outliers()
    with pytest.raises(InputError, match="has no ids or columns"):
        codes.classify(label="kind")
    assert codes.outliers(rerank=20).column_names == ["row", "score"]
