"""How the time and peak memory of convert and build grow from 1M to 10M rows, in each streamed format."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import in_process, peak_gib, show, timed

DIM, STEP = 64, 1_000_000


def _blocks(n_rows: int) -> Iterator[np.ndarray]:
    block = np.random.default_rng(0).standard_normal((STEP, DIM), np.float32)
    return (block for _ in range(n_rows // STEP))


def write(path: Path, n_rows: int) -> None:
    if path.suffix == ".parquet":
        with pq.ParquetWriter(path, pa.schema({"v": pa.list_(pa.float32())}), use_dictionary=False) as writer:
            for block in _blocks(n_rows):
                writer.write_table(
                    pa.table({"v": pa.ListArray.from_arrays(DIM * np.arange(STEP + 1, dtype="i4"), block.ravel())})
                )
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset("train", (n_rows, DIM), "f4", chunks=(10_000, DIM))
            for number, block in enumerate(_blocks(n_rows)):
                dataset[number * STEP : (number + 1) * STEP] = block
    else:
        with path.open("wb") as file:
            if path.suffix == ".npy":
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "<f4", "fortran_order": False, "shape": (n_rows, DIM)}
                )
            for block in _blocks(n_rows):
                (block if path.suffix == ".npy" else np.insert(block.view("i4"), 0, DIM, axis=1)).tofile(file)


def measure(job: str, source: str, out: str) -> tuple[float, float]:
    import distimvh

    sample = np.random.default_rng(0).standard_normal((1000, DIM), np.float32)
    hasher = distimvh.ITQ(64, random_state=0).fit(sample)
    seconds = timed(
        lambda: distimvh.convert(source, out) if job == "convert" else distimvh.Index.build(source, out, hasher)
    )
    shutil.rmtree(out)
    return seconds, peak_gib()


def main() -> None:
    rows = []
    for suffix in (".fvecs", ".npy", ".h5", ".parquet"):
        results: dict[str, list[tuple[float, float]]] = {"build": [], "convert": []}
        for n_rows in (STEP, 10 * STEP):
            with tempfile.TemporaryDirectory() as folder:
                write(source := Path(folder, f"v{suffix}"), n_rows)
                with source.open("rb") as file:
                    os.fsync(file)  # Or the first job would wait for this file's own flush.
                for job, found in results.items():
                    found.append(
                        min(in_process(__spec__.name, "measure", job, source, f"{folder}/out") for _ in range(2))
                    )
        for job, ((small, low), (large, high)) in results.items():
            met = "yes" if large <= 12 * small and high <= 1.2 * low else "NO"
            rows.append(
                {
                    "format": suffix,
                    "job": job,
                    "s_at_10M": large,
                    "time_ratio": large / small,
                    "GiB_at_10M": high,
                    "RSS_ratio": high / low,
                    "met": met,
                }
            )
    show(f"10M rows over 1M, d={DIM} float32, all cores; the ceilings are 12 and 1.2", rows)


if __name__ == "__main__":
    main()
