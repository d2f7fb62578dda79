"""`nearest` on generated, clustered rows: how its costs follow the rows, the workers and the caches.

CPU time is summed over the driver, which holds the scheduler, and the workers. Each figure is printed as it comes.
With --folder, `large` keeps its corpus, its index and its figures there, and goes on after the last finished step. It
needs 310 bytes of disk a row, and up to 490 during the build.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from pyarrow import parquet

from benchmarks.common import against, in_process, peak_gib, recall, show, timed
from benchmarks.corpus import COPY_DISTANCE, clustered, generate, planted, read_rows
from benchmarks.scale import CHUNK, watch
from distimvh import Index
from distimvh.cache import CACHE
from distimvh.locations import locate
from distimvh.runners.connect import local_cluster
from tests.faults import s3

Rows = Iterator[dict[str, Any]]
_N_QUERIES, _N_CHECKED, _N_ADDED, _N_DELETED = 100_000, 200, 100_000, 1000
_WARM_ROWS = 150_000
_JOBS = {"graph": ["-k", "15"], "duplicates": ["--max-distance", str(COPY_DISTANCE)]}


def build(folder: Path, client: Any) -> None:
    Index.build(folder / "corpus.zarr", folder / "index", client=client)


def search(folder: Path, client: Any) -> None:
    Index.open(folder / "index", client=client).search(folder / "queries.npy", 10, output=f"{folder}/search/")


def graph(folder: Path, client: Any) -> None:
    Index.open(folder / "index", client=client).graph(15, output=f"{folder}/graph/")


def add(folder: Path, client: Any) -> None:
    Index.open(folder / "index", client=client).add(folder / "added.npy")


def delete(folder: Path, client: Any) -> None:
    """Delete some of the added rows."""
    index = Index.open(folder / "index", client=client)
    assert index.delete(rows=len(index) - _N_ADDED + np.arange(_N_DELETED)) == _N_DELETED


def duplicates(folder: Path, client: Any) -> None:
    Index.open(folder / "index", client=client).duplicates(COPY_DISTANCE, output=f"{folder}/duplicates/")


_STEPS: dict[str, Callable[[Path, Any], None]] = {
    step.__name__: step for step in (build, search, graph, add, delete, duplicates)
}


def prepared(folder: Path, n_rows: int) -> Path:
    """Write the steps' inputs into `folder`, unless they are there."""
    generate(folder / "corpus.zarr", n_rows)
    for name, size, seed in (("queries.npy", _N_QUERIES, 0), ("added.npy", _N_ADDED, 10**9)):
        if not (folder / name).exists():
            np.save(folder / name, clustered(size, seed))
    return folder


def run_step(step: str, folder: str, n_workers: int, is_warm: bool, steps: Any = _STEPS) -> dict[str, float]:
    """Measure one step on new workers of 2 GiB, none of which may be paused or replaced.

    If `is_warm`, the workers first do that step on a small corpus, so that imports and loading kernels do not count.
    """
    with local_cluster(n_workers, "2GiB", threads_per_worker=1) as client:
        check = watch(client)
        if is_warm:
            for address in client.nthreads():
                client.submit(_warm_up, step, workers=[address], pure=False).result()
            _warm_up(step, client)
        workers, driver = sum(client.run(time.process_time).values()), time.process_time()
        seconds = timed(lambda: steps[step](Path(folder), client))
        driver, workers = time.process_time() - driver, sum(client.run(time.process_time).values()) - workers
        times = {"wall_s": seconds, "cpu_s": driver + workers, "driver_share": driver / (driver + workers)}
        return times | {"worker_GiB": check(), "driver_GiB": peak_gib()}


def _warm_up(step: str, client: Any = None) -> None:
    with tempfile.TemporaryDirectory() as name:
        build(prepared(Path(name), _WARM_ROWS), client)
        if step != "build":
            _STEPS[step](Path(name), client)
    CACHE.clear()


