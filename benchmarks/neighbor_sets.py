"""The corpora on which true neighbours are measured, each with 4,000 queries."""

import numpy as np

from benchmarks.common import folder_from, load, texmex
from tests.public_data import load_set

NAMES = ("mnist", "glosses", "headwords", "sift", "gist")
TEXMEX = {"sift": "DISTIMVH_SIFT", "gist": "DISTIMVH_GIST"}
N_QUERIES = 4000


def texmex_queries(name: str, part: str = "query") -> np.ndarray:
    """The queries of a set in the TEXMEX layout, or their "groundtruth"."""
    return load(texmex(part, TEXMEX[name]))[:N_QUERIES]


def load_neighbor_set(name: str) -> tuple[np.ndarray, np.ndarray, str]:
    """The rows, the queries and the metric. The glosses and the headwords search the same rows."""
    if name in TEXMEX:
        return load(texmex("base", TEXMEX[name])), texmex_queries(name), "l2"
    if name == "mnist":
        images = load_set("mnist")[0]["X"].astype(np.float32)
        return images[:-N_QUERIES], images[-N_QUERIES:], "l2"
    glosses = np.load(folder_from("DISTIMVH_EMBEDDINGS") / "glosses.npy")
    if name == "glosses":
        return glosses[N_QUERIES:], glosses[:N_QUERIES], "cosine"
    return glosses[N_QUERIES:], np.load(folder_from("DISTIMVH_EMBEDDINGS") / "headwords.npy")[-N_QUERIES:], "cosine"


def true_rows(
    base: np.ndarray, queries: np.ndarray, metric: str, rows: np.ndarray | None = None, k: int = 10
) -> np.ndarray:
    """The exact k nearest, among `rows` or all."""
    from distimvh.index.search.exact import exact_neighbors
    from distimvh.runners import ThreadRunner
    from distimvh.sources.vectors import as_vectors

    spans = [(as_vectors(base), 0, np.arange(len(base)) if rows is None else rows)]
    return exact_neighbors(ThreadRunner(1), spans, queries, k, metric)[0]
