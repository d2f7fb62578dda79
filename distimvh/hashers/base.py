"""What all hashers share: `fit` checks the input, calls the method's `_train`, and keeps the encoders as a model.

A method subclasses `SingleViewHasher` or `MultiViewHasher`, names itself in `_method`, and writes `_train`.
Most need no more. It may also override:

    _sample                     how many rows `train` draws
    _copies                     how many times the size of its rows training holds beside them, at most
    _working_bytes(n_rows, dim) in place of `_copies`, if it also holds large matrices of another shape
    _needs_labels               whether it cannot train without labels
    _takes_labels               whether `_train` gets labels if there are any
    _default_bits(dim)          if `n_bits=None` stands for a length that depends on the data
    _sampled_rows(...)          if some rows are worth more than others
    _given_sample(size, n_rows) if a setting depends on the size of the sample or of the corpus
    _fine_bits, _train_fine     if a second code orders the rows that the first ties
    _labels_can_be_a_view       with several views: whether `fit` also takes one view and labels

A method whose encoder is not an `Encoder`, as `nearest`'s is not, has limits and steps of its own:

    _metrics_of_its_own         those for which it trains another model than for l2
    _sample_size(n_rows, dim)   in place of `_sample`, if that depends on the corpus
    _training_in_tasks(...)     if a large sample is to be read and used by tasks, and not by `fit`
    _may_train_on_a_worker      if `fit` has no warning to give, and so may run in a task
    _check_bits, _largest_value the code lengths and the values that it takes
    _costs(source, encoder)     what a dry run estimates of its index
    _rows, _finish              how the rows are read, and how the model is made

The other private methods are the steps of `fit`, and are not overridden.

For the cosine metric, `train` sets `_unit`. Then `_train` gets rows of unit length, and `fit` makes its encoders scale
every row likewise. Only a method whose encoder takes roots must look at `_unit`, since it scales after the root.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import validate_data

from distimvh.encoding.encoder import Encoder
from distimvh.encoding.model import ONLY_VIEW, Model, names_to_record
from distimvh.errors import DistimvhError, InputError
from distimvh.hashers.diagnosis import warn_if_spoiled
from distimvh.hashers.linalg import sample_rows, unit_rows
from distimvh.hashers.scoring import self_retrieval
from distimvh.kernels.rows import hash_rows
from distimvh.limits import MAX_BITS, max_magnitude, whole_number
from distimvh.locations import PathLike
from distimvh.runners import Runner
from distimvh.sources.base import Source, check_fits
from distimvh.sources.files import is_path
from distimvh.sources.memory import ArraySource, comes_from, frame_headings, is_frame
from distimvh.sources.tables.label_files import as_labels
from distimvh.sources.tables.labels import Labels
from distimvh.sources.vectors import as_array, as_vectors


class NotFittedError(InputError, exceptions.NotFittedError):
    pass


class Hasher(BaseEstimator, ABC):
    """A scikit-learn estimator whose `fit` leaves a `Model` in `model_`."""

    model_: Model
    _sample = 100_000
    _copies = 1.5
    _metric = "l2"  # The one that the model is to serve.
    _metrics_of_its_own: tuple[str, ...] = ("cosine",)  # Those for which it trains another model than for l2.
    _n_threads: int | None = None  # For training that runs its own threads.
    _may_train_on_a_worker = False  # Whether `fit` has no warning to give, and so may run in a task.

    def __init__(self, n_bits: int = 64, *, random_state: Any = None) -> None:
        self.n_bits = n_bits
        self.random_state = random_state

    def encode(self, X: Any, view: str | None = None) -> Any:
        """Packed codes: uint8, (n, ceil(n_bits / 8)), in `numpy.packbits` order. A Dask array gives a lazy one."""
        return self._model().encode(X, view)

    def embed(self, X: Any, view: str | None = None) -> Any:
        """The real values whose signs are the bits: float32, (n, n_bits)."""
        return self._model().embed(X, view)

    def transform(self, X: Any, view: str | None = None) -> Any:
        """One 0/1 column per bit: uint8, (n, n_bits)."""
        return self._model().transform(X, view)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model file, for `load_model`. A different file at `path` is kept unless `overwrite`."""
        self._model().save(path, overwrite=overwrite)

    @property
    @abstractmethod
    def _method(self) -> str:
        """The name in `METHODS`, which the model records. A class attribute will do."""

    @property
    def _needs_labels(self) -> bool:
        """Whether `fit` requires labels with these settings. A class attribute will do."""
        return False

    @property
    def _takes_labels(self) -> bool:
        """Whether `fit` uses labels that it is given. A class attribute will do."""
        return self._needs_labels

    @property
    def _unit(self) -> bool:
        """Whether the model is to ignore the length of rows."""
        return self._metric == "cosine"

    def _largest_value(self) -> float:
        return max_magnitude(self._unit)

    def _check_bits(self, dim: int) -> None:
        whole_number("n_bits", self._default_bits(dim), 1, MAX_BITS)
        self._fine_bits()

    def _costs(self, source: Source, encoder: Any) -> tuple[int, dict[str, float]]:
        """For a dry run: an index's bytes beyond its codes and columns, and estimates of its costs, if there are any.

        `encoder` is None unless a model has been trained already.
        """
        return 0, {}

    def _fine_bits(self) -> int:
        """The checked length of the fine codes; 0 for none."""
        return 0

    def _train_fine(self, views: dict[str, np.ndarray], rng: np.random.Generator) -> list[Encoder]:
        """Learn each view's fine hash function. This runs after `_train`, whose codes it so cannot change."""
        raise NotImplementedError

    def _add_fine_codes(self, views: dict[str, np.ndarray], rng: np.random.Generator) -> None:
        """Give `model_` its fine encoders, if these settings have any."""
        if self._fine_bits():
            fine_encoders = dict(zip(views, self._train_fine(views, rng), strict=False))
            self.model_ = Model(
                self._model()._encoders, self._method, self._plain_params(), fine_encoders=fine_encoders
            )

    def _sample_size(self, n_rows: int, dim: int) -> int:
        """The rows that `train` draws from such a corpus unless told otherwise."""
        return self._sample

    def _training_in_tasks(self, source: Source, size: int, seed: int, runner: Runner) -> Any:
        """A training on `size` rows that has a `recipe` and a `fit` of its own; or None, for one in this process."""
        return None

    def _working_bytes(self, n_rows: int, dim: int) -> int:
        """The most that training holds beside `n_rows` float32 rows. With several views, `dim` is their sum."""
        return int(self._copies * 4 * n_rows * dim)

    def _needed_bytes(self, n_rows: int, dim: int) -> int:
        """What `_working_bytes` counts, the rows themselves, and any copy of them at unit length."""
        return self._working_bytes(n_rows, dim) + 4 * n_rows * dim * (2 if self._unit else 1)

    def _check_memory(self, n_rows: int, dim: int, are_read: bool) -> None:
        """Refuse training that cannot fit, counting the rows too unless they `are_read` already."""
        needed = self._working_bytes(n_rows, dim) if are_read else self._needed_bytes(n_rows, dim)
        check_fits(f"training {self._method} on {n_rows:,} × {dim:,} values", needed, "take a smaller sample")

    def _sampled_rows(self, n_rows: int, size: int, labels: Labels | None, rng: np.random.Generator) -> np.ndarray:
        """Which `size` rows to train on, ascending."""
        return sample_rows(n_rows, size, rng)

    def _plain_params(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in self.get_params(deep=False).items()}

    def _default_bits(self, dim: int) -> int:
        """The length of the codes for rows of `dim` columns."""
        return self.n_bits

    def _given_sample(self, size: int, n_rows: int) -> None:
        """`train` calls this before it reads the `size` rows that it will fit on, out of a corpus of `n_rows`."""

    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self.model_

    def _begin(self) -> np.random.Generator:
        """The generator for this fit."""
        if isinstance(self.random_state, np.random.RandomState):
            return np.random.default_rng(self.random_state.randint(2**31))
        if self.random_state is None or isinstance(self.random_state, np.random.Generator):
            return np.random.default_rng(self.random_state)
        return np.random.default_rng(whole_number("random_state", self.random_state, 0))

    def _rows(self, source: Source, rows: np.ndarray | None = None) -> np.ndarray:
        """These rows, or all, as `_train` takes them: checked, and float32. They may be the caller's own array."""
        if len(source) < 2:
            raise InputError(f"{source.name}: has 1 sample; training needs at least two rows")
        X = _float_rows(source, rows, self._largest_value())
        return unit_rows(X) if self._unit else X

    def _labels(self, labels: Any, n_rows: int) -> Labels:
        """The checked labels of `n_rows` training rows."""
        if labels is None:
            raise InputError(
                f"{self._method} learns from labels, so it requires y to be passed, but the target y is None; "
                "pass --labels"
            )
        found = as_labels(labels, n_rows, "the training data")
        if (n_sets := len(found.take(np.flatnonzero(found.counts)).distinct()[1])) < 2:
            raise InputError(
                f"the training labels have {n_sets} class, and {self._method} needs two or more; check them, take a "
                "larger sample, or use a method without labels"
            )
        return found

    def _finish(self, encoders: dict[str, Encoder], views: dict[str, np.ndarray], labels: Labels | None) -> Self:
        """Keep the encoders as `model_`, and warn if they have not learnt from the training rows."""
        if self._unit:
            encoders = {name: replace(encoder, unit=True) for name, encoder in encoders.items()}
        self.model_ = Model(encoders, self._method, self._plain_params())
        for name, X in views.items():
            warn_if_spoiled(encoders[name], X, labels, "" if name == ONLY_VIEW else f" of view {name!r}")
        return self


