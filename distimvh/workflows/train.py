"""Training on a seeded sample of sources that need not fit in memory."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from distimvh.cache import CACHE
from distimvh.digests import digest_bytes, digest_json
from distimvh.encoding.model import ONLY_VIEW, Model, load_model, names_to_record, parse_model
from distimvh.errors import DamagedError, InputError
from distimvh.hashers.methods import make_hasher
from distimvh.index.write.build import check_metric, existing
from distimvh.limits import whole_number
from distimvh.locations import Location, PathLike, locate
from distimvh.progress import log, phase
from distimvh.runners import Runner, make_runner
from distimvh.runners.deadline import obeys_deadline
from distimvh.sources.base import Source
from distimvh.sources.files import in_encoding
from distimvh.sources.memory import ArraySource
from distimvh.sources.tables.label_files import as_labels
from distimvh.sources.tables.labels import Labels
from distimvh.sources.vectors import as_vectors
from distimvh.storage.models import find_model

_LEAST_SENT_BYTES = 64 << 20  # A training that needs less is over before a worker has imported its code.


class Training(Protocol):
    """A training whose settings are checked, and which has yet to run."""

    @property
    def n_rows(self) -> int:
        """The size of the sample."""

    @property
    def recipe(self) -> str:
        """A digest by which a rerun knows the model."""

    def fit(self, staging: Location | None = None) -> Model:
        """Train the model. Any tasks on a cluster pass files through the folder `staging`."""


@dataclass(frozen=True)
class _TrainingInMemory:
    """A hasher and its sample."""

    hasher: Any
    views: dict[str, np.ndarray]
    labels: Labels | None
    dimensions: dict[str, tuple[str, ...]]  # The names that the model is to record, by view.

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.views.values())))

    @property
    def nbytes(self) -> int:
        return sum(X.nbytes for X in self.views.values())

    @cached_property
    def recipe(self) -> str:
        """A digest of all that decides the model."""
        arrays = [*self.views.values(), *((self.labels.offsets, self.labels.classes) if self.labels else ())]
        settings: tuple[Any, ...] = (
            type(self.hasher).__name__,
            repr(sorted(item for item in self.hasher.get_params().items() if item[0] != "fine_bits")),
            list(self.views),
        )
        settings += (self.dimensions,) if self.dimensions else ()
        settings += (fine_bits,) if (fine_bits := self.hasher._fine_bits()) else ()
        recipe = digest_json(settings, [(array.shape, digest_bytes(array.ravel())) for array in arrays])
        metric = self.hasher._metric
        return digest_json(recipe, metric) if metric in self.hasher._metrics_of_its_own else recipe

    def fit(self, staging: Location | None = None) -> Model:
        sources = {name: ArraySource(X, "the sample") for name, X in self.views.items()}
        with phase("train"):
            model = self.hasher.fit(sources[ONLY_VIEW] if list(sources) == [ONLY_VIEW] else sources, self.labels).model_
        model._recipe, model._dimensions = self.recipe, self.dimensions
        return model


@dataclass(frozen=True)
class _Sampling:
    """The settings of a training in memory, and the sources of its sample."""

    hasher: Any
    sources: dict[str, Source]
    labels: Labels | None
    size: int
    seed: int

    def read(self) -> _TrainingInMemory:
        hasher, sources, n_rows = self.hasher, self.sources, len(next(iter(self.sources.values())))
        rows = hasher._sampled_rows(n_rows, self.size, self.labels, np.random.default_rng(self.seed))
        hasher._given_sample(len(rows), n_rows)
        hasher._check_memory(len(rows), sum(view.dim for view in sources.values()), are_read=False)
        with phase("sample"):
            views = {name: view.take(rows, hasher._largest_value()) for name, view in sources.items()}
        dimensions = names_to_record({name: view.dimensions for name, view in sources.items()})
        return _TrainingInMemory(hasher, views, self.labels and self.labels.take(rows), dimensions)


@dataclass(frozen=True)
class _TrainingOnWorker:
    """A training in the memory of one worker, which caches the sample under `key` between its two tasks."""

    sampling: _Sampling
    n_rows: int
    runner: Runner
    key: bytes = field(default_factory=lambda: os.urandom(16))

    @cached_property
    def recipe(self) -> str:
        with phase("sample"):
            return self.runner.run_one(_recipe_of, self.sampling, self.key)

    def fit(self, staging: Location | None = None) -> Model:
        with phase("train"):
            return parse_model(self.runner.run_one(_model_bytes, self.sampling, self.key), "the trained model")


def _recipe_of(sampling: _Sampling, key: bytes) -> str:
    return CACHE.get(key, sampling.read, may_be_mapped=False).recipe


def _model_bytes(sampling: _Sampling, key: bytes) -> bytes:
    training = CACHE.find(key) or sampling.read()
    CACHE.forget(key)
    return training.fit()._bytes


def _suits_a_worker(hasher: Any, source: Source, n_rows: int, runner: Runner) -> bool:
    """Whether one of a cluster's workers can read and hold a training on `n_rows`, and it is worth sending."""
    if runner.shares_memory or not hasher._may_train_on_a_worker or source.origin is None:
        return False
    return _LEAST_SENT_BYTES <= hasher._needed_bytes(n_rows, source.dim) <= runner.cache_bytes


