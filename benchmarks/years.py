"""What an index costs as it ages: the bytes that changes write, and the time and requests of everyday work."""

import argparse
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, random_codes, show, timed
from distimvh import ITQ, Index
from distimvh.cache import CACHE
from distimvh.locations import locate
from tests.faults import s3

Rows = Iterator[dict[str, Any]]
DIM, SMALL_ADD = 32, 100


def vectors(n: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((n, DIM), np.float32)


def sizes(path: Path) -> dict[Path, int]:
    return {file: file.stat().st_size for file in path.rglob("*") if file.is_file()}


def new_bytes(before: dict[Path, int], after: dict[Path, int]) -> int:
    return sum(size for file, size in after.items() if file not in before)


def small_index(path: Path) -> Index:
    X = vectors(100_000, 0)
    return Index.build(X, path, ITQ(64, random_state=0).fit(X[:5000]), items=np.arange(len(X)), n_threads=1)


def small_add(index: Index, inbox: Path, number: int) -> None:
    np.save(inbox / f"{number}.npy", vectors(SMALL_ADD, number))
    assert index.add(inbox / f"{number}.npy", items=[f"{number}-{n}" for n in range(SMALL_ADD)]) == SMALL_ADD


def metadata(folder: Path) -> Rows:
    index, totals = small_index(folder / "index"), {}
    for number in range(1, 2001):
        small_add(index, folder, number)
        if number in (200, 2000):
            files = sizes(folder / "index").items()
            totals[number] = sum(size for file, size in files if file.suffix == ".json" or "ledgers" in file.parts)
    what = f"metadata after 2,000 adds ({totals[2000] / 1e6:.1f} MB) over 200"
    yield {"what": what} | against(totals[2000] / totals[200], ceiling=12)


def everyday(folder: Path) -> Rows:
    """Each is done as by a new process, but for the imports: with an empty cache."""
    index, numbers, query = small_index(folder / "index"), itertools.count(10_000), vectors(1, 10**6)
    for number in range(1, 2001):
        small_add(index, folder, number)
        index.compact()
        if number % 100 == 0 or number == 20:
            index.vacuum(0)
        if number in (20, 2000):
            shutil.copytree(folder / "index", folder / f"at-{number}")
    work = {
        "open": lambda path: Index.open(path, n_threads=1),
        "one query": lambda path: Index.open(path, n_threads=1).search(query),
        "add with ids": lambda path: small_add(Index.open(path, n_threads=1), folder, next(numbers)),
    }
    ages = [folder / "at-20", folder / "at-2000"]
    with s3.bucket() as proxy:
        for file in (file for age in ages for file in sizes(age)):
            locate(f"s3://bucket/{file.relative_to(folder)}").write(file.read_bytes())
        for name, function in work.items():
            counts = []
            for age in ages:
                CACHE.clear()
                proxy.requests.clear()
                function(f"s3://bucket/{age.name}")
                counts.append(len(proxy.requests))
            yield {"what": f"S3 requests of {name} ({counts[1]}) at add 2,000 over 20"} | against(
                counts[1] / counts[0], ceiling=1.5
            )
    for name, function in work.items():
        times = np.full(2, np.inf)
        for _, (side, age) in itertools.product(range(15), enumerate(ages)):
            CACHE.clear()
            times[side] = min(times[side], timed(lambda function=function, age=age: function(age)))
            Index.open(age).compact()
        what = f"time of {name} ({1e3 * times[1]:.1f} ms) at add 2,000 over 20"
        yield {"what": what} | against(times[1] / times[0], ceiling=1.5)


def deletes(folder: Path) -> Rows:
    path, n = folder / "index", 10_000_000
    index = Index.from_codes(random_codes(n, 64, 0), path)
    shard = max(sizes(path).values())
    index.delete(rows=[n // 2])
    before = sizes(path)
    index.compact()
    written = [size for file, size in sizes(path).items() if file not in before and "codes" in file.parts]
    what = f"shards of codes that compact writes for one row of 10M ({new_bytes(before, sizes(path)) / 1e6:.1f} MB)"
    yield {"what": what} | against(round(sum(written) / shard, 2), ceiling=1)
    index.delete(rows=np.random.default_rng(0).choice(n // 2, 1_000_000, replace=False) * 2 + 1)
    before = sizes(path)
    index.delete(rows=[2])
    yield {"what": "kB of a one-row delete after a million"} | against(
        new_bytes(before, sizes(path)) / 1e3, ceiling=100
    )


def year(folder: Path) -> Rows:
    """Without items, which would make the final index larger and the bookkeeping look smaller."""
    path, rng, X = folder / "index", np.random.default_rng(0), vectors(1_000_000, 0)
    index = Index.build(X, path, ITQ(64, random_state=0).fit(X[:5000]))
    live, next_row, written = np.arange(len(X)), len(X), 0
    for night in range(1, 366):
        before, n_new = sizes(path), len(live) * 3 // 1000
        index.add(vectors(n_new, night))
        live, next_row = np.r_[live, next_row : next_row + n_new], next_row + n_new
        gone = rng.choice(len(live), len(live) // 1000, replace=False)
        index.delete(rows=live[gone])
        live = np.delete(live, gone)
        index.compact(min_deleted=0.1)
        written += new_bytes(before, sizes(path))
        index.vacuum(0)
    assert len(index) == len(live)
    final = sum(size for file, size in sizes(path).items() if "manifests" not in file.parts)
    yield {"what": f"bytes of 365 nights over the final index ({final / 1e6:.0f} MB)"} | against(
        written / final, ceiling=10
    )


CASES = {case.__name__: case for case in (metadata, everyday, deletes, year)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    for case in parser.parse_args().cases or CASES:
        with tempfile.TemporaryDirectory() as name:
            show(f"An ageing index: {case}", list(CASES[case](Path(name))))
