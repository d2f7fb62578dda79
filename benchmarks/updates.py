"""Adding, filtering, searching a fragmented index and radius lookup: in process, on local disk, on one thread."""

import itertools
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.common import against, best_time, best_times, in_process, load, random_codes, show, texmex, timed
from benchmarks.scan import faiss_levels
from distimvh import ITQ, Index
from distimvh.cache import CACHE
from distimvh.index.kinds.hamming import radius as within

N = 1_000_000
FILTER_REPEATS = 15  # For us and for each of FAISS's settings, after one run to warm up.


def uuids(n: int, seed: int) -> pa.Array:
    rng = np.random.default_rng(seed)
    text = np.frombuffer(b"0123456789abcdef", np.uint8)[rng.integers(0, 16, (n, 36), np.uint8)]
    text[:, [8, 13, 18, 23]] = ord("-")
    return pa.Array.from_buffers(pa.large_string(), n, [None, pa.py_buffer(36 * np.arange(n + 1)), pa.py_buffer(text)])


def adding(folder: Path) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    hasher, seconds = ITQ(64, random_state=0).fit(rng.integers(0, 256, (2000, 32), np.uint8)), {}
    for n in (N, 10 * N):
        Index.build(rng.integers(0, 256, (n, 32), np.uint8), folder / f"{n}", hasher, items=uuids(n, 0))
    for seed, n in itertools.product(range(1, 8), (N, 10 * N)):
        rows, ids = rng.integers(0, 256, (10_000, 32), np.uint8), uuids(10_000, seed)
        CACHE.clear()  # As in a nightly job's fresh process.
        start = time.perf_counter()
        assert Index.open(folder / f"{n}", n_threads=1).add(rows, items=ids) == 10_000
        seconds.setdefault(n, []).append(time.perf_counter() - start)
    small, large = (float(np.median(times)) for times in seconds.values())
    return {"what": f"add 10,000 UUIDs to 10M ({large * 1e3:.0f} ms) over to 1M ({small * 1e3:.0f} ms)"} | against(
        large / small, ceiling=2
    )


def _groups() -> np.ndarray:
    return np.random.default_rng(2).integers(0, 100, N)


def faiss_filtered() -> tuple[float, list[list[int]]]:
    import faiss

    faiss.omp_set_num_threads(1)
    index, queries, eligible = faiss.IndexBinaryFlat(64), random_codes(256, 64, 1), _groups() == 7
    index.add(random_codes(N, 64, 0))
    bitmap, seconds = np.packbits(eligible, bitorder="little"), []
    for selector, index.use_heap in itertools.product(
        (faiss.IDSelectorBatch(np.flatnonzero(eligible)), faiss.IDSelectorBitmap(bitmap)), (False, True)
    ):
        params = faiss.SearchParameters(sel=selector)
        seconds.append(best_time(lambda params=params: index.search(queries, 10, params=params), FILTER_REPEATS))
    return min(seconds), index.search(queries, 10, params=params)[0].tolist()


def filtering(folder: Path) -> dict[str, Any]:
    index = Index.from_codes(
        random_codes(N, 64, 0), folder / "i", items={"id": uuids(N, 0), "group": _groups()}, n_threads=1
    )
    queries = random_codes(256, 64, 1)

    def search() -> Any:
        return index.search_codes(queries, 10, where=pc.field("group") == 7)

    ours = best_time(search, FILTER_REPEATS)
    theirs, distances = min(
        in_process(__spec__.name, "faiss_filtered", env={"FAISS_SIMD_LEVEL": level}) for level in faiss_levels()
    )
    assert search().hamming.tolist() == distances
    return {"what": f"1% filter: FAISS's selector ({theirs * 1e3:.0f} ms) over ours ({ours * 1e3:.1f} ms)"} | against(
        theirs / ours, 10
    )


def fragmented(folder: Path) -> dict[str, Any]:
    codes, queries = random_codes(N + 100_000, 64, 0), random_codes(256, 64, 1)
    worn = Index.from_codes(codes[:N], folder / "worn", n_threads=1)
    for start in range(N, len(codes), 1000):
        worn.add(codes[start : start + 1000])
    live = np.random.default_rng(2).random(len(codes)) >= 0.1
    worn.delete(rows=np.flatnonzero(~live))
    fresh = Index.from_codes(codes[live], folder / "fresh", n_threads=1)
    assert np.array_equal(
        worn.search_codes(queries, 100).rows, np.flatnonzero(live)[fresh.search_codes(queries, 100).rows]
    )
    slow, fast = best_times(
        lambda: worn.search_codes(queries, 100), lambda: fresh.search_codes(queries, 100), repeats=20
    )
    return {"what": f"100 adds and 10% deleted ({slow * 1e3:.1f} ms) over fresh ({fast * 1e3:.1f} ms)"} | against(
        slow / fast, ceiling=1.5
    )


def radius(folder: Path) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return _radius(folder, "Gaussian rows", *(16 * rng.standard_normal((n, 128), np.float32) for n in (N, 1000)))


def radius_dense(folder: Path) -> dict[str, Any]:
    return _radius(folder, "SIFT", load(texmex("base")), load(texmex("query"))[:1000])


def _radius(folder: Path, name: str, base: np.ndarray, asked: np.ndarray) -> dict[str, Any]:
    """The codes are of a million rows and nine noisy copies. Each query has three neighbours planted."""
    rng = np.random.default_rng(1)
    hasher = ITQ(64, random_state=0).fit(base[::30])
    codes = np.vstack(
        [hasher.encode(base + (copy > 0) * 16 * rng.standard_normal(base.shape, np.float32)) for copy in range(10)]
    )
    queries = hasher.encode(asked)
    for flips, rows in enumerate(rng.choice(len(codes), (3, 1000), replace=False)):
        codes[rows] = queries ^ np.packbits(rng.random((1000, 64)).argsort(axis=1) < flips, axis=1)
    index = Index.from_codes(codes, folder / "i", n_threads=1)
    index.within(codes[:1], 0)  # Compiles.
    shutil.rmtree(folder / "i/derived")
    CACHE.clear()
    building = timed(lambda: index.within(queries[:1], 2))
    size = sum(file.stat().st_size for file in folder.glob("i/derived/*/*"))
    tables, found = best_time(lambda: index.within(queries, 2)), index.within(queries, 2)
    with patch.object(within, "SCANNED_BYTES_PER_PROBE", 10**12):
        scan = min(best_time(lambda: index.within(queries, 2)), best_time(lambda: index.search_codes(queries, 1)))
        assert np.array_equal(found.rows, index.within(queries, 2).rows)
    facts = f"{len(found.rows):,} matches; built in {building:.1f} s, {size / 1e6:.0f} MB"
    what = f"radius 2 on 10M, {name}: scan ({scan * 1e3:.0f} ms) over tables ({tables * 1e3:.1f} ms; {facts})"
    return {"what": what} | against(scan / tables, 20)


if __name__ == "__main__":
    rows = []
    for case in (adding, filtering, fragmented, radius, radius_dense):
        if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name:
                rows.append(case(Path(name)))
    show("A living index, 64 bits", rows)