def draw_sample(
    source: Any,
    method: str,
    *,
    n_bits: int | None,
    labels: Any,
    sample: int | None,
    seed: int,
    metric: str,
    params: Mapping[str, Any],
    runner: Runner,
) -> Training:
    """Check the settings, and read the rows to train on, unless tasks on `runner` are to read them."""
    from distimvh.hashers.base import MultiViewHasher

    check_metric(metric)
    n_bits = None if n_bits is None else whole_number("the number of bits", n_bits)
    hasher = make_hasher(method, **{"n_bits": n_bits, "random_state": whole_number("the seed", seed, 0), **params})
    # Other methods than nearest serve ip only among rows of one length, where it ranks as the cosine does.
    hasher._metric = "cosine" if metric == "ip" and metric not in hasher._metrics_of_its_own else metric
    uses_labels = hasher._takes_labels
    if isinstance(hasher, MultiViewHasher):
        sources = hasher._sources(source, labels)
        uses_labels |= hasher._is_lone(source)
    elif isinstance(source, Mapping):
        raise InputError(f"{method} takes one source, not named views; for several views use imvh")
    else:
        sources = {ONLY_VIEW: as_vectors(source)}
    first = next(iter(sources.values()))
    hasher._check_bits(first.dim)
    if labels is not None and not uses_labels:
        log.warning("%s does not use labels with these settings", method)
    found = as_labels(labels, len(first), first.name) if labels is not None and uses_labels else None
    size = hasher._sample_size(len(first), first.dim) if sample is None else whole_number("the sample size", sample, 2)
    n_rows = min(size, len(first))
    if in_tasks := hasher._training_in_tasks(first, n_rows, seed, runner):
        return in_tasks
    sampling = _Sampling(hasher, sources, found, size, seed)
    if _suits_a_worker(hasher, first, n_rows, runner):
        runner.check_reach(source=first)
        hasher._n_threads = 1
        return _TrainingOnWorker(sampling, n_rows, runner)
    hasher._n_threads = runner.in_process().slots
    return sampling.read()


class ModelFile(NamedTuple):
    model: Model
    n_rows: int  # Those that it was trained on.
    is_new: bool


@obeys_deadline
def train_file(
    source: Any,
    path: PathLike,
    *,
    method: str,
    n_bits: int | None,
    labels: Any,
    sample: int | None,
    seed: int,
    metric: str,
    overwrite: bool,
    client: Any = None,
    n_threads: int | None = None,
    deadline: float | None = None,
    **params: Any,
) -> ModelFile:
    """Train and save a model, unless the file was already trained from the same sample and settings."""
    options: dict[str, Any] = {"n_bits": n_bits, "labels": labels, "sample": sample, "seed": seed, "metric": metric}
    training = draw_sample(source, method, **options, params=params, runner=make_runner(client, n_threads, deadline))
    output = locate(path)
    if output.children():
        raise output.in_the_way()
    if output.is_file() and output.stat().size:
        with suppress(InputError, DamagedError):
            if (model := load_model(output))._recipe == training.recipe:
                return ModelFile(model, training.n_rows, is_new=False)
        if not overwrite:
            raise output.in_the_way()
    model = training.fit(output.parent)
    model.save(output, overwrite=overwrite)
    return ModelFile(model, training.n_rows, is_new=True)


def train_for_index(training: Training, root: Location, overwrite: bool) -> Model:
    """The model for `build --method`: the one that an earlier run stored, or else a new one."""
    base = existing(root)
    if base is None or overwrite:
        return find_model(root, training.recipe) or training.fit(root / "staging")
    model = find_model(root, training.recipe)
    if model and model._digest == base.settings.model:
        return model
    raise root.in_the_way()


@obeys_deadline
def train(
    source: Any,
    method: str = "imh",
    n_bits: int | None = None,
    *,
    labels: Any = None,
    sample: int | None = None,
    seed: int = 0,
    metric: str = "l2",
    output: PathLike | None = None,
    overwrite: bool = False,
    client: Any = None,
    n_threads: int | None = None,
    deadline: float | None = None,
    encoding: str | None = None,
    **params: Any,
) -> Model:
    """Train `method` on a uniform sample of `source`, or of a dict of views, reading only the sampled rows.

    `sample` defaults to a size that suits the method, and `params` go to its constructor. With `output` the model is
    saved; if that file was already trained from the same sample and settings, it is returned as it is.

    With `metric="cosine"` the model ignores length: it learns from rows of unit length, and scales each row it encodes.

    A large `nearest` is trained in tasks, on `n_threads` or on the Dask cluster of `client`. A cluster needs `output`,
    since its workers pass files through that file's folder.
    """
    source, labels = in_encoding(source, encoding), in_encoding(labels, encoding)
    options: dict[str, Any] = {"n_bits": n_bits, "labels": labels, "sample": sample, "seed": seed, "metric": metric}
    if output is None:
        if client is not None:
            raise InputError("training on a cluster needs output=, in a folder that every worker sees")
        runner = make_runner(None, n_threads, deadline)
        return draw_sample(source, method, **options, params=params, runner=runner).fit()
    options |= {"client": client, "n_threads": n_threads, "deadline": deadline}
    return train_file(source, output, method=method, **options, overwrite=overwrite, **params).model