class SingleViewHasher(TransformerMixin, Hasher):
    """A method that learns one hash function from one matrix."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on all the rows of `X`. Only supervised settings use `y`."""
        rng = self._begin()
        source = as_vectors(self._validated(X, reset=True), "X")
        names = frame_headings(X) if is_frame(X) else source.dimensions  # scikit-learn takes every column of a frame.
        X = self._rows(source)
        self.n_features_in_ = X.shape[1]
        self._check_bits(X.shape[1])
        self._check_memory(len(X), X.shape[1], are_read=True)
        labels = self._labels(y, len(X)) if self._needs_labels else None
        self._finish({ONLY_VIEW: self._train(X, labels, rng)}, {ONLY_VIEW: X}, labels)
        self._add_fine_codes({ONLY_VIEW: X}, rng)
        self.model_._dimensions = names_to_record({ONLY_VIEW: names})
        return self

    @abstractmethod
    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        """Learn the hash function.

        Parameters
        ----------
        X : float32, (n, dim)
            Two or more finite rows. `fit` encodes them afterwards, so leave them as they are.
        labels : Labels of n rows, or None unless `_needs_labels`
        rng : the only source of randomness

        Returns
        -------
        Encoder from (n, dim) to (n, n_bits)
        """

    def transform(self, X: Any, view: str | None = None) -> Any:
        """One 0/1 column per bit: uint8, (n, n_bits)."""
        return self._model().transform(self._validated(X, reset=False), view)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"bit{i}" for i in range(self._model().n_bits)], object)

    def score(self, X: Any, y: Any = None) -> float:
        """Tie-aware mAP when up to 1,000 rows of `X` each search the rest.

        Relevant means sharing a label or, without `y`, being among the nearest 2% by Euclidean distance.
        """
        source = as_vectors(self._model()._matched(as_array(self._validated(X, reset=False), "X"), None))
        return self_retrieval(self.encode(source), source, None if y is None else as_labels(y, len(source), "X"))

    def _validated(self, X: Any, reset: bool) -> Any:
        """scikit-learn's own checks, for the inputs that it knows. Values are checked as they are read."""
        if is_path(X) or isinstance(X, Source) or any(comes_from(X, name) for name in ("dask", "zarr", "h5py")):
            return X
        if is_frame(X) and not reset and not hasattr(self, "feature_names_in_") and self._model()._dimensions:
            return X
        with as_input_error():
            return validate_data(self, X, reset=reset, accept_sparse=True, ensure_all_finite=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []
        tags.target_tags.required = self._needs_labels
        return tags


class MultiViewHasher(Hasher):
    """A method that learns a hash function for each of several views, into one Hamming space."""

    _labels_can_be_a_view: ClassVar[bool] = False

    def fit(self, views: Any, labels: Any = None) -> Self:
        """Train on up to `_sample` rows of `views`, a matrix per name in which row i always describes the same item."""
        rng, is_lone = self._begin(), self._is_lone(views)
        sources = self._sources(views, labels)
        self._check_bits(1)
        n_rows, found = len(next(iter(sources.values()))), None
        if is_lone or self._needs_labels or (self._takes_labels and labels is not None):
            found = self._labels(labels, n_rows)
        rows = self._sampled_rows(n_rows, self._sample, found, rng)
        matrices = {name: self._rows(source, rows) for name, source in sources.items()}
        self._check_memory(len(rows), sum(X.shape[1] for X in matrices.values()), are_read=True)
        for name, X in matrices.items():
            if not np.ptp(X, axis=0).any():
                raise InputError(
                    f"every training row of view {name!r} is the same; check its features, or leave it out"
                )
        found = found if found is None else self._labels(found.take(rows), len(rows))
        self._finish(dict(zip(matrices, self._train(matrices, found, rng), strict=True)), matrices, found)
        self._add_fine_codes(matrices, rng)
        self.model_._dimensions = names_to_record({name: source.dimensions for name, source in sources.items()})
        return self

    def _is_lone(self, views: Any) -> bool:
        """Whether `views` is a single one, for which this method takes the labels as the other."""
        return self._labels_can_be_a_view and not (isinstance(views, Mapping) and len(views) != 1)

    def _sources(self, views: Any, labels: Any) -> dict[str, Source]:
        if not self._is_lone(views):
            return aligned_views(views)
        if labels is None:
            raise InputError(
                f"{self._method} needs labels, or two or more named views: pass --labels, or --view NAME=SOURCE for "
                "each; for one view without labels use imh or nearest"
            )
        named = views if isinstance(views, Mapping) else {ONLY_VIEW: views}
        return {str(name): as_vectors(data) for name, data in named.items()}

    @abstractmethod
    def _train(self, views: dict[str, np.ndarray], labels: Any, rng: np.random.Generator) -> list[Encoder]:
        """Learn the hash functions.

        Parameters
        ----------
        views : name → float32, (n, that view's dim)
            Row i of each describes the same item. `fit` encodes them afterwards, so leave them as they are.
        labels : Labels of n rows, or None if there are none to use
        rng : the only source of randomness

        Returns
        -------
        An Encoder for each view, in order, from (n, that view's dim) to (n, n_bits)
        """


def _float_rows(source: Source, rows: np.ndarray | None, limit: float) -> np.ndarray:
    """Ascending rows, or all, as checked float32. An array that already is just that is not copied."""
    is_whole = rows is None or len(rows) == len(source)
    if is_whole and isinstance(source, ArraySource) and source.is_mapped and source.dtype == np.float32:
        if (bad := hash_rows(source.array, limit)[0]) >= 0:
            raise source.bad_row(bad, source.array[bad])
        return np.asarray(source.array)
    return source.take(np.arange(len(source)) if rows is None else rows, limit)


def aligned_views(views: Any) -> dict[str, Source]:
    if not isinstance(views, Mapping) or len(views) < 2 or not all(isinstance(name, str) and name for name in views):
        raise InputError('this method needs two or more named views: --view NAME=SOURCE, or {"image": X, "text": T}')
    sources = {name: as_vectors(data, f"view {name!r}") for name, data in views.items()}
    if len({len(source) for source in sources.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(source):,}" for name, source in sources.items())
        raise InputError(f"the views differ in length ({lengths} rows); give each item one row in every view")
    return sources


@contextmanager
def as_input_error(context: str = "") -> Iterator[None]:
    try:
        yield
    except DistimvhError:
        raise
    except ValueError as error:
        raise InputError(f"{context}{error}") from error


def one_of(name: str, value: Any, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def too_many_bits(method: str, n_bits: int, most: int, reason: str) -> None:
    if n_bits > most:
        raise InputError(f"{method} can supply at most {max(most, 0):,} bits here, not {n_bits:,}: {reason}")


def _plain(value: Any) -> Any:
    """A setting as JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | Real) else type(value).__name__
