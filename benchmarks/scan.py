"""The Hamming scan against FAISS's IndexBinaryFlat at its best settings, on one thread."""

import hashlib
import itertools
import sys
from typing import NamedTuple

import numpy as np

from benchmarks.common import against, best_time, hardware, in_process, random_codes, show, timed

N = 1_000_000
REPEATS = 9  # For every library, after one run to warm up.
LEVELS = ("NONE", "AVX2", "AVX512", "AVX512_VPOPCNT", "AVX512_SPR")

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+popcnt,+bmi,+bmi2,+lzcnt"}


class Case(NamedTuple):
    n_bits: int
    floor: float
    per_call: int = 256
    k: int = 100
    avx2: bool = False


CASES = {
    **{
        f"{bits} bits": Case(bits, floor)
        for bits, floor in {64: 5, 128: 5, 256: 4, 24: 2, 48: 2, 96: 2, 512: 2, 1024: 2}.items()
    },
    "64 bits, k=1,000": Case(64, 3, k=1000),
    "64 bits, one query at a time": Case(64, 2, per_call=1),
    "64 bits, both held to AVX2": Case(64, 2, avx2=True),
}


def _calls(case: Case) -> tuple[np.ndarray, list[np.ndarray]]:
    return random_codes(N, case.n_bits, 0), np.split(random_codes(256, case.n_bits, 1), 256 // case.per_call)


def _fingerprint(distances: list[np.ndarray]) -> str:
    return hashlib.sha256(np.vstack(distances).astype(np.int32)).hexdigest()


def ours(names: list[str]) -> dict[str, tuple[float, str]]:
    from distimvh import hamming_search

    def measure(case: Case) -> tuple[float, str]:
        codes, calls = _calls(case)

        def search() -> list[np.ndarray]:
            return [hamming_search(codes, queries, case.k, n_threads=1).hamming for queries in calls]

        return best_time(search, REPEATS), _fingerprint(search())

    return {name: measure(CASES[name]) for name in names}


def theirs(names: list[str]) -> dict[str, tuple[float, str, str]]:
    import faiss

    faiss.omp_set_num_threads(1)

    def measure(case: Case) -> tuple[float, str, str]:
        codes, calls = _calls(case)
        index = faiss.IndexBinaryFlat(case.n_bits)
        index.add(codes)

        def search(setting: tuple[bool, int]) -> list[np.ndarray]:
            index.use_heap, index.query_batch_size = setting
            return [index.search(queries, case.k)[0] for queries in calls]

        settings = itertools.product((True, False), (32, 256) if len(calls) == 1 else (1,))
        search((True, 32))  # So that the first setting is not tried cold.
        best = min(settings, key=lambda setting: timed(lambda: search(setting)))
        seconds = best_time(lambda: search(best), REPEATS)
        return seconds, _fingerprint(search(best)), f"use_heap={best[0]}, batch={best[1]}"

    return {name: measure(CASES[name]) for name in names}


def usearch_seconds(case: Case, fingerprint: str) -> float:
    from usearch.index import MetricKind, search

    codes, calls = _calls(case)

    def scan() -> list[np.ndarray]:
        return [search(codes, q, case.k, MetricKind.Hamming, exact=True, threads=1).distances for q in calls]

    assert _fingerprint(scan()) == fingerprint, "the distances differ from USearch's"
    return best_time(scan, REPEATS)


def faiss_levels() -> list[str]:
    import faiss

    known = {level: getattr(faiss, f"SIMDLevel_{level}") for level in LEVELS if hasattr(faiss, f"SIMDLevel_{level}")}
    return [level for level, number in known.items() if faiss.SIMDConfig.is_simd_level_available(number)]


def main() -> None:
    names = sys.argv[1:] or list(CASES)
    free, held = ([name for name in names if CASES[name].avx2 == avx2] for avx2 in (False, True))
    peers, turns, rows = {}, [], []
    for level in faiss_levels():  # We take a turn beside each, so that a slow spell of the machine strikes both sides.
        theirs_names = free if "512" in level else names
        peers[level] = in_process(__spec__.name, "theirs", theirs_names, env={"FAISS_SIMD_LEVEL": level})
        turns.append(in_process(__spec__.name, "ours", free) | in_process(__spec__.name, "ours", held, env=AVX2))
    results = {name: min(turn[name] for turn in turns) for name in names}
    for name in names:
        case, (seconds, fingerprint), work = CASES[name], results[name], 256 * N / 1e9
        (peer, answer, setting), level = min((found[name], level) for level, found in peers.items() if name in found)
        assert fingerprint == answer, f"{name}: the distances differ from FAISS's"
        floor = case.floor if "vpopcntdq" in hardware() else 2 if case.n_bits <= 128 else 1.5
        other = (
            work / usearch_seconds(case, fingerprint)
            if name in ("64 bits", "128 bits", "256 bits", "1024 bits")
            else None
        )
        rates = {"ours": work / seconds, "FAISS": work / peer, "USearch": other, "FAISS_setting": f"{level}, {setting}"}
        rows.append({"case": name} | rates | against(peer / seconds, floor))
    show("Scan of 1M random codes, 256 queries, k=100: 10⁹ comparisons/s, and the ratio to FAISS", rows)


if __name__ == "__main__":
    main()
