"""Encoding against FAISS, on one thread and in CPU time."""

import time
from typing import Any

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import against, best_times, blas_kernels, in_process, show
from benchmarks.scan import AVX2
from distimvh.encoding.encoder import Encoder
from distimvh.encoding.model import Model

N_BITS = 64


def _row(case: str, X: np.ndarray, encoder: Encoder, theirs: Any, bit_order: Any, floor: float) -> dict[str, Any]:
    model = Model({"default": encoder}, "benchmark", {})
    agreement = np.mean(np.unpackbits(theirs(), axis=1, bitorder=bit_order) == model.transform(X))
    assert agreement > 0.9999, f"{case}: only {agreement:.5f} of the bits agree"
    ours, peer = best_times(lambda: model.encode(X), theirs, clock=time.process_time)
    return {"case": case, "ours_M_rows/s": len(X) / ours / 1e6, "peer_M_rows/s": len(X) / peer / 1e6} | against(
        peer / ours, floor
    )


def linear(dim: int, floor: float) -> dict[str, Any]:
    X = np.random.default_rng(0).standard_normal((64_000_000 // dim, dim), np.float32)
    index = faiss.IndexLSH(dim, N_BITS)
    encoder = Encoder(np.zeros(dim), faiss.vector_to_array(index.rrot.A).reshape(N_BITS, dim).T)
    return _row(f"linear, d={dim}", X, encoder, _best_batching(index.sa_encode, X), "little", floor)


def anchors(dim: int, m: int = 400, k: int = 5) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    shapes = (min(100_000, 32_000_000 // dim), dim), (m, dim), (m, N_BITS)
    X, C, Y = (rng.standard_normal(shape, np.float32) for shape in shapes)

    def theirs(rows: np.ndarray) -> np.ndarray:
        squared, nearest = faiss.knn(rows, C, k)
        weights = np.exp((squared[:, :1] - squared) / dim)
        return np.packbits((weights[:, None] @ Y[nearest])[:, 0] > 0, axis=1)

    encoder = Encoder(np.zeros(dim), Y, features="nearest", anchors=C, gamma=1 / dim, n_neighbors=k)
    return _row(f"IMH, {m} anchors, d={dim}", X, encoder, _best_batching(theirs, X), "big", 2.5)


def _best_batching(encode: Any, X: np.ndarray) -> Any:
    """The peer's encoder over `X`, in the size of batch that suits it best."""
    ways = [lambda n=n: np.vstack([encode(X[i : i + n]) for i in range(0, len(X), n)]) for n in (1024, 8192, len(X))]
    return ways[int(np.argmin(best_times(*ways, repeats=2, clock=time.process_time)))]


def measure() -> list[dict[str, Any]]:
    faiss.omp_set_num_threads(1)
    with threadpool_limits(1):
        return [linear(128, 2), linear(960, 1.3), anchors(128), anchors(960)]


def measure_on_avx2() -> dict[str, Any]:
    faiss.omp_set_num_threads(1)
    with threadpool_limits(1):
        return linear(960, 2) | {"case": "linear, d=960, both held to AVX2", "peer_BLAS": "Haswell"}


def main() -> None:
    runs = {name: in_process(__spec__.name, "measure", env={"OPENBLAS_CORETYPE": name}) for name in blas_kernels()}
    rows = [[row | {"peer_BLAS": name} for row in run] for name, run in runs.items()]
    best = [max(case, key=lambda row: row["peer_M_rows/s"]) for case in zip(*rows, strict=True)]
    if "Haswell" in runs:
        held = AVX2 | {"OPENBLAS_CORETYPE": "Haswell", "FAISS_SIMD_LEVEL": "AVX2"}
        best.append(in_process(__spec__.name, "measure_on_avx2", env=held))
    show(f"Encoding to {N_BITS} bits against IndexLSH.sa_encode, or faiss.knn and NumPy", best)


if __name__ == "__main__":
    main()
