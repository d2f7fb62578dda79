"""`nearest` on generated, clustered rows: what a cold query reads, what more workers cost, and a corpus past memory.

`large` needs 420 bytes of disk a row.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.common import against, in_process, peak_gib, show, timed
from benchmarks.scale import CHUNK, DIM, watch
from distimvh import Index
from distimvh.cache import CACHE
from distimvh.locations import locate
from distimvh.runners.connect import local_cluster
from distimvh.sources.formats.zarr_arrays import array_metadata
from tests.faults import s3

Rows = Iterator[dict[str, Any]]
_CLUSTERS, _INNER_DIM = 5000, 16


def clustered(n_rows: int, seed: int) -> np.ndarray:
    """uint8 rows around a few thousand centres, which differ along sixteen directions."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    centres = fixed.standard_normal((_CLUSTERS, _INNER_DIM), np.float32)
    axes = 6 * fixed.standard_normal((_INNER_DIM, DIM), np.float32)
    points = centres[rng.integers(_CLUSTERS, size=n_rows)] + 0.4 * rng.standard_normal((n_rows, _INNER_DIM), np.float32)
    return (points @ axes + 128).clip(0, 255).astype(np.uint8)


def generate(path: Path, n_rows: int) -> Path:
    for number in range(-(-n_rows // CHUNK)):
        (path / f"c/{number}").mkdir(parents=True)
        clustered(CHUNK, 1 + number).tofile(path / f"c/{number}/0")
    (path / "zarr.json").write_text(json.dumps(array_metadata((n_rows, DIM), (CHUNK, DIM), np.dtype("u1"), [])))
    return path


def cold(folder: Path, n_rows: int) -> Rows:
    """The mean of ten queries, each with an empty cache. Only the model and the recall calibration are mapped."""
    path, queries = folder / "index", clustered(10, 0)
    expected = Index.build(generate(folder / "corpus.zarr", n_rows), path).search(queries).rows
    files = [file for file in path.rglob("*") if file.is_file()]
    size = sum(file.stat().st_size for file in files)

    def ask(where: Any) -> None:
        for query, rows in zip(queries, expected, strict=True):
            CACHE.clear()
            assert np.array_equal(Index.open(where, n_threads=1).search(query).rows[0], rows)

    before = psutil.Process().io_counters().read_chars
    ask(path)
    read = psutil.Process().io_counters().read_chars - before
    yield {"what": "share of the index that a query reads, on disk"} | against(read / len(queries) / size, ceiling=0.01)
    with s3.bucket() as proxy:
        for file in files:
            locate(f"s3://bucket/index/{file.relative_to(path)}").write(file.read_bytes())
        proxy.requests.clear()
        proxy.bytes_sent = 0
        ask("s3://bucket/index")
    what = f"the same on S3, in {len(proxy.requests) / len(queries):.0f} requests"
    yield {"what": what} | against(proxy.bytes_sent / len(queries) / size, ceiling=0.01)


def workers(folder: Path, n_rows: int) -> Rows:
    path, queries, seconds = folder / "index", clustered(100_000, 0), {}
    expected = Index.build(generate(folder / "corpus.zarr", n_rows), path).search(queries).rows
    for n_workers in (1, 8):
        with local_cluster(n_workers, "2GiB", threads_per_worker=1) as client:
            index, spent = Index.open(path, client=client), []
            for _ in range(4):
                before = sum(client.run(time.process_time).values())
                assert np.array_equal(index.search(queries).rows, expected)
                spent.append(sum(client.run(time.process_time).values()) - before)
            seconds[n_workers] = min(spent[1:])
    what = f"CPU time of eight workers ({seconds[8]:.2f} s) over one's, for 100,000 queries"
    yield {"what": what} | against(seconds[8] / seconds[1], ceiling=1.3)


def build_and_search(folder: str) -> dict[str, Any]:
    queries = clustered(10_000, 0)
    with local_cluster(2, "1GiB", threads_per_worker=1) as client:
        check, path = watch(client), f"{folder}/index"
        build = timed(lambda: Index.build(f"{folder}/corpus.zarr", path, client=client))
        index = Index.open(path, client=client)
        search = timed(lambda: index.search(queries))
        own = index.search(np.fromfile(f"{folder}/corpus.zarr/c/0/0", np.uint8, 100 * DIM).reshape(-1, DIM), 1)
        assert (own.rows[:, 0] == np.arange(100)).mean() >= 0.95
        return {"build_s": build, "search_s": search, "worker_GiB": check(), "driver_GiB": peak_gib()}


def large(folder: Path, n_rows: int) -> Rows:
    """No worker may be paused or replaced."""
    for size in (n_rows // 10, n_rows):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            generate(Path(own, "corpus.zarr"), size)
            yield {"rows": size} | in_process(__spec__.name, "build_and_search", own)


CASES = {"cold": (cold, 10**7), "workers": (workers, 10**6), "large": (large, 10**8)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("rows", nargs="?", type=float)
    arguments = parser.parse_args()
    case, n_rows = CASES[arguments.case]
    with tempfile.TemporaryDirectory() as name:
        n_rows = int(arguments.rows or n_rows)
        show(f"{arguments.case}: {n_rows:,} rows", list(case(Path(name), n_rows)))
