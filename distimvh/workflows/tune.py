"""Finding the fastest way to reach a recall target, by building and timing each candidate at the corpus's full size."""

import shlex
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.hashers.base import one_of
from distimvh.hashers.linalg import sample_rows
from distimvh.hashers.methods import DEFAULT_METHOD
from distimvh.index.handle import Handle
from distimvh.index.kinds import kind_of_method
from distimvh.index.kinds.lengths import LengthWarning
from distimvh.index.search.exact import exact_neighbors
from distimvh.index.search.pipeline import gather
from distimvh.index.search.plan import Request, plan_nearest
from distimvh.index.write.build import build
from distimvh.kernels.rerank import METRICS
from distimvh.limits import max_magnitude, recall_target, whole_number
from distimvh.locations import PathLike, locate
from distimvh.locations.temporary import private_folder
from distimvh.progress import listening, log, phase
from distimvh.runners import make_runner
from distimvh.runners.deadline import obeys_deadline
from distimvh.sources.base import Source
from distimvh.sources.matching import matched
from distimvh.sources.vectors import as_array, as_queries, as_vectors
from distimvh.workflows.compare import listed
from distimvh.workflows.train import train

_QUERIES = 1000
_SAME_SPEED = 1.05  # Timings this close are a tie, which the smaller index wins.
_NO_REAL_QUERIES = (
    "No real queries were given, so this recall is that of rows held out of the corpus. Queries of another kind, such "
    "as short questions among passages, can get much less. To measure yours, pass --queries (queries=)."
)


@dataclass(frozen=True)
class Candidate:
    method: str
    n_bits: int
    rerank: int
    probes: int | None
    recall: float
    met: bool
    queries_per_second: float
    bytes_per_row: float


@dataclass(frozen=True)
class Tuning:
    """`best` is the fastest candidate that meets the target or, if `best.met` is false, has the most recall.

    `caveat` says so if the recall was not measured on real queries, and is otherwise None.
    """

    best: Candidate
    candidates: tuple[Candidate, ...]
    commands: tuple[str, str]
    caveat: str | None = None

    def __repr__(self) -> str:
        best, verdict = self.best, "meets" if self.best.met else "misses"
        return (
            f"<Tuning: of {len(self.candidates):,} candidates, {best.method} at {best.n_bits} bits {verdict} the target"
            f" with recall {best.recall:.3f}{f'; {self.caveat}' if self.caveat else ''}>"
        )


