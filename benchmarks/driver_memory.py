"""The driver's peak memory in each command on rows with UUIDs, at two sizes. Two Dask workers do the work.

Arguments: the two numbers of rows (5M and 50M), and the items' format (parquet or csv).
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.common import against, in_process, peak_gib, show
from benchmarks.updates import uuids
from distimvh import ITQ, Index, evaluate
from distimvh.runners.connect import local_cluster

COMMANDS = ("build", "upsert", "compact", "evaluate")
DIM, BLOCK_ROWS, N_QUERIES = 8, 500_000, 16


def _items(n: int, start: int, edition: int) -> pa.Table:
    size = min(BLOCK_ROWS, n - start)
    return pa.table({"id": uuids(size, start), "number": edition * n + start + np.arange(size)})


def _write_inputs(folder: Path, n: int, kind: str) -> None:
    """Vectors, and two editions of the items with the same ids."""
    rng = np.random.default_rng(0)
    vectors = np.lib.format.open_memmap(folder / "base.npy", "w+", np.uint8, (n, DIM))
    for start in range(0, n, BLOCK_ROWS):
        vectors[start : start + BLOCK_ROWS] = rng.integers(0, 256, (min(BLOCK_ROWS, n - start), DIM), np.uint8)
    ITQ(DIM, random_state=0).fit(np.array(vectors[:2000])).save(folder / "model.npz")
    np.save(folder / "queries.npy", vectors[:N_QUERIES])
    writer = parquet.ParquetWriter if kind == "parquet" else csv.CSVWriter
    for edition in range(2):
        with writer(folder / f"items-{edition}.{kind}", _items(1, 0, 0).schema) as file:
            for start in range(0, n, BLOCK_ROWS):
                file.write_table(_items(n, start, edition))


def run_command(command: str, name: str, n: int, kind: str) -> tuple[float, float]:
    """Its peak memory in GiB, and its seconds."""
    folder, path = Path(name), Path(name) / "index"
    with local_cluster(2, threads_per_worker=1) as client:
        start = time.perf_counter()
        if command == "build":
            Index.build(
                folder / "base.npy", path, folder / "model.npz", items=folder / f"items-0.{kind}", client=client
            )
        elif command == "upsert":
            Index.open(path, client=client).add(folder / "base.npy", items=folder / f"items-1.{kind}", upsert=True)
        elif command == "compact":
            index = Index.open(path, client=client)
            index.delete(rows=n + np.arange(N_QUERIES, n, n // 1000))  # So that every shard is rewritten.
            index.compact()
        else:
            scores = evaluate(path, folder / "queries.npy", n_neighbors=1, k=n // 20, client=client)
            assert scores.recall_at[n // 20] == 1  # Each query is a row, and about n / 256 rows share its code.
        return peak_gib(), time.perf_counter() - start


def _check(path: Path, command: str, n: int) -> None:
    index = Index.open(path)
    n_deleted = 0 if command in ("build", "upsert") else len(range(N_QUERIES, n, n // 1000))
    assert len(index) == n - n_deleted
    edition = int(command != "build")
    expected = _items(n, (n - 1) // BLOCK_ROWS * BLOCK_ROWS, edition).slice(1, 3)
    assert index.get(ids=expected["id"].to_pylist()).items["number"].to_pylist() == expected["number"].to_pylist()


def measure(n: int, kind: str) -> list[tuple[float, float]]:
    figures = []
    with tempfile.TemporaryDirectory() as name:
        _write_inputs(Path(name), n, kind)
        for command in COMMANDS:
            figures.append(in_process(__spec__.name, "run_command", command, name, n, kind))
            _check(Path(name) / "index", command, n)
    return figures


def compare(few: int, many: int, kind: str) -> list[dict[str, Any]]:
    return [
        {"command": command, f"GiB at {few:,}": small, f"GiB at {many:,}": large, f"s at {many:,}": seconds}
        | against(large / small, ceiling=1.5)
        for command, (small, _), (large, seconds) in zip(COMMANDS, measure(few, kind), measure(many, kind), strict=True)
    ]


if __name__ == "__main__":
    few, many = (int(float(size)) for size in sys.argv[1:3] or (5e6, 5e7))
    kind = sys.argv[3] if sys.argv[3:] else "parquet"
    show(f"The driver's peak memory, with UUIDs from {kind}", compare(few, many, kind))
