"""An index that a release wrote goes on reading its source as that release did."""

import json
import tarfile

import numpy as np
import pytest
from helpers import run
from pyarrow import parquet
from stored import make_format_2_sources as stored

from distimvh import Index, open_vectors

ANSWERS = json.loads((stored.FOLDER / "answers.json").read_text())
pytestmark = pytest.mark.skipif(not stored.HERE.exists(), reason="the sources are recorded under /proc/self/cwd")


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    """Opens a sample's index, in a current folder that holds its source too."""

    def unpack(name):
        with tarfile.open(stored.FOLDER / f"{name}.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.chdir(tmp_path)
        return Index.open(tmp_path / "index", n_threads=1)

    return unpack


def true_distances(name, rows):
    queries, rows = stored.queries(name).astype(np.float64), rows.astype(np.float64)
    return -queries @ rows.T if name.endswith("-ip") else np.linalg.norm(queries[:, None] - rows, axis=2)


def recall(found, distances):
    kth = np.sort(distances, axis=1)[:, stored.K - 1, None]
    return (np.take_along_axis(distances, np.asarray(found), axis=1) <= kth).mean()


@pytest.mark.parametrize("name", ANSWERS)
def test_a_stored_index_answers_as_well_as_it_did(unpacked, name):
    index, answers = unpacked(name), ANSWERS[name]
    index.verify()
    distances = true_distances(name, stored.as_indexed(name, 0, len(index)))
    for question, options in (("rows", {}), ("reranked", {"rerank": 30})):
        found = index.search(stored.queries(name), stored.K, **options).rows
        assert recall(found, distances) >= recall(answers[question], distances) - 0.01 > 0.9
    items = index.get(rows=[0, 1]).to_table().select(list(answers["items"]))
    assert json.loads(json.dumps(items.to_pydict(), default=str)) == answers["items"]


@pytest.mark.parametrize("name", ANSWERS)
def test_a_stored_index_takes_changes_and_still_reranks_from_its_source(unpacked, name):
    index = unpacked(name)
    n_rows = len(index)
    items = None
    if "id" in ANSWERS[name]["items"]:
        items = {"id": stored.ids(n_rows, n_rows + 3)} | ({"expires": [None] * 3} if name == "int96" else {})
    rows = stored.as_indexed(name, 0, n_rows + 3)
    np.save("more.npy", rows[n_rows:])
    assert index.add("more.npy", items=items) == 3
    assert index.delete(rows=[2]) == 1
    index.compact()
    index.vacuum(0)
    index.verify()
    distances = true_distances(name, rows)
    distances[:, 2] = np.inf
    for _ in ("with the stored model", "with a new one"):
        hits = Index.open("index", n_threads=1).search(stored.queries(name), stored.K, rerank=len(index), recall=1)
        assert recall(hits.rows, distances) == 1
        index.retrain(seed=1)


@pytest.mark.parametrize(
    ("name", "source"), [("wide-csv", "wide.csv"), ("wide-parquet", "wide"), ("packed-zarr", "packed.zarr")]
)
def test_queries_and_moved_sources_are_read_as_the_stored_batch_was(unpacked, tmp_path, name, source):
    index, moved = unpacked(name), tmp_path / f"moved-{source}"
    (tmp_path / source).rename(moved)
    for queries in (moved, open_vectors(moved)):
        hits = Index.open("index", sources=moved).search(queries, 1, rerank=10)
        assert hits.rows.ravel().tolist() == list(range(len(index))) and not hits.distances.any()
    run("relink", "index", moved)
    assert not index.refresh().search(moved, 1, rerank=10).distances.any()


def test_a_stored_folder_takes_new_parts_as_it_took_the_first(unpacked):
    index = unpacked("wide-parquet")
    parquet.write_table(stored.wide_table(60, 70), "wide/2.parquet")
    assert index.add("wide") == 10 and index.add("wide") == 0
    hits = Index.open("index").search(stored.as_indexed("wide-parquet", 0, 70), 1, rerank=10)
    assert hits.ids.ravel().tolist() == stored.ids(0, 70) and not hits.distances.any()


@pytest.mark.parametrize(("name", "source"), [("wide-csv", "wide.csv"), ("packed-zarr", "packed.zarr")])
def test_a_new_build_takes_todays_reading(unpacked, name, source):
    unpacked(name)
    index = Index.build(source, "index", overwrite=True)
    for queries in (source, stored.vectors(stored.N_ROWS)):
        assert index.search(queries, 1, rerank=10).distances.max() < 1e-4


def test_a_stored_index_of_a_json_object_still_reads_it_by_name(tmp_path, monkeypatch):
    """The release indexed {"embeddings": [[n, n % 3, 1.5], ...]} under the key `value`. Today that is a column."""
    with tarfile.open(stored.FOLDER.with_name("format-2-json") / "object.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    Index.open("index").delete(rows=[0])  # Which writes the reading into a manifest of today's format.
    assert Index.open("index").vectors(rows=[4, 19]).tolist() == [[4, 1, 1.5], [19, 1, 1.5]]
