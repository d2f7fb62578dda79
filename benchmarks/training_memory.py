"""The memory that training takes at d=4,096, over what the check before it expects. Arguments: methods."""

import sys
import tempfile
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, show
from distimvh import make_hasher, train
from distimvh.hashers.base import MultiViewHasher

N_ROWS, DIM = 6000, 4096
CASES = ("nearest", "nearest:cosine", "nearest:ip", "itq", "itq:cosine", "imh", "imh-cells", "imvh", "cca-itq")


def measure(case: str, folder: Path) -> dict[str, Any]:
    method, _, metric = case.partition(":")
    hasher = make_hasher(method)
    hasher._metric = metric = metric or "l2"
    source: Any = folder / "rows.npy"
    if isinstance(hasher, MultiViewHasher):
        source = {name: folder / f"{name}.npy" for name in ("left", "right")}
    labels = np.arange(N_ROWS) % 10 if method.startswith("imvh") or hasher._needs_labels else None
    tracemalloc.start()
    train(source, method, labels=labels, sample=N_ROWS, metric=metric)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    expected = hasher._needed_bytes(N_ROWS, DIM)
    row = {"method": case, "peak, in samples": peak / (4 * N_ROWS * DIM), "expected": expected / (4 * N_ROWS * DIM)}
    return row | against(peak / expected, ceiling=1)


def main() -> None:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((N_ROWS, DIM), np.float32)
    rows += rng.standard_normal((10, DIM), np.float32)[np.arange(N_ROWS) % 10]
    with tempfile.TemporaryDirectory() as name:
        for part, values in zip(("rows", "left", "right"), (rows, *np.hsplit(rows, 2)), strict=True):
            np.save(Path(name) / f"{part}.npy", values)
        for metric in ("l2", "ip"):  # Compiling and importing take memory too.
            train(rows[:300, :64], "nearest", metric=metric)
        train(rows[:300, :64], "imh")
        show("Training's peak over the expected", [measure(case, Path(name)) for case in sys.argv[1:] or CASES])


if __name__ == "__main__":
    main()
