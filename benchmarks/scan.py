"""The Hamming scan against FAISS's IndexBinaryFlat at its best settings, on one thread."""

import hashlib
import itertools
from typing import Any

import numpy as np

from benchmarks.common import against, best_time, in_process, random_codes, show, timed

N = 1_000_000
LEVELS = ("", "NONE", "AVX2", "AVX512", "AVX512_VPOPCNT", "AVX512_SPR")

# Name → bits, queries per call, k, floor.
CASES = {
    "64 bits": (64, 256, 100, 4),
    "128 bits": (128, 256, 100, 4),
}


def _calls(name: str) -> tuple[np.ndarray, list[np.ndarray], int]:
    n_bits, per_call, k, _ = CASES[name]
    queries = random_codes(max(per_call, 32), n_bits, 1)
    return random_codes(N, n_bits, 0), np.split(queries, len(queries) // per_call), k


def _fingerprint(distances: list[np.ndarray]) -> str:
    return hashlib.sha256(np.vstack(distances).astype(np.int32)).hexdigest()


def ours(name: str) -> tuple[float, str]:
    from distimvh import hamming_search

    codes, calls, k = _calls(name)

    def search() -> list[np.ndarray]:
        return [hamming_search(codes, queries, k, n_threads=1).hamming for queries in calls]

    return best_time(search, 15), _fingerprint(search())


def theirs(name: str) -> tuple[float, str, str]:
    import faiss

    faiss.omp_set_num_threads(1)
    codes, calls, k = _calls(name)
    index = faiss.IndexBinaryFlat(8 * codes.shape[1])
    index.add(codes)

    def search() -> list[np.ndarray]:
        return [index.search(queries, k)[0] for queries in calls]

    def trial(setting: tuple[bool, int]) -> float:
        index.use_heap, index.query_batch_size = setting
        return timed(search)

    setting = min(itertools.product((True, False), (8, 32, 256) if len(calls) == 1 else (1,)), key=trial)
    seconds = min(trial(setting) for _ in range(3))
    return seconds, _fingerprint(search()), f"use_heap={setting[0]}, batch={setting[1]}"


def faiss_levels() -> list[str]:
    import faiss

    supported = faiss.SIMDConfig.is_simd_level_available
    return [
        level
        for level in LEVELS[1:]
        if hasattr(faiss, f"SIMDLevel_{level}") and supported(getattr(faiss, f"SIMDLevel_{level}"))
    ]


def compare(name: str, levels: list[str]) -> dict[str, Any]:
    trials = {level: in_process(__spec__.name, "theirs", name, env={"FAISS_SIMD_LEVEL": level}) for level in levels}
    level = min(trials, key=lambda level: trials[level][0])
    seconds, fingerprint = in_process(__spec__.name, "ours", name)
    assert fingerprint == trials[level][1], f"{name}: the distances differ from FAISS's"
    work = N * max(CASES[name][1], 32) / 1e9
    rates = {
        "ours_G/s": work / seconds,
        "FAISS_G/s": work / trials[level][0],
        "FAISS_setting": f"{level}, {trials[level][2]}",
    }
    return {"case": name} | rates | against(trials[level][0] / seconds, CASES[name][3])


if __name__ == "__main__":
    show("Scan of 1M random codes: 10⁹ comparisons/s, and the ratio", [compare(name, faiss_levels()) for name in CASES])
