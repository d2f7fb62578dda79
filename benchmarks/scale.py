"""Build and search from Zarr on Dask workers with memory_limit="1GiB": time per row, and memory.

Needs 17 GB of disk.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, best_time, in_process, peak_gib, random_codes, show, timed
from distimvh import Index, hamming_search, train
from distimvh.cache import CACHE
from distimvh.runners.connect import local_cluster
from distimvh.sources.formats.zarr_arrays import array_metadata

DIM, CHUNK = 128, 131_072
PASSES = 4  # The first ones over newly written gigabytes can be slower, so both the first and the best are shown.


def generate(path: Path, n_rows: int) -> None:
    """Random uint8 rows, in the layout that `convert` writes."""
    rng = np.random.default_rng(0)
    for number in range(-(-n_rows // CHUNK)):
        (path / f"c/{number}").mkdir(parents=True)
        rng.bit_generator.random_raw(CHUNK * DIM // 8).tofile(path / f"c/{number}/0")
    os.sync()
    (path / "zarr.json").write_text(json.dumps(array_metadata((n_rows, DIM), (CHUNK, DIM), np.dtype("u1"), [])))


def watch(client: Any) -> Any:
    """Returns a function that checks that no worker was paused or replaced, and gives their peak memory."""
    workers = set(client.nthreads())

    def check() -> float:
        peaks, facts = client.run(peak_gib), client.scheduler_info(n_workers=-1)["workers"]
        assert set(peaks) == workers, "a worker was replaced"
        assert all(peaks[name] * 2**30 < 0.8 * facts[name]["memory_limit"] for name in workers), "Dask pauses at 80%"
        return max(peaks.values())

    return check


def measure(folder: str, n_rows: int, n_workers: int) -> dict[str, Any]:
    corpus, queries = Path(folder, "corpus.zarr"), np.random.default_rng(1).integers(0, 256, (1024, DIM), np.uint8)
    with (
        local_cluster(n_workers, "1GiB", threads_per_worker=1) as client,
        tempfile.TemporaryDirectory(dir=folder) as out,
    ):
        check = watch(client)
        Index.build(queries, f"{out}/warm", f"{folder}/model.npz", shard_rows=64, client=client).search(queries)
        times = []
        for path in (f"{out}/{number}" for number in range(PASSES)):
            build = timed(partial(Index.build, corpus, path, f"{folder}/model.npz", client=client))
            index = Index.open(path, client=client)
            times.append((build, timed(partial(index.search, queries, 100))))
        build, search = min(times, key=sum)
        hits = index.search(queries[:64], 10, rerank=200)
        row = {"rows": n_rows, "workers": n_workers, "build_s": build, "search_s": search}
        row |= {"ns_per_row": 1e9 * (build + search) / n_rows, "first_pass_ns": 1e9 * sum(times[0]) / n_rows}
        row |= {"worker_GiB": check(), "driver_GiB": peak_gib()}
        assert np.array_equal(hits.rows, Index.open(path).search(queries[:64], 10, rerank=200).rows)
    return row


def wide(folder: Path) -> list[dict[str, Any]]:
    """The size of GIST1M, through imh and imvh."""
    rng, rows = np.random.default_rng(0), []
    labels, centres = rng.integers(0, 20, 10**6), rng.standard_normal((20, 960), np.float32)
    noise, X = (
        3 * rng.standard_normal((50_000, 960), np.float32),
        np.lib.format.open_memmap(folder / "x.npy", "w+", "f4", (10**6, 960)),
    )
    for start in range(0, len(X), len(noise)):
        X[start : start + len(noise)] = centres[labels[start : start + len(noise)]] + noise
    text = centres[labels, :32] + rng.standard_normal((10**6, 32), np.float32)
    with local_cluster(2, "1GiB") as client:
        check = watch(client)
        for method, data, view, queries in (
            ("imh", X, None, X[:256]),
            ("imvh", {"image": X, "text": text}, "image", text[:256]),
        ):
            model, path = folder / f"{method}.npz", folder / method
            training = timed(partial(train, data, method, labels=view and labels, sample=20_000, output=model))
            build = timed(partial(Index.build, folder / "x.npy", path, model, view=view, client=client))
            hits = Index.open(path, client=client).search(queries, 100, view=view and "text")
            rows.append(
                {
                    "method": method,
                    "train_s": training,
                    "build_s": build,
                    "precision@100": np.mean(labels[hits.rows] == labels[:256, None]),
                    "worker_GiB": check(),
                }
            )
    return rows


def billion(folder: Path) -> list[dict[str, Any]]:
    """Ten batches of the same random codes, each under its own mask, so that the exact answer is cheap to know."""
    codes, queries, masks = (
        random_codes(10**8, 64, 0).view(np.uint64),
        random_codes(256, 64, 1),
        random_codes(10, 64, 2),
    )
    batches = ((codes ^ mask).view(np.uint8) for mask in masks.view(np.uint64))
    index = Index.from_codes(next(batches), folder / "i")
    for batch in batches:
        index.add(batch)
    parts = [hamming_search(codes.view(np.uint8), queries ^ mask, 100) for mask in masks]
    keys = np.hstack([hits.hamming * np.int64(10**9) + hits.rows + number * 10**8 for number, hits in enumerate(parts)])
    with local_cluster(2, "1GiB") as client:
        check, index, seconds = watch(client), Index.open(folder / "i", client=client), {}
        for name in ("first_search_s", "second_search_s"):
            started = time.perf_counter()
            assert np.array_equal(index.search_codes(queries, 100).rows, np.sort(keys)[:, :100] % 10**9)
            seconds[name] = time.perf_counter() - started
        return [{"rows": len(index)} | seconds | {"worker_GiB": check()}]


def shards(folder: Path) -> list[dict[str, Any]]:
    """Shards so small that only the overhead is left."""
    np.save(folder / "codes.npy", codes := random_codes(10**6, 64, 0))
    with local_cluster(2, "1GiB") as client:
        build = timed(lambda: Index.from_codes(folder / "codes.npy", folder / "i", shard_rows=100, client=client))
        CACHE.clear()
        opening = timed(lambda: Index.open(folder / "i")._handle.snapshot.shards)
        index = Index.open(folder / "i", client=client)
        search = best_time(lambda: index.search_codes(codes[:1]), 2)
    sizes = {
        f"{name}_bytes": next(folder.glob(pattern)).stat().st_size
        for name, pattern in (("manifest", "i/manifests/*"), ("segment", "i/*/*/segment.json"))
    }
    return [
        {"build_s": build, "open_s": opening, "search_s": search, "delete_s": timed(lambda: index.delete(rows=[0]))}
        | sizes
    ]


def growth(folder: Path) -> list[dict[str, Any]]:
    rows = []
    for millions in (1, 10, 100):
        generate(folder / "corpus.zarr", millions * 10**6)
        train(folder / "corpus.zarr", "itq", 64, sample=2000, output=folder / "model.npz", overwrite=True)
        rows += [
            in_process(__spec__.name, "measure", folder, millions * 10**6, n)
            for n in ((1, 2) if millions == 10 else (2,))
        ]
        shutil.rmtree(folder / "corpus.zarr")
    _, one, two, hundred = (row["ns_per_row"] for row in rows)
    show(
        "Ratios",
        [
            {"what": "two workers over one, 10M"} | against(one / two, 1.7),
            {"what": "time per row, 100M over 10M"} | against(hundred / two, ceiling=1.15),
        ],
    )
    return rows


PARTS = {
    growth: "ITQ, 64 bits, d=128 uint8; 1,024 queries, k=100",
    wide: "1M × 960 float32, 64 bits, trained on 20,000 rows",
    billion: "An exact search of 10⁹ 64-bit codes; 256 queries, k=100",
    shards: "10,000 shards",
}

if __name__ == "__main__":
    for part, title in PARTS.items():
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name:
                show(title, part(Path(name)))
