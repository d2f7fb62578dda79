"""Files that a release wrote must open, whole, in every later release. Never regenerate them; add a new folder."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import true_distances
from stored import make_format_2 as format_2
from stored import make_format_3 as format_3

from distimvh import Index, load_model

STORED = Path(__file__).parents[1] / "stored/format-1"
ANSWERS = json.loads((STORED / "answers.json").read_text())
X = np.load(STORED / "vectors.npy")
FOLDERS = {2: format_2.FOLDER, 3: format_3.FOLDER}
RECORDED = {number: json.loads((folder / "answers.json").read_text()) for number, folder in FOLDERS.items()}
DATA = {number: dict(np.load(folder / "data.npz")) for number, folder in FOLDERS.items()}


def samples(kind):
    """Each format from 2 on, with the name of each of its models or indexes."""
    return [(number, name) for number, answers in RECORDED.items() for name in answers[kind]]


@pytest.mark.parametrize("method", ANSWERS["models"])
def test_a_stored_model_gives_its_recorded_codes(method):
    model = load_model(STORED / f"{method}.npz")
    assert model.encode(X, model.views[0]).tobytes().hex() == ANSWERS["models"][method]


@pytest.mark.parametrize("name", ANSWERS["indexes"])
def test_a_stored_index_gives_its_recorded_answers_and_takes_changes(tmp_path, name):
    index = Index.open(shutil.copytree(STORED / name, tmp_path / name), sources=[X[:40], X[40:]])
    index.verify()
    found = {
        "nearest": index.search(X[:3], 4, columns="year"),
        "filtered": index.search(X[:3], 4, where="year>2010"),
        "reranked": index.search(X[:3], 4, rerank=20),
    }
    assert {kind: hits.to_table().to_pydict() for kind, hits in found.items()} == ANSWERS["indexes"][name]
    assert index.add(X[40:], items={"id": [f"{n:03}" for n in range(40, 60)], "year": range(2000, 2020)}) == 0
    index.delete(ids=["050"])
    index.compact()
    assert index.get(ids=["051"]).rows.tolist() == [51] and len(index) == 56


@pytest.mark.parametrize(("number", "name"), samples("models"))
def test_a_model_of_a_later_format_gives_its_recorded_codes(number, name):
    model = load_model(FOLDERS[number] / f"{name}.npz")
    assert format_2.recorded_codes(name, model, DATA[number]) == RECORDED[number]["models"][name]


def extract(file, folder):
    with tarfile.open(file) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (file := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(archive.extractfile(member).read())


def unpack(name, folder, number=2):
    """Put an index of format `number` in `folder`, beside the files that it was built from. Returns its rows."""
    extract(FOLDERS[number] / f"{name}.idx.tar.gz", folder / "index")
    format_2.write_sources(folder, rows := format_2.rows_for(name, DATA[number]))
    return rows


def assert_recorded_answers(name, index, number=2):
    """Distances may differ in their last bits between processors. The estimates of `nearest` may give better hits."""
    answers, rows = format_2.ask(name, index, DATA[number]), format_2.rows_for(name, DATA[number])
    for question, columns in RECORDED[number]["indexes"][name].items():
        if name.startswith("nearest") and question in ("nearest", "filtered", "filtered by the later column"):
            truth = true_distances(rows, rows[format_2.N_INDEXED :], index._handle.manifest.settings.metric)
            now, then = (truth[each["query"], each["row"]].sum() for each in (answers[question], columns))
            assert answers[question].keys() == columns.keys() and answers[question]["query"] == columns["query"]
            assert now <= then + 1e-9
            continue
        for column, values in columns.items():
            expected = pytest.approx(values, rel=1e-4, abs=1e-5) if isinstance(values[0], float) else values
            assert answers[question][column] == expected, (question, column)


@pytest.mark.parametrize(("number", "name"), samples("indexes"))
def test_an_index_of_a_later_format_gives_its_recorded_answers_and_takes_changes(tmp_path, number, name):
    rows = unpack(name, tmp_path, number)
    index = Index.open(tmp_path / "index", sources=format_2.added_arrays(name, rows), n_threads=1)
    index.verify()
    index.relink(tmp_path / "built.npy", tmp_path / "parts")
    assert_recorded_answers(name, index, number)

    assert index.add(tmp_path / "parts", items=format_2.items(120, 160)) == 0
    assert index.add(rows[200:], items=format_2.items(200, 210), batch="from 160") == 0
    assert index.add(rows[200:], items=format_2.items(195, 205), upsert=True) == 10
    assert index.delete(ids=["130"]) == 1
    kept = index.get(ids=["000", "131", "194"]).to_table()
    index.compact()
    index.vacuum(0)
    index.verify()
    assert index.get(ids=["000", "131", "194"]).to_table() == kept
    assert index.get(ids=["195"]).rows.tolist() == [200] and len(index) == 176


def test_the_first_write_to_format_2_upgrades_the_manifest_alone(tmp_path, caplog):
    rows = unpack("nearest", tmp_path)
    index = Index.open(tmp_path / "index", n_threads=1)
    index.add(rows[200:], items=format_2.items(200, 210))
    stated = {
        file: json.loads(file.read_text())["format"]
        for file in sorted(tmp_path.glob("index/**/*.json"))
        if file.name != "zarr.json"
    }
    assert [file.name for file, number in stated.items() if number != 2] == [f"{index.version:08}.json"]
    assert "now has format 3" in caplog.text


@pytest.mark.skipif(not format_2.HERE.exists(), reason="its sources are recorded under /proc/self/cwd")
def test_an_index_of_format_2_finds_the_files_that_it_recorded(tmp_path, monkeypatch):
    rows = unpack("itq", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert_recorded_answers("itq", Index.open(tmp_path / "index", sources=format_2.added_arrays("itq", rows)))


@pytest.mark.skipif(not format_2.HERE.exists(), reason="its sources are recorded under /proc/self/cwd")
@pytest.mark.parametrize("name", RECORDED[3]["features"])
def test_each_feature_of_format_3_gives_its_recorded_answers(tmp_path, monkeypatch, name):
    extract(format_3.FOLDER / f"features/{name}.tar.gz", tmp_path)
    monkeypatch.chdir(tmp_path)
    index, recorded = Index.open("index", n_threads=1), RECORDED[3]["features"][name]
    index.verify()
    answers = format_3.ask(index)
    assert [answers[key] for key in ("size", "rows", "exact")] == [recorded[key] for key in ("size", "rows", "exact")]
    assert np.mean(np.equal(answers["hits"], recorded["hits"])) >= 0.9  # Estimates may improve.
    index.delete(rows=[2])
    index.compact()
    assert format_3.ask(index)["rows"] == recorded["rows"] and len(index) == recorded["size"] - 1
