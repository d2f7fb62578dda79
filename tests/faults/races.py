"""One side of a race between two processes that change an index at the same moments."""

from pathlib import Path
from typing import Any

import numpy as np

from distimvh import Index


def act(action: str, path: Path, vectors: np.ndarray, n_rounds: int, side: int, barrier: Any) -> None:
    index = Index.open(path, n_threads=1)
    for turn in range(n_rounds):
        if action in ("compact", "vacuum"):  # So that each round has something to merge or free.
            index.add(vectors[:1], items=[f"own {turn}"])
        if action == "vacuum":
            index.compact()
        barrier.wait(60)
        if action == "add":
            assert index.add(vectors[turn : turn + 3], items=[f"{side} {turn} {n}" for n in range(3)]) == 3
        elif action == "delete":
            assert index.delete(ids=[str(turn)]) == 1
        else:
            index.compact() if action == "compact" else index.vacuum(0)
