"""The life of one small index, step by step, with the state that each step must leave."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from distimvh import Index, NotFoundError, train

STEPS = ("build", "add", "delete", "compact", "vacuum")
ALL_STEPS = (*STEPS, "sync", "retrain")
_BITS = {"itq": 32, "imh": 32, "imh-cells": 32, "nearest": 128}
X = np.random.default_rng(0).standard_normal((3000, 16), np.float32)


def items(start: int, stop: int) -> dict[str, Any]:
    return {"id": [f"item {n}" for n in range(start, stop)], "n": np.arange(start, stop)}


def perform(step: str, folder: Path, path: Any, shard_rows: int = 250, **compute: Any) -> None:
    if step == "build":
        Index.build(
            folder / "a.npy", path, folder / "model.npz", items=items(0, 2000), shard_rows=shard_rows, **compute
        )
        return
    index = Index.open(path, **compute)
    if step == "add":
        index.add(folder / "b.npy", items=items(1900, 2900), upsert=True, shard_rows=shard_rows)
    elif step == "delete":
        index.delete(ids=items(100, 400)["id"], missing_ok=True)
    elif step == "sync":
        index.add(folder / "inbox", items=items(3300, 3900), sync=True, shard_rows=shard_rows)
    elif step == "retrain":
        index.retrain(folder / "other.npz", shard_rows=shard_rows)
    else:
        index.compact(shard_rows=shard_rows) if step == "compact" else index.vacuum(0)


def answers(index: Index) -> Any:
    hits = index.search(X[:2], 10**4, where="n>=0", columns="n")
    nearest = index.search(X[:20]).rows.tolist()  # Unlike the above, this depends on a recall calibration.
    return hits.to_table().to_pydict(), nearest, index.get(rows=hits.rows[0]).codes.tobytes()


def state(path: Any) -> Any:
    """Everything that the index holds, once it has passed `verify`; None if no version is committed."""
    try:
        index = Index.open(path, n_threads=1)
    except NotFoundError:
        return None
    index.verify()
    return answers(index)


class Scenario:
    def __init__(
        self, folder: Path, shard_rows: int = 250, steps: tuple[str, ...] = STEPS, method: str = "nearest"
    ) -> None:
        self.folder, self.path, self.before, self.after = folder, folder / "index", {}, {}
        np.save(folder / "a.npy", X[:2000])
        np.save(folder / "b.npy", X[2000:])
        train(X, method, _BITS[method], output=folder / "model.npz")
        self.path.mkdir()
        for step in steps:
            if step == "sync":
                self._change_inbox()
            elif step == "retrain":
                train(X, method, _BITS[method] - 8, output=folder / "other.npz")
            shutil.copytree(self.path, folder / step)
            self.before[step] = state(self.path)
            perform(step, folder, self.path, shard_rows)
            self.after[step] = state(self.path)

    def _change_inbox(self) -> None:
        """Add a folder of two files. Then one of them goes, and another comes."""
        (inbox := self.folder / "inbox").mkdir()
        np.save(inbox / "1.npy", -X[:300])
        np.save(inbox / "2.npy", -X[300:600])
        Index.open(self.path).add(inbox, items=items(3000, 3600))
        (inbox / "1.npy").unlink()
        np.save(inbox / "3.npy", -X[600:900])

    def rewind(self, step: str) -> None:
        """Put a fresh copy, as it was before this step, at a path that no task of an earlier trial knows."""
        shutil.rmtree(self.path, ignore_errors=True)
        self.path = self.path.with_name(f"index-{np.random.default_rng().integers(2**40)}")
        shutil.copytree(self.folder / step, self.path)

    def check_whole(self, step: str) -> None:
        assert state(self.path) in (self.before[step], self.after[step]), f"{step} left neither the old nor the new"

    def check_done(self, step: str) -> None:
        assert state(self.path) == self.after[step], f"{step} did not end as the clean run does"
