import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import blobs, flip_bit, run, summary

from distimvh import Index, load_model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, base, Q):
    monkeypatch.chdir(tmp_path)
    np.save("q.npy", Q)


def test_from_vectors_to_hits(client, Q):
    cluster = "--scheduler", client.scheduler.address
    steps = [
        ("convert", "base.npy", "base.zarr"),
        (
            "train",
            "base.zarr",
            "--method",
            "imh",
            "--bits",
            24,
            "--set",
            "n_anchors=60",
            "--sample",
            900,
            "-o",
            "m.npz",
        ),
        ("build", "base.zarr", "a.idx", "--model", "m.npz", "--shard-rows", 400, *cluster),
    ]
    for step in steps:
        assert summary(*step)["changed"]
        assert "already" in run(*step).stdout
    assert load_model("m.npz").params["n_anchors"] == 60
    hits = Index.open("a.idx").search(Q, 3, rerank=20)
    search = "search", "a.idx", "q.npy", "-k", 3, "--rerank", 20
    lines = run(*search, *cluster).stdout.splitlines()
    assert lines[0] == "query,rank,row,hamming,distance"
    np.testing.assert_array_equal(
        np.loadtxt(lines[1:], delimiter=",").T, [c.to_numpy() for c in hits.to_table().columns]
    )
    assert [
        json.loads(line) for line in run(*search, "--format", "jsonl").stdout.splitlines()
    ] == hits.to_table().to_pylist()
    for _ in range(2):
        run(*search, "-o", "hits.npz")
    np.testing.assert_array_equal(np.load("hits.npz")["rows"], hits.rows)
    assert "--overwrite" in run("search", "a.idx", "q.npy", "-o", "hits.npz", code=1).stderr
    assert "--overwrite" in run("train", "base.zarr", "--method", "itq", "-o", "m.npz", code=1).stderr
    assert [summary("info", name)["kind"] for name in ("base.zarr", "m.npz", "a.idx")] == ["data", "model", "index"]
    assert "1,500 × 24" in run("info", "base.zarr").stdout


def test_text_finds_images_and_the_sample_stays_paired():
    (image, labels), (text, _) = blobs(900, 20), blobs(900, 8, seed=1, spread=0.3)
    np.savez("d.npz", image=image, text=text, labels=labels)
    views = "--view", "image=d.npz:image", "--view", "text=d.npz:text"
    run("train", *views, "--labels", "d.npz:labels", "--method", "imvh", "--bits", 16, "--sample", 300, "-o", "m.npz")
    assert "image, text" in run("build", "d.npz:image", "i.idx", "--model", "m.npz", code=1).stderr
    run("build", "d.npz:image", "i.idx", "--model", "m.npz", "--view", "image")
    run("search", "i.idx", "d.npz:text", "--view", "text", "-o", "h.npz")
    assert np.mean(labels[np.load("h.npz")["rows"]] == labels[:, None]) > 0.9
    run("search", "i.idx", "d.npz:text", "--view", "text", "--rerank", 20, "-o", "reranked.npz")
    assert np.mean(labels[np.load("reranked.npz")["rows"]] == labels[:, None]) > 0.9


def test_a_failed_check_exits_1(index, path):
    assert "is whole" in run("verify", path).stdout
    (file,) = path.glob("segments/*/codes/c/2/0")
    flip_bit(file)
    assert str(file) in run("verify", path, code=1).stderr
    assert run("search", path, "q.npy", code=1).stdout == ""


@pytest.mark.parametrize(
    "args",
    [
        "build base.npy x.idx --method itq --packed",
        "build base.npy x.idx --method itq --workers 1 --threads 1",
        "search x.idx q.npy --json",
        "train base.npy --method nothing -o m.npz",
        "train base.npy --set oops -o m.npz",
    ],
)
def test_wrong_usage_exits_2(args):
    assert "Usage:" in run(*args.split(), code=2).stderr


def test_the_demo_runs_on_its_own_cluster():
    done = subprocess.run(
        [sys.executable, "-m", "distimvh", "demo", "--json"], capture_output=True, text=True, check=True
    )
    result = json.loads(done.stdout)
    assert result["same_digit"] > 0.85 and result["true_neighbors"] > 0.93
    assert result["same_digit_across_views"] > 0.8 and (result["copies_found"], result["other_duplicates"]) == (25, 0)
    assert "Warning" not in done.stderr and "Traceback" not in done.stderr
