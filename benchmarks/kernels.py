"""Each kernel's share of this machine's measured limits; real codes against random ones; and an index's overhead."""

import tempfile
from typing import Any

import numba
import numpy as np

from benchmarks.common import against, best_time, best_times, load, random_codes, show, texmex
from distimvh import Index, hamming_search, train
from distimvh.encoding.encoder import Encoder
from distimvh.kernels import simd
from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, TILE, multiply
from distimvh.kernels.jit import AVX512, aligned_zeros
from distimvh.sources.vectors import as_vectors

N, ROUNDS, PRODUCT_ROUNDS = 1_000_000, 2_000_000, 100_000
WORDS, FLOATS = (128, 256) if AVX512 else (32, 64)  # Enough independent registers to hide every latency.


@numba.njit
def popcounts(words: np.ndarray) -> None:
    values = simd.load(words, 0, WORDS)
    for turn in range(ROUNDS):
        values = simd.popcount(values ^ turn)
    simd.store(words, 0, values)


@numba.njit
def multiply_adds(floats: np.ndarray) -> None:
    values, factor = simd.load(floats, 0, FLOATS), floats[0]
    for _ in range(ROUNDS):
        values = simd.fma(values, factor, factor)
    simd.store(floats, 0, values)


@numba.njit
def byte_products(tiles: np.ndarray, queries: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """The scan's inner loop alone, on one panel that stays in the first cache."""
    for _ in range(PRODUCT_ROUNDS):
        multiply(tiles, 0, 0, PANEL_TILES, queries, starts, 0, QUERIES, out)


def nearest_share() -> dict[str, Any]:
    """Of a whole search through `Index`, counting only the products with the rows of 32 cells, and with the anchors."""
    shapes = (PANEL_TILES, 96, TILE), (QUERIES, 96), (QUERIES,), (QUERIES * PANEL,)
    arrays, queries = [aligned_zeros(shape, np.int32) for shape in shapes], load(texmex("query"))[:4000]
    with tempfile.TemporaryDirectory() as folder:
        index = Index.build(texmex("base"), folder, n_threads=1)
        model = index.model._encoder(None)
        sizes = np.bincount(index.get(rows=np.arange(len(index))).cells, minlength=model.n_cells)
        visited = model.ranking.best_keys(model.rotate_queries(queries)[1], 32) & ROW_MASK
        alone, whole = best_times(lambda: byte_products(*arrays), lambda: index.search(queries, probes=32))
    most, work = (
        PRODUCT_ROUNDS * PANEL * QUERIES * 384 / alone,
        (sizes[visited].sum() + len(queries) * len(sizes)) * 128,
    )
    return {
        "kernel": "nearest on SIFT",
        "limit": "8-bit products",
        "limit_G/s": most / 1e9,
        "share": work / whole / most,
    }


def shares() -> list[dict[str, Any]]:
    popcount = WORDS * ROUNDS / best_time(lambda: popcounts(aligned_zeros((WORDS,), np.uint64)))
    fma = FLOATS * ROUNDS / best_time(lambda: multiply_adds(aligned_zeros((FLOATS,), np.float32)))
    large, rng, rows = random_codes(50 * N, 64, 0), np.random.default_rng(0), []
    memory = large.nbytes / best_time(lambda: large.view(np.uint64).max())

    def add(kernel: str, limit: str, most: float, work: float, function: Any) -> None:
        rows.append(
            {"kernel": kernel, "limit": limit, "limit_G/s": most / 1e9, "share": work / best_time(function) / most}
        )

    for bits, n in ((64, 256), (256, 256)):
        codes, queries = random_codes(N, bits, 0), random_codes(n, bits, 1)
        add(
            f"scan, {bits} bits, {n} queries",
            "XOR and popcount of words",
            popcount,
            N * n * bits / 64,
            lambda c=codes, q=queries: hamming_search(c, q, 100, 1),
        )
    add(
        "scan of 50M codes, one query",
        "bytes from memory",
        memory,
        large.nbytes,
        lambda: hamming_search(large, large[0], 100, 1),
    )
    X, W, C, Y = (
        rng.standard_normal(shape, np.float32) for shape in ((200_000, 128), (128, 64), (400, 128), (400, 64))
    )
    encoders = {
        "linear": Encoder(np.zeros(128), W),
        "IMH": Encoder(np.zeros(128), Y, features="nearest", anchors=C, gamma=0.01, n_neighbors=5),
    }
    for (name, encoder), outputs in zip(encoders.items(), (64, 400), strict=True):
        add(f"{name} encoding, d=128", "float32 FMA", fma, X.size * outputs, lambda e=encoder: e.encode(as_vectors(X)))
    return rows


def ratios() -> list[dict[str, Any]]:
    codes, queries, rows = random_codes(N, 64, 0), random_codes(256, 64, 1), []

    def add(what: str, function: Any, floor: float) -> None:
        bare, other = best_times(lambda: hamming_search(codes, queries, 100, 1), function, repeats=30)
        rows.append({"what": what} | against(bare / other, floor))

    with tempfile.TemporaryDirectory() as folder:
        for method in ("itq", "imh"):
            model, asked = train(texmex("base"), method, 64), load(texmex("query"))[:256]
            real = model.encode(texmex("base")), model.encode(asked)
            add(
                f"{method} codes of the SIFT corpus, over random codes",
                lambda real=real: hamming_search(*real, 100, 1),
                0.8,
            )
            if method == "itq":
                index = Index.build(texmex("base"), folder, model, n_threads=1)
                assert np.array_equal(index.search(asked, 100).rows, hamming_search(*real, 100).rows)
                bare, whole = best_times(
                    lambda real=real: hamming_search(*real, 100, 1),
                    lambda i=index, q=asked: i.search(q, 100),
                    repeats=30,
                )
                rows.append({"what": "Index.search, over the bare kernel"} | against(bare / whole, 0.85))
    return rows


if __name__ == "__main__":
    show("Shares of the limits, on one thread", [*shares(), nearest_share()])
    show("Rates at 64 bits, 1M rows, 256 queries, k=100", ratios())
