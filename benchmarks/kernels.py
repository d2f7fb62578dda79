"""Each kernel's share of this machine's measured limits; real codes against random ones; and an index's overhead."""

import tempfile
import time
import timeit
from typing import Any
from unittest import mock

import numba
import numpy as np

from benchmarks.common import against, best_time, best_times, load, random_codes, show, texmex
from distimvh import Index, hamming_search, train
from distimvh.encoding.encoder import Encoder
from distimvh.index.kinds.ivf import entries
from distimvh.kernels import simd
from distimvh.kernels.ivf import shortlist
from distimvh.kernels.ivf.products import PANEL, PANEL_TILES, QUERIES, TILE, multiply
from distimvh.kernels.ivf.scan import QUERY_BITS
from distimvh.kernels.ivf.tiles import Tiles
from distimvh.kernels.jit import AVX512, aligned_zeros
from distimvh.sources.vectors import as_vectors

N, ROUNDS, PRODUCT_ROUNDS = 1_000_000, 2_000_000, 100_000
PEAK_DEPTH = 96  # In fours of values.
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


def peak_of_products(is_narrow: bool) -> float:
    """Products a second of the scan's inner loop alone, on one panel that stays in the first cache."""

    @numba.njit
    def byte_products(tiles: np.ndarray, queries: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
        for _ in range(PRODUCT_ROUNDS):
            multiply(tiles, 0, None, PANEL_TILES, queries, starts, 0, QUERIES, out, is_narrow)

    shapes = (PANEL_TILES, PEAK_DEPTH, TILE), (QUERIES, PEAK_DEPTH), (QUERIES,), (QUERIES * PANEL,)
    arrays = [aligned_zeros(shape, np.int32) for shape in shapes]
    seconds = min(timeit.repeat(lambda: byte_products(*arrays), timer=time.thread_time, number=1, repeat=15))
    return PRODUCT_ROUNDS * PANEL * QUERIES * 4 * PEAK_DEPTH / seconds


class Meter:
    """Times a scan's kernel within real searches, and counts the products of the queries with the rows they probe."""

    def __init__(self, kernel: Any) -> None:
        self.kernel, self.seconds, self.products = kernel, 0.0, 0

    def plain_scan(self, *arguments: Any) -> Any:
        tiles, first_list, _, probes, *_ = arguments
        self._count(tiles, first_list, probes)
        return self._timed(arguments)

    def first_stage(self, *arguments: Any) -> Any:
        tiles, _, first_list, _, search, *_, resumed = arguments
        if resumed == (0, 0):
            self._count(tiles, first_list, search.probes)
        return self._timed(arguments)

    def _count(self, tiles: Tiles, first_list: int, probes: np.ndarray) -> None:
        self.products += int(tiles.sizes[(probes >> QUERY_BITS) - first_list].sum()) * 4 * tiles.codes.shape[1]

    def _timed(self, arguments: tuple[Any, ...]) -> Any:
        start = time.thread_time()
        result = self.kernel(*arguments)
        self.seconds += time.thread_time() - start
        return result


def scan_share(index: Index, queries: np.ndarray, has_two_stages: bool) -> dict[str, Any]:
    """Of the kernel that multiplies the probed rows, with all else that it does, in a default search on one thread."""
    module, name = (shortlist, "_scan") if has_two_stages else (entries, "scan")
    most, rates = peak_of_products(is_narrow=has_two_stages), []
    for _ in range(8):
        meter = Meter(getattr(module, name))
        with mock.patch.object(module, name, meter.first_stage if has_two_stages else meter.plain_scan):
            index.search(queries)
        rates.append(meter.products / meter.seconds)
    kernel = "nearest on SIFT, the first stage" if has_two_stages else "nearest on SIFT, the plain scan"
    return {"kernel": kernel, "limit": "8-bit products", "limit_G/s": most / 1e9, "share": max(rates) / most}


def nearest_shares() -> list[dict[str, Any]]:
    """SIFT gets leading axes by default, and none if its bits are given."""
    queries, rows = load(texmex("query"))[:4000], []
    for n_bits in (None, 8 * queries.shape[1]):
        with tempfile.TemporaryDirectory() as folder:
            index = Index.build(texmex("base"), folder, train(texmex("base"), "nearest", n_bits), n_threads=1)
            rows.append(scan_share(index, queries, has_two_stages=n_bits is None))
    return rows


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
    show("Shares of the limits, on one thread", [*shares(), *nearest_shares()])
    show("Rates at 64 bits, 1M rows, 256 queries, k=100", ratios())
