"""How long a command takes to start: `python -m benchmarks.startup [RELEASE_CHECKOUT]`.

One query with compiled kernels is set against importing numba. Given the release, a first build and search with no
compiled kernel is set against its own with `itq`. CPU times are shown too, since other work disturbs them less.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, show

ROWS, DIM = 5000, 128
THIS_CHECKOUT = Path(__file__).parents[1]


def python(folder: Path, checkout: Path, *arguments: Any) -> None:
    """Run in `folder`, which also holds the compiled kernels."""
    env = os.environ | {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": str(folder / "kernels")}
    subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, env=env, check=True, capture_output=True)


def search(folder: Path, checkout: Path, data: Path, method: str) -> None:
    python(folder, checkout, "-m", "distimvh", "search", method, data / "query.npy")


def build_and_search(folder: Path, checkout: Path, data: Path, method: str) -> None:
    python(folder, checkout, "-m", "distimvh", "build", data / "base.npy", method, "--method", method)
    search(folder, checkout, data, method)


def from_nothing(checkout: Path, data: Path, method: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        build_and_search(Path(name), checkout, data, method)


def clocks() -> np.ndarray:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter(), children.ru_utime + children.ru_stime])


def seconds(job: Callable[[], None]) -> np.ndarray:
    """By the clock, and of CPU."""
    before = clocks()
    job()
    return clocks() - before


def compared(
    peer: Callable[[], None], ours: Callable[[str], None], ceilings: dict[str, float], repeats: int
) -> list[dict[str, Any]]:
    """A row for each method in `ceilings`, from the fastest of several turns."""
    jobs = [peer, *(partial(ours, method) for method in ceilings)]
    theirs, *found = np.min([[seconds(job) for job in jobs] for _ in range(repeats)], axis=0).tolist()
    return [
        {"method": method, "ours_s": wall, "peer_s": theirs[0], "CPU_ratio": cpu / theirs[1]}
        | against(wall / theirs[0], ceiling=ceiling)
        for (method, ceiling), (wall, cpu) in zip(ceilings.items(), found, strict=True)
    ]


def one_query(data: Path) -> list[dict[str, Any]]:
    ceilings = {"itq": 2.5, "nearest": 2.5}
    for method in ceilings:
        build_and_search(data, THIS_CHECKOUT, data, method)
    import_numba = partial(python, data, THIS_CHECKOUT, "-c", "import numba")
    return compared(import_numba, partial(search, data, THIS_CHECKOUT, data), ceilings, repeats=9)


def first_use(data: Path, release: Path) -> list[dict[str, Any]]:
    theirs, ours = partial(from_nothing, release, data, "itq"), partial(from_nothing, THIS_CHECKOUT, data)
    return compared(theirs, ours, {"itq": 0.6, "nearest": 1.0}, repeats=2)


def main() -> None:
    release = Path(sys.argv[1]).resolve() if sys.argv[1:] else None
    if release and not (release / "distimvh").is_dir():
        sys.exit(f"{release} holds no folder distimvh; give a checkout of the release")
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((50, DIM))[rng.integers(0, 50, ROWS + 1)] + rng.standard_normal((ROWS + 1, DIM))
    with tempfile.TemporaryDirectory() as name:
        data = Path(name)
        np.save(data / "base.npy", rows[:ROWS].astype(np.float32))
        np.save(data / "query.npy", rows[ROWS:].astype(np.float32))
        show('One query from the command line, over python -c "import numba"', one_query(data))
        if release:
            show(f"A first build and search of {ROWS:,} rows, over the release's with itq", first_use(data, release))


if __name__ == "__main__":
    main()
