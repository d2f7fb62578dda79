"""Convert, train ITQ, build, search and re-rank a corpus on two Dask workers, against FAISS, Dask and Zarr.

Both sides get the same running cluster, 128 bits, 32,768 training rows, the corpus's queries and 2,000 candidates.
Arguments: `sift`, `gist` or, by default, both.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.common import against, blas_kernels, in_process, load, recall, show, texmex
from benchmarks.scan import faiss_levels
from distimvh.runners.connect import local_cluster

BITS, SAMPLE, DEPTH, CHUNK = 128, 32_768, 2000, 62_500
CORPORA = {"sift": ("DISTIMVH_SIFT", 2), "gist": ("DISTIMVH_GIST", 1)}  # The variable, and the number of runs.
WARM_ROWS = 10_000


def _vectors(path: Path) -> np.ndarray:
    raw = np.memmap(path, np.float32, "r")
    return raw.reshape(-1, 1 + int(raw[:1].view(np.int32)[0]))[:, 1:]


def _faiss() -> Any:
    import faiss

    faiss.omp_set_num_threads(1)
    return faiss


def _copy(source: Path, folder: str, start: int) -> None:
    zarr.open_array(f"{folder}/base")[start : start + CHUNK] = _vectors(source)[start : start + CHUNK]


def _encode(folder: str, model: np.ndarray, start: int) -> None:
    rows = zarr.open_array(f"{folder}/base", mode="r")[start : start + CHUNK]
    zarr.open_array(f"{folder}/codes")[start : start + CHUNK] = _faiss().deserialize_index(model).sa_encode(rows)


def _search(folder: str, model: np.ndarray, queries: np.ndarray, use_heap: bool) -> np.ndarray:
    """Each worker takes half the queries and holds the whole corpus, which is the fastest split at this size."""
    faiss, base = _faiss(), zarr.open_array(f"{folder}/base", mode="r")[:]
    index = faiss.IndexBinaryFlat(BITS)
    index.add(zarr.open_array(f"{folder}/codes", mode="r")[:])
    index.use_heap = use_heap
    candidates = index.search(faiss.deserialize_index(model).sa_encode(queries), DEPTH)[1]
    distances, pointer = np.empty(candidates.shape, np.float32), faiss.swig_ptr
    faiss.fvec_L2sqr_by_idx(
        pointer(distances), pointer(queries), pointer(base), pointer(candidates), base.shape[1], *candidates.shape
    )
    return np.take_along_axis(candidates, np.argpartition(distances, 10, axis=1)[:, :10], axis=1)


def glued(client: Any, source: Path, folder: str, queries: np.ndarray, use_heap: bool) -> np.ndarray:
    import faiss

    X = _vectors(source)
    starts = range(0, len(X), CHUNK)
    zarr.create_array(f"{folder}/base", shape=X.shape, chunks=(CHUNK, X.shape[1]), dtype="f4", compressors=None)
    client.gather([client.submit(_copy, source, folder, start) for start in starts])
    itq = faiss.index_factory(X.shape[1], f"ITQ{BITS},LSH")
    itq.train(X[np.sort(np.random.default_rng(0).choice(len(X), min(SAMPLE, len(X)), replace=False))])
    model = faiss.serialize_index(itq)
    zarr.create_array(
        f"{folder}/codes", shape=(len(X), BITS // 8), chunks=(CHUNK, BITS // 8), dtype="u1", compressors=None
    )
    client.gather([client.submit(_encode, folder, model, start) for start in starts])
    return np.vstack(
        client.gather([client.submit(_search, folder, model, half, use_heap) for half in np.array_split(queries, 2)])
    )


def ours(client: Any, source: Path, folder: str, queries: np.ndarray, _: bool) -> np.ndarray:
    from distimvh import Index, convert, train

    convert(source, base := f"{folder}/base", client=client)
    index = Index.build(base, f"{folder}/index", train(base, "itq", BITS, sample=SAMPLE), client=client)
    return index.search(queries, 10, rerank=DEPTH).rows


def _cpu_seconds(client: Any) -> float:
    """The CPU time of the driver and the workers so far."""
    return time.process_time() + sum(client.run(time.process_time).values())


def measure(side: str, use_heap: bool, corpus: str) -> tuple[float, float, float]:
    """The seconds, CPU seconds and recall of the fastest run. A small job comes first, to import and compile."""
    job, (variable, n_runs) = globals()[side], CORPORA[corpus]
    source, truth = texmex("base", variable), load(texmex("groundtruth", variable))
    queries, runs = np.ascontiguousarray(load(texmex("query", variable))), []
    with local_cluster(2) as client:
        with tempfile.TemporaryDirectory() as folder:
            small = Path(folder, "small.fvecs")
            np.fromfile(source, np.float32, WARM_ROWS * (1 + queries.shape[1])).tofile(small)
            job(client, small, folder, queries[:200], use_heap)
        for _ in range(n_runs):
            with tempfile.TemporaryDirectory() as folder:
                cpu, started = _cpu_seconds(client), time.perf_counter()
                rows = job(client, source, folder, queries, use_heap)
                runs.append((time.perf_counter() - started, _cpu_seconds(client) - cpu, recall(rows, truth)))
    return min(runs)


def scan_seconds(use_heap: bool) -> float:
    from benchmarks.common import best_time, random_codes

    index = _faiss().IndexBinaryFlat(BITS)
    index.add(random_codes(10**6, BITS, 0))
    index.use_heap = use_heap
    return best_time(lambda: index.search(random_codes(128, BITS, 1), DEPTH), 1)


if __name__ == "__main__":
    blas = {"OPENBLAS_CORETYPE": blas_kernels()[-1]}
    settings = [
        (blas | {"FAISS_SIMD_LEVEL": level}, use_heap) for level in faiss_levels() for use_heap in (True, False)
    ]
    env, use_heap = min(settings, key=lambda s: in_process(__spec__.name, "scan_seconds", s[1], env=s[0]))
    for corpus in sys.argv[1:] or CORPORA:
        (mine, my_cpu, found), (peer, peer_cpu, theirs) = (
            in_process(__spec__.name, "measure", side, use_heap, corpus, env=env) for side in ("ours", "glued")
        )
        rows = [
            {"what": f"the script ({peer:.1f} s) over ours ({mine:.1f} s)"} | against(peer / mine, 2),
            {"what": f"the same in CPU time ({peer_cpu:.1f} s, {my_cpu:.1f} s)"} | against(peer_cpu / my_cpu),
            {"what": f"our recall@10 (the script's is {theirs:.3f})"}
            | against(found, 0.95 if corpus == "sift" else theirs - 0.01),
        ]
        show(f"The whole job on two workers: {corpus}", rows)
