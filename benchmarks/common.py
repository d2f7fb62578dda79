"""Timing, reporting and data for the benchmarks."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from distimvh.cli.display import table
from distimvh.sources.vectors import as_vectors
from tests.data_folders import folder_from


def best_time(function: Callable[[], Any], repeats: int = 5) -> float:
    """The fastest of several runs, after one to warm up."""
    function()
    return min(timed(function) for _ in range(repeats))


def best_times(
    *functions: Callable[[], Any], repeats: int = 7, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """The same for functions that are to be compared. They take turns, so that drift affects them alike."""
    turns = [[timed(function, clock) for function in functions] for _ in range(repeats + 1)]
    return np.min(turns[1:], axis=0).tolist()


def timed(function: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    function()
    return clock() - start


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in cpuinfo.splitlines())}
    flags = [flag for flag in ("avx2", "avx512f", "avx512_vpopcntdq") if flag in facts.get("flags", "").split()]
    name = f"{facts.get('model name', platform.machine())} (family {facts.get('cpu family', '?')})"
    return f"{name}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {' '.join(flags)}"


def blas_kernels() -> list[str]:
    """The OPENBLAS_CORETYPE values worth trying, best last. FAISS's own OpenBLAS takes a new CPU for a very old one."""
    return [name for name, flag in (("Haswell", "avx2"), ("SkylakeX", "avx512f")) if flag in hardware()] or [""]


def show(title: str, rows: list[dict[str, Any]]) -> None:
    print(f"\n{title}\n{hardware()}\n{table(rows)}", flush=True)


def against(value: float, floor: float | None = None, ceiling: float | None = None) -> dict[str, Any]:
    """The columns that set a figure beside its target."""
    if floor is None and ceiling is None:
        return {"measured": float(value)}
    met = (floor is None or value >= floor) and (ceiling is None or value <= ceiling)
    target = " and ".join(f"{sign} {bound:g}" for sign, bound in (("≥", floor), ("≤", ceiling)) if bound is not None)
    return {"measured": float(value), "target": target, "met": "yes" if met else "NO"}


def in_process(module: str, function: str, *args: Any, env: dict[str, str] | None = None) -> Any:
    """Call a function in a fresh interpreter, for settings that are read at import and for peak memory."""
    code = f"import json, sys, {module} as m; print(json.dumps(m.{function}(*json.loads(sys.argv[1]))))"
    command = [sys.executable, "-c", code, json.dumps(args, default=str)]
    output = subprocess.run(command, env=os.environ | (env or {}), stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def peak_gib() -> float:
    """This process's peak resident memory. `getrusage` would count its parent's."""
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 2**20


def texmex(part: str, variable: str = "DISTIMVH_SIFT") -> Path:
    """The base, query or groundtruth file of a corpus in the TEXMEX layout."""
    return next(folder_from(variable).glob(f"*_{part}.?vecs"))


def load(path: Path) -> np.ndarray:
    return as_vectors(path).load()


def recall(rows: np.ndarray, truth: np.ndarray, k: int = 10) -> float:
    return float((rows[:, :, None] == truth[:, None, :k]).any(axis=1).mean())


def random_codes(n: int, n_bits: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, (n, n_bits // 8), np.uint8)
