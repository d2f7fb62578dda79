"""`graph` and `duplicates` into folders, on Dask workers of 1 GiB: how they scale, and what a `kill -9` costs."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from pyarrow import parquet

from benchmarks.cells_at_scale import generate
from benchmarks.common import in_process, peak_gib, show, timed
from benchmarks.scale import watch
from distimvh import Index
from distimvh.runners.connect import local_cluster

Rows = Iterator[dict[str, Any]]
LIMIT = 20.0
JOBS = {"graph": ["-k", "15"], "duplicates": ["--max-distance", str(LIMIT)]}


def run_jobs(path: str, n_workers: int) -> dict[str, Any]:
    """No worker may be paused or replaced."""
    with local_cluster(n_workers, "1GiB", threads_per_worker=1) as client, tempfile.TemporaryDirectory() as out:
        check, index = watch(client), Index.open(path, client=client)
        graph = timed(lambda: index.graph(15, output=f"{out}/graph/"))
        duplicates = timed(lambda: index.duplicates(LIMIT, output=f"{out}/duplicates/"))
        assert sum(parquet.read_metadata(part).num_rows for part in parts(Path(out, "graph"))) == 15 * len(index)
        return {"graph_s": graph, "duplicates_s": duplicates, "worker_GiB": check(), "driver_GiB": peak_gib()}


def scale(folder: Path, n_rows: int) -> Rows:
    for size, counts in ((n_rows // 10, (1, 2)), (n_rows, (2,))):
        Index.build(generate(folder / f"{size}.zarr", size), path := folder / f"{size}.idx")
        for n_workers in counts:
            yield {"rows": size, "workers": n_workers} | in_process(__spec__.name, "run_jobs", path, n_workers)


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
    for job, options in JOBS.items():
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


CASES = {"scale": (scale, 10**7), "kills": (kills, 10**6)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("rows", nargs="?", type=float)
    arguments = parser.parse_args()
    case, n_rows = CASES[arguments.case]
    with tempfile.TemporaryDirectory() as name:
        show(arguments.case, list(case(Path(name), int(arguments.rows or n_rows))))
