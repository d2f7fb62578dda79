import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from helpers import blobs, random_codes, run, summary

from distimvh import Index, train

STORED = Path(__file__).parents[2] / "stored/format-1"
USUAL = blobs(4000, 48, spread=0.4)[0]
OTHER = blobs(1000, 48, seed=1, spread=0.4)[0]
DRIFTS = {
    "shifted": USUAL[-300:] + 1,
    "grown": USUAL[-300:] * 2,
    "shrunk": USUAL[-300:] / 20,
    "rotated": USUAL[-300:] @ np.linalg.qr(np.random.default_rng(0).normal(size=(48, 48)))[0],
    "re-clustered": OTHER[:300],
}


@pytest.fixture
def flagged(caplog):
    """Adds rows, and says whether that advised retraining."""

    def add(index, rows, **options):
        caplog.clear()
        index.add(rows, **options)
        return "distimvh retrain" in caplog.text

    return add


def drift(path):
    return summary("info", path)["drift"]


@pytest.mark.parametrize("method", ["itq", "imh-cells", "sh", "sph", "agh"])
@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_other_rows_are_flagged_and_fresh_ones_are_not(path, flagged, method, metric):
    index = Index.build(USUAL[:1000], path, method=method, n_bits=16, metric=metric)
    assert not flagged(index, USUAL[1000:])
    assert drift(path) is None
    assert flagged(index, OTHER)
    assert (drift(path)["first_row"], drift(path)["rows"]) == (4000, 1000)


@pytest.mark.parametrize("method", ["itq", "imh-cells"])
def test_every_kind_of_drift_is_flagged(path, flagged, method):
    index = Index.build(USUAL[:2000], path, train(USUAL[:2000], method))
    assert [kind for kind, rows in DRIFTS.items() if not flagged(index, rows)] == []


@pytest.mark.parametrize(("method", "n_rows"), [("itq", 40), ("itq", 300), ("imh-cells", 100), ("imh", 100)])
def test_a_model_that_has_learned_its_few_rows_by_heart_raises_no_alarm(path, flagged, method, n_rows):
    rows = np.random.default_rng(0).normal(size=(2000, 200))
    index = Index.build(rows[:n_rows], path, method=method, n_bits=32)
    assert not flagged(index, rows[n_rows:])


def test_other_digits_are_flagged(data, path, flagged):
    with np.load(data / "mnist.npz") as mnist:
        images, is_low = mnist["X"][:20_000], mnist["labels"].ravel()[:20_000] < 5
    index = Index.build(images[is_low][:5000], path, method="itq")
    assert not flagged(index, images[is_low][5000:])
    assert flagged(index, images[~is_low])


def test_tiny_adds_add_up_in_info_however_many_good_rows_came_before(path, flagged):
    index = Index.build(USUAL[:1000], path, method="itq")
    index.add(USUAL[1000:])
    assert not any(flagged(index, rows) for rows in np.split(OTHER[:40], 10))
    assert (drift(path)["first_row"], drift(path)["rows"]) == (4000, 40)
    index.compact()
    assert drift(path)["rows"] == 40
    index.delete(rows=np.arange(4000, 4040))
    assert drift(path) is None


def test_the_commands_report_drift_until_a_retraining(tmp_path, path):
    for name, rows in {"usual": USUAL[:1000], "a": OTHER[:400], "b": OTHER[400:800], "far": OTHER + 5}.items():
        np.save(tmp_path / f"{name}.npy", rows)
    run("build", tmp_path / "usual.npy", path, "--method", "itq")
    assert f"distimvh retrain {path}" in run("add", path, tmp_path / "a.npy").stderr
    assert summary("add", path, tmp_path / "a.npy")["drift"] is None  # A retry adds nothing.
    assert summary("add", path, tmp_path / "b.npy")["drift"]["rows"] == 400
    assert f"distimvh retrain {path}" in run("info", path).stdout
    run("retrain", path)
    assert drift(path) is None
    assert summary("add", path, tmp_path / "far.npy")["drift"]["first_row"] == 1800


def test_workers_measure_a_compressed_source_in_many_shards(tmp_path, path, flagged, compute):
    zarr.create_array(tmp_path / "usual.zarr", data=USUAL[:2000], chunks=(100, 48))
    index = Index.build(tmp_path / "usual.zarr", path, method="itq", shard_rows=500, **compute)
    assert not flagged(index, USUAL[2000:])
    assert flagged(index, OTHER)


def test_codes_and_builds_of_very_few_rows_have_no_baseline(tmp_path, flagged):
    assert not flagged(Index.from_codes(random_codes(100, 64), tmp_path / "codes.idx"), random_codes(100, 64, 1))
    assert not flagged(Index.build(USUAL[:5], tmp_path / "few.idx", train(USUAL, "itq")), OTHER)


@pytest.mark.parametrize("name", ["itq.idx", "imh-cells.idx"])
def test_format_1_gains_a_baseline_once_its_source_is_at_hand(path, flagged, name):
    shutil.copytree(STORED / name, path)
    vectors = np.load(STORED / "vectors.npy")
    far = vectors + 10 * vectors.std()

    def add(index, prefix):
        return flagged(index, far, items={"id": [f"{prefix}{n}" for n in range(60)], "year": [2020] * 60})

    assert not add(Index.open(path), "a")
    assert add(Index.open(path, sources=vectors[:40]), "b")
    assert add(Index.open(path), "c")
    assert drift(path)["rows"] == 120