def _others(rows: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Without each query's own row or, where that is absent, its last."""
    return np.take_along_axis(rows, np.argsort(rows == own[:, None], axis=1, kind="stable")[:, :-1], axis=1)


@dataclass(frozen=True)
class _Goal:
    queries: np.ndarray
    own: np.ndarray  # The row that each query is, or −1.
    truth: np.ndarray
    recall: float
    max_rerank: int

    def search(self, index: Handle, k: int, **options: Any) -> np.ndarray:
        """Return each query's k hits: in the codes' order, unless `options` ask for re-ranking."""
        plan = plan_nearest(index, Request(as_vectors(self.queries)), k, **options)
        # Re-ranking close calls would move true neighbours forward, and make a shallow depth look enough.
        return gather(replace(plan, close_calls=None)).rows

    def depth(self, index: Handle, deepest: int, **options: Any) -> tuple[int, float, bool]:
        """The least depth whose recall, less a standard error, meets the target; that recall; and whether it does."""
        candidates = _others(self.search(index, deepest + 1, **options), self.own)
        found = np.array([np.isin(rows, wanted) for rows, wanted in zip(candidates, self.truth, strict=True)])
        shares = found.cumsum(axis=1, dtype=np.float32) / self.truth.shape[1]
        recalls = shares.mean(axis=0, dtype=np.float64)
        enough = recalls - shares.std(axis=0) / np.sqrt(len(shares)) >= self.recall - 1e-6
        depth = max(int(np.argmax(enough if enough.any() else recalls)) + 1, self.truth.shape[1])
        return depth, float(recalls[depth - 1]), bool(enough.any())

    def speed(self, index: Handle, **options: Any) -> float:
        seconds = []
        for _ in range(4):
            started = time.perf_counter()
            self.search(index, self.truth.shape[1], **options)
            seconds.append(time.perf_counter() - started)
        return len(self.queries) / min(seconds)


def _candidates(index: Handle, method: str, goal: _Goal) -> Iterator[Candidate]:
    probe_settings, deepest = index.kind.probe_settings(index.manifest.n_rows), goal.max_rerank
    for probes, most_candidates in probe_settings:
        most = deepest if most_candidates is None else min(deepest, max(goal.truth.shape[1], most_candidates))
        rerank, recall, met = goal.depth(index, most, probes=probes)
        if met or probes == probe_settings[-1].probes:
            speed, n_bits = goal.speed(index, rerank=rerank, probes=probes), index.manifest.settings.n_bits
            yield Candidate(method, n_bits, rerank, probes, recall, met, speed, index.kind.storage.row_bytes)
        if met and rerank > 0.9 * deepest and deepest < goal.max_rerank:
            return  # More probes have stopped saving candidates.
        deepest = rerank if met else deepest


def _lengths(method: str, n_bits: int | Sequence[int] | None, dim: int) -> list[int]:
    return kind_of_method(method).usual_bits(dim) if n_bits is None else listed(n_bits)


def _commands(source: Source, best: Candidate, k: int, metric: str, seed: int) -> tuple[str, str]:
    """The build and the search that give this candidate."""
    reading = source.origin.options.flags() if source.origin else []
    training = ["--method", best.method, "--bits", best.n_bits, "--metric", metric, "--seed", seed]
    probing = ["--probes", best.probes] if best.probes else []
    return (
        _command("build", source.origin or "SOURCE", "INDEX", *reading, *training),
        _command("search", "INDEX", "QUERIES", "-k", k, "--rerank", best.rerank, *probing),
    )


def _command(*words: object) -> str:
    return shlex.join(["distimvh", *map(str, words)])


@obeys_deadline
def tune(
    source: Any,
    recall: float = 0.9,
    *,
    k: int = 10,
    queries: Any = None,
    methods: str | Sequence[str] = (DEFAULT_METHOD, "itq", "imh-cells"),
    n_bits: int | Sequence[int] | None = None,
    metric: str = "l2",
    max_rerank: int = 10_000,
    seed: int = 0,
    scratch: PathLike | None = None,
    client: Any = None,
    n_threads: int | None = None,
    deadline: float | None = None,
) -> Tuning:
    """Find the method, bits and re-rank depth that reach `recall` of the true `k` nearest rows in the least time.

    Without `queries`, 1,000 rows serve, each held out of its own search. Trial indexes are built in `scratch`, a
    temporary folder by default, which a cluster's workers must be able to reach. Unless `n_bits` is given, "nearest"
    is tried at 2, 4 and 8 bits per dimension, and other methods at 128, 256 and 512 bits.
    """
    corpus, runner = as_vectors(source), make_runner(client, n_threads, deadline)
    recall = recall_target(recall)
    one_of("the metric", metric, METRICS)
    rng, k = np.random.default_rng([whole_number("the seed", seed, 0), 1]), whole_number("k", k)
    pool = corpus
    if queries is not None:
        pool = as_vectors(as_queries(matched(as_array(queries, "the query array"), corpus.dimensions, corpus.dim)))
    chosen = sample_rows(len(pool), _QUERIES, rng)
    own = chosen if queries is None else np.full(len(chosen), -1)
    vectors = pool.take(chosen, max_magnitude(unit=metric == "cosine"))
    whole_number("k", k, 1, len(corpus) - 1)
    if pool.dim != corpus.dim:
        raise InputError(f"{pool.name} has {pool.dim:,} columns, but {corpus.name} has {corpus.dim:,}")
    truth = _others(exact_neighbors(runner, [(corpus, 0, np.arange(len(corpus)))], vectors, k + 1, metric)[0], own)
    goal, candidates = _Goal(vectors, own, truth, recall, whole_number("max_rerank", max_rerank, k)), list[Candidate]()
    trials = [(method, bits) for method in listed(methods) for bits in _lengths(method, n_bits, corpus.dim)]
    temporary = private_folder(locate(scratch) if scratch else None)
    measured_anyway = warnings.catch_warnings(action="ignore", category=LengthWarning)
    with phase("tune", len(trials), "indexes") as advance, listening(None), measured_anyway, temporary as folder:
        root = folder / "index"
        for method, bits in trials:
            try:
                model = train(corpus, method, bits, seed=seed, metric=metric)
                index, _ = build(corpus, root, model, runner, metric=metric, no_items=True)
                candidates += _candidates(index, method, goal)
            except InputError as error:
                if not candidates and (method, bits) == trials[-1]:
                    raise
                log.warning("%s at %s bits is left out: %s", method, bits, error)
            finally:
                root.delete()
            advance(1)
    best = max(candidates, key=lambda c: (c.met, c.queries_per_second if c.met else c.recall))
    ties = [c for c in candidates if c.met and c.queries_per_second * _SAME_SPEED >= best.queries_per_second]
    best = min(ties, key=lambda c: (c.bytes_per_row, -c.queries_per_second), default=best)
    caveat = _NO_REAL_QUERIES if queries is None else None
    return Tuning(best, tuple(candidates), _commands(corpus, best, k, metric, seed), caveat)