def measured(step: str, folder: Path, n_rows: int, n_workers: int, *, is_warm: bool = True) -> dict[str, float]:
    """Run a step with a driver of its own, check and remove its results, and print its figures."""
    figures = in_process(__spec__.name, "run_step", step, folder, n_workers, is_warm)
    if step == "search":
        figures["recall"] = sample_recall(folder, n_rows)
    elif step == "duplicates":
        figures["recall"] = copies_found(folder, n_rows)
    elif step == "graph":
        assert sum(parquet.read_metadata(part).num_rows for part in parts(folder / step)) == 15 * n_rows
    shutil.rmtree(folder / step, ignore_errors=True)
    shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
    print(f"{step}, {n_rows:,} rows, {n_workers} workers: {shown}", flush=True)
    return figures


def sample_recall(folder: Path, n_rows: int) -> float:
    """The recall of the first queries' hits, by brute force. These sums of bytes are exact in float32."""
    queries = np.load(folder / "queries.npy")[:_N_CHECKED].astype(np.float32) - 128
    scores, truth = np.full((_N_CHECKED, 10), np.inf), np.zeros((_N_CHECKED, 10), np.int64)
    for start in range(0, n_rows, CHUNK):
        rows = read_rows(folder / "corpus.zarr", start, min(CHUNK, n_rows - start)).astype(np.float32) - 128
        new = -2 * queries @ rows.T
        new += np.einsum("ij,ij->i", rows, rows)
        for query in np.flatnonzero(new.min(axis=1) < scores[:, -1]):
            better = np.flatnonzero(new[query] < scores[query, -1])
            both = np.r_[scores[query], new[query, better]]
            best = np.argsort(both, kind="stable")[:10]
            scores[query], truth[query] = both[best], np.r_[truth[query], start + better][best]
    hits = parquet.read_table(folder / "search", columns=["row"], filters=[("query", "<", _N_CHECKED)])
    return recall(hits["row"].to_numpy().reshape(_N_CHECKED, 10), truth)


def copies_found(folder: Path, n_rows: int) -> float:
    """The share of the planted copies that were dropped. Almost no other row may have been."""
    dropped, copies = parquet.read_table(folder / "duplicates")["row"].to_numpy(), planted(n_rows)
    n_found = int(np.isin(dropped, copies).sum())
    assert len(dropped) - n_found <= len(copies) // 100
    return n_found / len(copies)


