"""Searching codes that are in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.index.candidates import Queries
from distimvh.index.kinds.shard_scan import ShardTopSearcher
from distimvh.index.search.finding import find
from distimvh.kernels.hamming.scan import TopK
from distimvh.kernels.hamming.topk import scan_input
from distimvh.limits import MAX_BITS, check_result_size, whole_number
from distimvh.results.hits import Hits
from distimvh.runners import ThreadRunner


@dataclass(frozen=True)
class _ArraySearcher(ShardTopSearcher):
    """A Hamming searcher whose parts are slices of one array of codes."""

    def best_keys(self, queries: Queries) -> np.ndarray:
        assert queries.codes is not None
        top = TopK(queries.codes, self.depth)
        for part in self.parts:
            top.feed(part)
        return top.finish()


def _packed(codes: np.ndarray, name: str) -> np.ndarray:
    if codes.dtype != np.uint8 or codes.ndim != 2 or not 1 <= codes.shape[1] <= MAX_BITS // 8:
        raise InputError(
            f"{name} must be packed codes, uint8 with 1 to {MAX_BITS // 8} columns, not {codes.dtype} {codes.shape}; "
            "use encode() or numpy.packbits(bits, axis=1)"
        )
    return codes


def hamming_search(codes: Any, query_codes: Any, k: int = 10, n_threads: int | None = None) -> Hits:
    """The exact k nearest codes of each query, ordered by (distance, row).

    Parameters
    ----------
    codes : uint8, (n, n_bytes)
    query_codes : uint8, (n_queries, n_bytes), or one code
    n_threads : int, default all allowed cores

    Examples
    --------
    >>> codes = np.array([[0b1111], [0b0001], [0b0111]], np.uint8)
    >>> hamming_search(codes, np.array([[0b0011]], np.uint8), k=2).rows
    array([[1, 2]])
    """
    codes, queries = _packed(np.asarray(codes), "codes"), _packed(np.atleast_2d(query_codes), "query_codes")
    if codes.shape[1] != queries.shape[1]:
        raise InputError(
            f"the codes have {codes.shape[1]} bytes, but the queries {queries.shape[1]}; use one model for both"
        )
    k, runner = min(whole_number("k", k), len(codes)), ThreadRunner(n_threads)
    check_result_size(len(queries), k)
    step = max(1, -(-len(codes) // runner.slots))
    parts = [scan_input(codes[first : first + step], first) for first in range(0, len(codes), step)]
    searcher, batch = _ArraySearcher(parts, k, codes.shape[1]), Queries("query_codes", 0, len(queries), codes=queries)
    found = find(searcher, (), batch, runner)
    return Hits(found.rows.reshape(len(queries), k), found.scores.reshape(len(queries), k), _next_row=len(codes))
