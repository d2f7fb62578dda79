"""The first write to an index of format 1, and what the first release makes of the result."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from format_1 import in_format
from helpers import true_distances

FIRST_RELEASE = "aa0cccb"
WRITES = {
    "add": lambda index, Q: index.add(Q),
    "delete": lambda index, Q: index.delete(rows=[9]),
    "compact": lambda index, Q: index.compact(),
}


def segment_files(path):
    return {file: file.stat().st_mtime_ns for file in path.glob("segments/**/*") if file.is_file()}


def formats(path):
    return [json.loads(file.read_text())["format"] for file in sorted(path.glob("manifests/*"))]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Runs code with the first release's package, and returns what it prints."""
    command = ["git", "archive", FIRST_RELEASE, "distimvh"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")

    def run(code):
        env = os.environ | {"PYTHONPATH": str(folder)}
        return subprocess.run([sys.executable, "-c", code], cwd=folder, env=env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("write", WRITES)
def test_the_first_write_upgrades_in_its_own_commit_and_says_so(index, path, X, Q, caplog, write):
    index.delete(rows=[0])
    index, before = in_format(1, path), segment_files(path)
    index.search(Q, rerank=20)
    assert index.add(X[:0]) == 0 and formats(path) == [1]
    WRITES[write](index, Q)
    assert formats(path) == [1, 3] and before.items() <= segment_files(path).items()
    index.delete(rows=[10])
    assert caplog.text.count("must upgrade distimvh") == 1
    assert index.search(X[:2], 1, rerank=1500).distances[:, 0] == pytest.approx(
        [true_distances(np.r_[X[1:], Q] if write == "add" else X[1:], X[:1], "l2").min(), 0]
    )


def test_the_release_asks_for_an_upgrade_only_after_a_write(index, path, release):
    code = f"import distimvh; print(len(distimvh.Index.open({str(path)!r})))"
    index = in_format(1, path)
    assert release(code).stdout == "1500\n"
    index.delete(rows=[0])
    assert "upgrade distimvh" in release(code).stderr
