"""Hard negatives for the headwords beside an exact product in NumPy, and `classify` on MNIST with changed labels."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import against, folder_from, show
from distimvh import Index
from tests.public_data import load_set

K, MARGIN = 5, 0.05
CHECKED_EVERY = 10  # NumPy takes every tenth query, and its time is scaled up.
BLOCK = 500


def exact_negatives(rows: np.ndarray, queries: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """The cosine distances of each query's K hardest negatives, with infinity for any that it lacks."""
    found, products = [], np.empty((BLOCK, len(rows)), np.float32)
    for start in range(0, len(queries), BLOCK):
        np.matmul(-queries[start : start + BLOCK], rows.T, out=products)
        for line, positive in zip(products, positives[start : start + BLOCK], strict=True):  # A line fits the cache.
            floor = line[positive] + MARGIN
            line -= floor
            gaps = line[np.argpartition(line.view(np.uint32), K)[:K]]  # As unsigned integers, negatives sort last.
            found.append(np.where(gaps >= 0, 1 + floor + gaps, np.inf))
    return np.sort(found, axis=1)


def negatives(folder: Path) -> None:
    data = folder_from("DISTIMVH_EMBEDDINGS")
    rows, queries = np.load(data / "glosses.npy"), np.load(data / "headwords.npy")
    rows, queries = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (rows, queries))

    def mine(name: str, n_rows: int, n_queries: int):
        index = Index.build(rows[:n_rows], folder / name, metric="cosine", items={"id": range(n_rows)}, n_threads=1)
        built, items = time.process_time(), {"id": range(n_queries), "answer": range(n_queries)}
        return built, index.search(queries[:n_queries], K, query_items=items, positive="answer", margin=MARGIN)

    mine("warm", 5000, 100)
    start = time.process_time()
    built, found = mine("glosses", len(rows), len(queries))
    ours, checked = time.process_time() - start, np.arange(0, len(queries), CHECKED_EVERY)
    before = time.process_time()
    exact = exact_negatives(rows, queries[checked], checked)
    theirs = (time.process_time() - before) * CHECKED_EVERY

    counts = np.diff(found.offsets)
    owners = np.repeat(np.arange(len(queries)), counts)
    distances = 1 - np.einsum("ij,ij->i", queries[owners], rows[found.rows], dtype=np.float64)
    floors = 1 - np.einsum("ij,ij->i", queries, rows[: len(queries)], dtype=np.float64) + MARGIN
    has_all = np.isfinite(exact).all(axis=1)
    both = has_all & (counts[checked] == K)
    excess = distances[found.offsets[checked[both], None] + np.arange(K)] - exact[both]
    figures = {
        "share with five, of those that have five": against(both.sum() / has_all.sum(), 1),
        "share beyond the margin": against((distances > floors[owners] - 1e-6).mean(), 1),
        "mean excess distance": against(excess.mean(), ceiling=0.005),
        "largest mean excess of a query": against(excess.mean(axis=1).max()),
        "build, s": against(built - start),
        "search, s": against(ours - (built - start)),
        "NumPy, s": against(theirs),
        "speed over NumPy": against(theirs / ours, 3),
    }
    show("Hard negatives, in CPU time", [{"what": name} | figure for name, figure in figures.items()])


def wrong_labels(folder: Path) -> None:
    images = load_set("mnist")[0]["X"].astype(np.float32)
    truth, rng = np.load(folder_from("DISTIMVH_DATA") / "mnist.npz")["labels"].ravel(), np.random.default_rng(0)
    is_changed = rng.permutation(len(truth)) < 0.05 * len(truth)
    labels = np.where(is_changed, (truth + rng.integers(1, 10, len(truth))) % 10, truth)
    start = time.process_time()
    index = Index.build(images, folder / "mnist", items={"id": range(len(labels)), "digit": labels}, n_threads=1)
    predicted = index.classify(label="digit")["predicted"].to_numpy()
    seconds, is_flagged = time.process_time() - start, predicted != labels
    checked = np.arange(0, len(images), 140)
    squares = np.einsum("ij,ij->i", images, images) - 2 * images[checked] @ images.T
    squares[np.arange(len(checked)), checked] = np.inf
    exact = [np.bincount(votes).argmax() for votes in labels[np.argpartition(squares, 15, axis=1)[:, :15]]]
    figures = {
        "share of the changed labels found": against(is_flagged[is_changed].mean(), 0.9),
        "precision": against(is_changed[is_flagged].mean(), 0.5),
        "agreement with exact neighbours' vote": against((predicted[checked] == exact).mean()),
        "build and classify, s": against(seconds),
    }
    show("Wrong labels, in CPU time", [{"what": name} | figure for name, figure in figures.items()])


if __name__ == "__main__":
    for case in sys.argv[1:] or ("negatives", "labels"):
        with tempfile.TemporaryDirectory() as scratch:
            {"negatives": negatives, "labels": wrong_labels}[case](Path(scratch))
