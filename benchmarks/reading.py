"""How the cost of reading grows with row groups, item columns and parts, and what a cold query takes from S3."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from benchmarks.common import against, best_times, in_process, show, timed
from distimvh import ITQ, Index, open_vectors
from distimvh.cache import CACHE
from distimvh.locations import locate
from tests.faults.s3 import Proxy, bucket

DIM, GROUP_ROWS, N_PARTS, LATENCY, DEPTH = 128, 40, 100, 0.02, 100
VECTORS = np.random.default_rng(0).standard_normal((100_000, DIM), np.float32)
Rows = Iterator[dict[str, Any]]


def _table(vectors: np.ndarray) -> pa.Table:
    offsets = DIM * np.arange(len(vectors) + 1, dtype=np.int32)
    return pa.table({"id": np.arange(len(vectors)), "embedding": pa.ListArray.from_arrays(offsets, vectors.ravel())})


def _upload(path: Path) -> str:
    for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        locate(f"s3://bucket/{file.relative_to(path.parent)}").write(file.read_bytes())
    return f"s3://bucket/{path.name}"


def _read_cold(path: Path) -> np.ndarray:
    CACHE.clear()
    return open_vectors(path).load()


def row_groups(folder: Path) -> Rows:
    reads = []
    for n_groups in (250, 2500):
        path, vectors = folder / f"{n_groups}.parquet", VECTORS[: n_groups * GROUP_ROWS]
        pq.write_table(_table(vectors), path, row_group_size=GROUP_ROWS, use_dictionary=False)
        assert np.array_equal(_read_cold(path), vectors)
        reads.append(partial(_read_cold, path))
    few, many = best_times(*reads, repeats=3)
    yield {"case": "2,500 row groups over 250", "cost": f"{many:.2f} s"} | against(many / few, ceiling=12)


def _filter_cold(path: Path) -> None:
    CACHE.clear()
    hits = Index.open(path).search(VECTORS[:1], 10, where="c7=10")
    assert (hits.rows % 10 == 3).all()


def _get_cold(path: Path) -> None:
    CACHE.clear()
    items = Index.open(path).get(ids=["13"]).items
    assert items["c7"].to_pylist() == [10]


def item_columns(folder: Path, hasher: ITQ) -> Rows:
    rows, paths = np.arange(2000), []
    for n_columns in (100, 1000):
        items = pa.table({"id": rows} | {f"c{number}": rows % 10 + number for number in range(n_columns)})
        paths.append(folder / f"{n_columns}.idx")
        Index.build(VECTORS[: len(rows)], paths[-1], hasher, items=items)
    for name, job in (("filter", _filter_cold), ("get", _get_cold)):
        few, many = best_times(*(partial(job, path) for path in paths), repeats=3)
        case = f"{name}, 1,000 item columns over 100"
        yield {"case": case, "cost": f"{many:.2f} s"} | against(many / few, ceiling=12)


def seconds_to_open(url: str, warm_up: str) -> float:
    """In a process of its own, so that it does not share an interpreter with the server."""
    open_vectors(warm_up)
    sources = []
    seconds = timed(lambda: sources.append(open_vectors(url)))
    assert sources[0].shape == VECTORS.shape and np.array_equal(sources[0].load(990, 1010), VECTORS[990:1010])
    return seconds


def remote_parts(folder: Path, proxy: Proxy) -> Rows:
    (parts := folder / "parts").mkdir()
    for number, vectors in enumerate(np.split(VECTORS, N_PARTS)):
        pq.write_table(_table(vectors), parts / f"part-{number}.parquet", use_dictionary=False)
    url, warm_up = _upload(parts), _upload(parts / "part-0.parquet")
    proxy.requests.clear()
    proxy.fault = lambda method, path: time.sleep(LATENCY)
    seconds = min(in_process(__spec__.name, "seconds_to_open", url, warm_up) for _ in range(3))
    proxy.fault = lambda method, path: None
    case = f"seconds to open {N_PARTS} Parquet parts at {1000 * LATENCY:g} ms"
    yield {"case": case, "cost": f"{len(proxy.requests) // 3} requests"} | against(seconds, ceiling=2)


def cold_rerank(folder: Path, proxy: Proxy, hasher: ITQ) -> Rows:
    np.save(folder / "v.npy", VECTORS)
    zarr.create_array(folder / "rows.zarr", data=VECTORS, chunks=(10_000, DIM), compressors=None)
    zarr.create_array(folder / "default.zarr", data=VECTORS, compressors=None)
    expected = Index.build(VECTORS, folder / "local.idx", hasher).search(VECTORS[:1], 10, rerank=DEPTH)
    for name in ("v.npy", "rows.zarr", "default.zarr"):
        Index.build(_upload(folder / name), path := folder / f"{name}.idx", hasher)
        CACHE.clear()
        proxy.bytes_sent = 0
        hits = Index.open(path).search(VECTORS[:1], 10, rerank=DEPTH)
        assert np.array_equal(hits.rows, expected.rows) and np.array_equal(hits.distances, expected.distances)
        case, ratio = f"bytes from {name} over the candidates'", proxy.bytes_sent / VECTORS[:DEPTH].nbytes
        yield {"case": case, "cost": f"{proxy.bytes_sent:,} bytes"} | against(ratio, ceiling=10)


def main() -> None:
    hasher = ITQ(64, random_state=0).fit(VECTORS[:2000])
    with tempfile.TemporaryDirectory() as name, bucket() as proxy:
        folder = Path(name)
        rows = [*row_groups(folder), *item_columns(folder, hasher)]
        rows += [*remote_parts(folder, proxy), *cold_rerank(folder, proxy, hasher)]
    show(f"Reading, d={DIM} float32; S3 is moto on loopback, and a cold query re-ranks {DEPTH} rows", rows)


if __name__ == "__main__":
    main()