def growth(folder: Path, n_rows: int) -> Rows:
    ceilings, seconds = {"build": 12, "duplicates": 13, "graph": 15}, {}
    for size in (n_rows // 10, n_rows):
        own = prepared(folder / str(size), size)
        for step in ceilings:
            seconds[step, size] = measured(step, own, size, 2)["cpu_s"]
        shutil.rmtree(own)
    for step, ceiling in ceilings.items():
        ratio = seconds[step, n_rows] / seconds[step, n_rows // 10]
        yield {"what": f"{step}: CPU time over that of a tenth of the rows"} | against(ratio, ceiling=ceiling)


def workers(folder: Path, n_rows: int) -> Rows:
    steps, figures = ("build", "search", "graph"), {}
    for n_workers in (1, 8):
        for step in steps:
            figures[step, n_workers] = measured(step, prepared(folder, n_rows), n_rows, n_workers)
        shutil.rmtree(folder / "index")
    for step in steps:
        one, eight = figures[step, 1], figures[step, 8]
        ratio = eight["cpu_s"] / one["cpu_s"]
        yield {"what": f"{step}: CPU time of eight workers over one's"} | against(ratio, ceiling=1.3)
        yield {"what": f"{step}: the driver's share of it"} | against(eight["driver_share"], ceiling=0.03)


def reads(folder: Path, n_rows: int) -> Rows:
    """One thread, whose cache is a quarter of the index."""
    build(prepared(folder, n_rows), None)
    size = sum(file.stat().st_size for file in (folder / "index").rglob("*") if file.is_file())
    _warm_up("graph")
    CACHE.max_bytes = size // 4
    before = psutil.Process().io_counters().read_chars
    Index.open(folder / "index", n_threads=1).graph(15, output=f"{folder}/graph/")
    read = psutil.Process().io_counters().read_chars - before
    yield {"what": "bytes that graph reads, over the index's"} | against(read / size, ceiling=4)


def large(folder: Path, n_rows: int) -> Rows:
    """The smaller corpus goes first, and is removed before the larger is made."""
    steps, few, log = ("build", "search", "add", "delete", "duplicates"), n_rows // 10, folder / "figures.json"
    figures = json.loads(log.read_text()) if log.exists() else {}
    for size in (few, n_rows):
        for step in (step for step in steps if f"{step} {size}" not in figures):
            figures[f"{step} {size}"] = measured(step, prepared(folder / str(size), size), size, 2, is_warm=False)
            log.write_text(json.dumps(figures, indent=1))
        shutil.rmtree(folder / str(few), ignore_errors=True)
    for step in steps:
        small, own = figures[f"{step} {few}"], figures[f"{step} {n_rows}"]
        what = f"{step}, in {own['wall_s']:.0f} s: the driver's memory over that at a tenth of the rows"
        yield {"what": what} | against(own["driver_GiB"] / small["driver_GiB"], ceiling=1.2)
        if "recall" in own:
            yield {"what": f"{step}: recall"} | against(own["recall"], floor=0.93 if step == "search" else 0.99)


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


def parts(folder: Path) -> dict[Path, int]:
    return {part: part.stat().st_mtime_ns for part in sorted(folder.glob("part-*.parquet"))}


def interrupt(command: list[str], victim: str, seconds: float) -> None:
    """Kill the driver with its workers, or else its busiest worker, whose loss the job must survive."""
    driver = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    time.sleep(seconds)
    with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):  # It may have finished.
        if victim == "driver":
            os.killpg(driver.pid, signal.SIGKILL)
        elif children := psutil.Process(driver.pid).children(recursive=True):
            max(children, key=lambda child: child.cpu_times().user).kill()
    assert driver.wait() == 0 or victim == "driver"


def kills(folder: Path, n_rows: int) -> Rows:
    Index.build(generate(folder / "corpus.zarr", n_rows), folder / "index")
    rng = np.random.default_rng(0)
    for job, options in _JOBS.items():
        command = [sys.executable, "-m", "distimvh", job, str(folder / "index"), *options, "--workers", "2", "-o"]
        whole = timed(lambda: subprocess.run([*command, f"{folder}/{job}/"], check=True, capture_output=True))  # noqa: B023
        for victim in ("driver", "worker"):
            output, share = folder / f"{job}-{victim}", rng.uniform(0.5, 0.8)
            interrupt([*command, f"{output}/"], victim, share * whole)
            before = parts(output)
            subprocess.run([*command, f"{output}/"], check=True, capture_output=True)
            assert before.items() <= parts(output).items()
            assert parquet.read_table(output).equals(parquet.read_table(folder / job))
            yield {"job": job, "killed": victim, "at": share, "parts kept": len(before), "of": len(parts(output))}


CASES = {
    "growth": (growth, 10**7),
    "workers": (workers, 10**6),
    "reads": (reads, 10**7),
    "large": (large, 10**8),
    "cold": (cold, 10**7),
    "kills": (kills, 10**6),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("rows", nargs="?", type=float)
    parser.add_argument("--folder", type=Path, help="where to work, in place of a temporary folder")
    arguments = parser.parse_args()
    case, n_rows = CASES[arguments.case]
    if case in (growth, large) and (arguments.rows or n_rows) < 10 * CHUNK:
        parser.error(f"a tenth of the rows must hold some copies; give at least {10 * CHUNK:,}")
    with tempfile.TemporaryDirectory() as name:
        n_rows, folder = int(arguments.rows or n_rows), (arguments.folder or Path(name)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        show(f"{arguments.case}: {n_rows:,} rows", list(case(folder, n_rows)))
