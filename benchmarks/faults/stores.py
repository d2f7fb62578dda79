"""Disks and object stores that refuse, fail or fall silent."""

import itertools
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.faults.s3 import SECRET, bucket
from benchmarks.faults.scenario import STEPS, Scenario, X, perform, state
from distimvh import Index, StorageError, convert
from distimvh.cache import CACHE


def _refused(words: str, call: Callable[..., Any], *args: Any) -> None:
    try:
        call(*args)
    except StorageError as error:
        assert words in str(error) and SECRET not in str(error), error
    else:
        raise AssertionError(f"no error that says {words!r}")


def unwritable_disk(folder: Path) -> str:
    scenario, disk = Scenario(folder), folder / "disk"
    disk.mkdir()

    def remount(options: str) -> None:
        subprocess.run(["mount", "-o", f"remount,{options}", disk], check=True)

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
    try:
        for step in STEPS:
            used = sum(-(-file.stat().st_size // 4096) for file in disk.rglob("*") if file.is_file())
            room = 0 if step in ("delete", "vacuum") else 12
            for options, words in ((f"nr_blocks={used + room}", "free some space"), ("size=8m,ro", "Read-only")):
                remount(options)
                _refused(words, perform, step, folder, disk / "i")
                assert state(disk / "i") == scenario.before[step]
            remount("size=8m,rw")
            perform(step, folder, disk / "i")
            assert state(disk / "i") == scenario.after[step]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    return f"{2 * len(STEPS)} clear errors; every step then finished"


def flaky_s3(folder: Path) -> str:
    scenario, rng, faults, url = Scenario(folder, 1000), np.random.default_rng(0), [], "s3://bucket/index"

    def now_and_then(method: str, path: str) -> Any:
        if rng.random() < 0.08:
            faults.append([500, 503, "cut off", "no reply"][rng.integers(4)])
            return faults[-1]
        return None

    with bucket() as proxy:
        proxy.fault = lambda method, path: 403 if method == "PUT" and "codes/c/1" in path else None
        _refused("credentials", perform, "build", folder, url, 1000)
        for step in STEPS:
            proxy.fault = now_and_then
            perform(step, folder, url, 1000)
            CACHE.clear()
            assert state(url) == scenario.after[step]
        convert(X, "s3://bucket/x.zarr")
        hits = Index.build("s3://bucket/x.zarr", "s3://bucket/other", folder / "model.npz").search(X[:9], 1, rerank=50)
        assert hits.rows.ravel().tolist() == list(range(9))
    return f"{len(faults)} faults retried; a refusal was reported, and the job resumed"


def lost_reply(folder: Path) -> str:
    scenario = Scenario(folder, 2000)
    with bucket() as proxy:
        for number, loss in enumerate(("no reply", "stored, then 500")):
            url = f"s3://bucket/{number}"
            for version, step in enumerate(STEPS, 1):
                losses = itertools.chain([loss], itertools.repeat(None))
                proxy.fault = lambda method, path, losses=losses: (
                    next(losses) if method == "PUT" and "manifests/" in path else None
                )
                perform(step, folder, url, 2000)
                assert (
                    next(losses) is None and Index.open(url).version == version and state(url) == scenario.after[step]
                )
    return f"{2 * len(STEPS)} commits, each applied once and reported as a success"
