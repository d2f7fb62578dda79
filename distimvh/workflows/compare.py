"""Running methods × bit lengths × settings × seeds on the user's data."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from distimvh.digests import digest_bytes, digest_json
from distimvh.encoding.model import ONLY_VIEW
from distimvh.errors import InputError, NotFoundError
from distimvh.hashers.base import MultiViewHasher, aligned_views, one_of
from distimvh.hashers.methods import METHODS, make_hasher
from distimvh.index.kinds import kind_of_method
from distimvh.index.originals.content import read_content
from distimvh.index.search.exact import exact_neighbors
from distimvh.kernels.rerank import METRICS
from distimvh.limits import MAX_BITS, whole_number
from distimvh.locations import Location, PathLike, locate
from distimvh.metrics.protocols import PROTOCOLS
from distimvh.progress import log, phase
from distimvh.results.comparison import Comparison
from distimvh.runners import Runner, make_runner
from distimvh.runners.deadline import obeys_deadline
from distimvh.sources.files import in_encoding
from distimvh.sources.tables.label_files import as_labels
from distimvh.sources.vectors import as_vectors
from distimvh.version import __version__
from distimvh.workflows import plots as plotting
from distimvh.workflows.trials import EXACT, Experiment, Trial, run_trial

_DEFAULT_METHOD = "nearest"
_USUAL_BITS = (16, 32, 64)


def listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range | np.ndarray) else [values]


def _suitable(experiment: Experiment) -> list[str]:
    """Return the methods with short codes that suit the data."""
    hashers = {name: make_hasher(name) for name in METHODS if not kind_of_method(name).has_long_codes}
    return [
        name
        for name, hasher in hashers.items()
        if isinstance(hasher, MultiViewHasher) == (len(experiment.views) > 1)
        and (experiment.labels or not hasher._needs_labels)
    ]


def _lengths(method: str, n_bits: Any) -> Sequence[int | None]:
    if n_bits is None:
        return [None] if kind_of_method(method.lower()).has_long_codes else _USUAL_BITS
    return [whole_number("the number of bits", bits, 1, MAX_BITS) for bits in dict.fromkeys(listed(n_bits))]


def _trials(methods: list[str], n_bits: Any, seeds: list[int], sweep: Mapping[str, Any]) -> list[Trial]:
    """A swept setting applies to the methods that have it. Without `n_bits`, long codes take their own length."""
    known = {method: make_hasher(method).get_params() for method in methods}
    if unknown := [name for name in sweep if not any(name in params for params in known.values())]:
        raise InputError(f"none of {', '.join(methods)} has a setting {unknown[0]!r}")
    try:
        sweep = json.loads(
            json.dumps({name: listed(values) for name, values in sweep.items()}, default=np.generic.item)
        )
    except TypeError:
        raise InputError("a sweep takes numbers, text and truth values") from None
    trials = []
    for method in methods:
        names = [name for name in sweep if name in known[method]]
        for bits, values, seed in product(_lengths(method, n_bits), product(*(sweep[name] for name in names)), seeds):
            trials.append(Trial(method.lower(), bits, seed, dict(zip(names, values, strict=True))))
    return trials


def _identity(experiment: Experiment, runner: Runner) -> str:
    labels, contents = experiment.labels, {name: read_content(view, runner) for name, view in experiment.views.items()}
    return digest_json(
        __version__,
        contents,
        labels and digest_bytes(labels.offsets, labels.classes),
        experiment.description,
        experiment.sample,
        "cosine, by unit rows" if experiment.metric == "cosine" else experiment.metric,
    )


def _neighbors(experiment: Experiment, seed: int, runner: Runner) -> np.ndarray | None:
    if experiment.labels is not None or experiment.is_paired:
        return None
    source, split = experiment.views[ONLY_VIEW], experiment.split(seed)
    k = min(experiment.n_neighbors, len(split.database))
    queries = experiment.take(ONLY_VIEW, split.queries)
    return exact_neighbors(runner, [(source, 0, split.database)], queries, k, experiment.metric)[0]


def _run(experiment: Experiment, trials: list[Trial], runner: Runner, output: Location | None) -> list[dict[str, Any]]:
    """Each run is stored as it finishes, under a digest of everything that it depends on."""
    identity, runs = _identity(experiment, runner), dict[int, dict[str, Any]]()
    files = [output / f"runs/{digest_json(identity, asdict(trial))}.json" for trial in trials] if output else []
    for number, file in enumerate(files):
        with suppress(NotFoundError, ValueError):
            runs[number] = json.loads(file.read())
    pending = [number for number in range(len(trials)) if number not in runs]
    neighbors = {seed: _neighbors(experiment, seed, runner) for seed in {trials[number].seed for number in pending}}

    def keep(position: int, result: dict[str, Any]) -> None:
        number = pending[position]
        data = json.dumps(asdict(trials[number]) | result)
        runs[number] = json.loads(data)
        if "error" in result:
            log.warning("%s at %s bits failed: %s", trials[number].method, trials[number].bits, result["error"])
        elif files:
            files[number].write(data.encode())
        advance(1)

    runner.check_reach([file for view in experiment.views.values() for file in view.some_files()])
    with (
        phase("compare", len(pending), "runs") as advance,
        threadpool_limits(1),  # Runs on threads share this process's cores.
    ):
        runner.run(run_trial, [(experiment, trials[n], neighbors[trials[n].seed]) for n in pending], done=keep)
    return [runs[number] for number in range(len(trials))]


@obeys_deadline
def compare(
    source: Any,
    *,
    labels: Any = None,
    methods: str | Sequence[str] | None = None,
    n_bits: int | Sequence[int] | None = None,
    seeds: int | Sequence[int] = (0, 1, 2),
    protocol: str | None = None,
    sweep: Mapping[str, Any] | None = None,
    sample: int = 100_000,
    n_neighbors: int = 10,
    metric: str = "l2",
    rerank: int | None = None,
    output: PathLike | None = None,
    plots: PathLike | None = None,
    client: Any = None,
    n_threads: int | None = None,
    deadline: float | None = None,
    encoding: str | None = None,
) -> Comparison:
    """Score methods on `source`, or on a dict of views, beside the exact scan of the raw vectors.

    Relevant rows share a label with the query. Without labels they are its own pair in the other view or, with one
    view, its `n_neighbors` nearest. `protocol` defaults to "imh" for one view and "held-out" for several. `sweep` maps
    a setting to the values to try, and `sample` caps the training rows.

    `methods` defaults to all that suit the data, and "nearest" with its own defaults, which searches within a view
    only. `n_bits` defaults to 16, 32 and 64, or for "nearest" to its own length. Every run builds an index, and
    "search_precision_at_10" scores the hits that it returns.
    With `metric="cosine"` every model ignores length, as in `train`.

    Across views, each query's partner is also sought among the rows that were not trained on. With `rerank`, the scores
    at k across views are those of the re-ranked search, and one that covers the database also gives "reranked_map".

    The folder `output` gets results.json and results.csv, and keeps finished runs so that the comparison resumes.
    A run that fails is reported in the result, and tried again next time.
    """
    source, labels = in_encoding(source, encoding), in_encoding(labels, encoding)
    views = aligned_views(source) if isinstance(source, Mapping) else {ONLY_VIEW: as_vectors(source)}
    first, protocol = next(iter(views.values())), protocol or ("imh" if len(views) == 1 else "held-out")
    one_of("the protocol", protocol, PROTOCOLS)
    one_of("the metric", metric, METRICS)
    whole_number(f"the number of rows of {first.name}", len(first), 10)
    found = None if labels is None else as_labels(labels, len(first), first.name)
    if rerank is not None and len(views) == 1:
        raise InputError("compare re-ranks only across views; for one view use `distimvh tune`, or leave out --rerank")
    experiment = Experiment(
        views,
        found,
        protocol,
        sample=whole_number("sample", sample, 2),
        metric=metric,
        n_neighbors=whole_number("n_neighbors", n_neighbors),
        rerank=None if rerank is None else whole_number("rerank", rerank),
    )
    seeds = [whole_number("a seed", seed, 0) for seed in dict.fromkeys(listed(seeds))]
    trials = _trials(_suitable(experiment) if methods is None else listed(methods), n_bits, seeds, sweep or {})
    baselines = [_DEFAULT_METHOD, EXACT] if methods is None and not experiment.is_paired else [EXACT]
    trials += [Trial(method, None, seed, {}) for method, seed in product(baselines, seeds)]
    if plots:
        plotting.require_matplotlib()
    folder = locate(output) if output else None
    comparison = Comparison(
        experiment.description, _run(experiment, trials, make_runner(client, n_threads, deadline), folder)
    )
    if folder:
        comparison._save(folder)
    if plots:
        plotting.plot_comparison(comparison, locate(plots))
    return comparison
