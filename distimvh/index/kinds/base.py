"""The interface of a kind of index: how it encodes rows, and where to get its storage and its searchers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.encoding.model import Model
from distimvh.errors import InputError
from distimvh.index.kinds.lengths import LengthWatch, common_length, glimpse
from distimvh.index.kinds.pairs import DistancePairs, PairSource
from distimvh.index.kinds.row_groups import RowGroup, in_row_order
from distimvh.index.kinds.searcher import Searcher, TopSearcher
from distimvh.index.kinds.statistics import code_statistics
from distimvh.index.kinds.storage import CodedRows, Storage
from distimvh.index.rows.columns import fetch_column
from distimvh.index.rows.eligible import ShardPart
from distimvh.kernels.rows import digests_of
from distimvh.locations import Location
from distimvh.metrics.relevance import Relevance
from distimvh.metrics.scores import Scores
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.sources.codes import CodeSource
from distimvh.sources.memory import ArraySource
from distimvh.storage.manifest import Settings
from distimvh.storage.models import load_stored_model, no_model
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.rows.pair_keys import KeyColumns


class ProbeSetting(NamedTuple):
    """A value of `probes` for `tune` to try, and the most candidates that it gives. None means no limit."""

    probes: int | None
    most_candidates: int | None


class SearchParameters(NamedTuple):
    """The settings of a search for k hits out of `depth` candidates. `probes` is FAISS's `nprobe`.

    With `has_own_rows` the queries are stored rows, so each needs one more candidate to make up for its own row.
    """

    k: int
    depth: int
    has_own_rows: bool
    view: str | None
    probes: int | None
    recall: float | None
    reranks: bool = False


@dataclass(frozen=True)
class GroundTruth:
    """Queries with known answers. `relevant` says in words what `relevance` holds."""

    queries: Source
    view: str | None
    relevance: Relevance
    relevant: str
    ks: Sequence[int]
    n_rows: int


@dataclass(frozen=True)
class Kind(ABC):
    """One kind of index: how its rows are encoded, stored and searched.

    A kind holds no data, so it is cheap to send to a worker.
    """

    root: Location
    settings: Settings
    cell_bytes: int = 2  # Of a value in the column `cells`, if the kind has that column.

    columns: ClassVar[tuple[str, ...]]  # What a shard stores for each row, as named in `storage.segment.COLUMNS`.
    ranks_by_l2: ClassVar[bool] = False  # Whether a scan's scores estimate the Euclidean distance.
    batch_factor: ClassVar[int] = 1  # How many times the usual size a batch of queries has.
    decodes_rows: ClassVar[bool] = False  # Whether stored rows can be queries without their source.
    has_long_codes: ClassVar[bool] = False  # Whether a code has bits for every dimension, and so is far longer.

    @classmethod
    def usual_bits(cls, dim: int) -> list[int]:
        """Return the code lengths that `tune` tries for rows of `dim` dimensions."""
        return [128, 256, 512]

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # A task loads the model for itself.

    @property
    def storage(self) -> Storage:
        """The object that writes, compacts, lists and repairs this kind's files."""
        return Storage(self.root, self.settings, self.columns)

    def encoder(self, view: str | None = None) -> Encoder:
        """Return the encoder of a view, by default of the view that the index holds."""
        return self._model._encoder(self.settings.view if view is None else view)

    @cached_property
    def _model(self) -> Model:
        if self.settings.model is None:
            raise no_model(self.root)
        return load_stored_model(self.root, self.settings.model)

    def encode(self, source: Source, start: int, stop: int) -> CodedRows:
        """Encode the source rows from `start` to `stop`. Vectors also get the column "digests"."""
        if self.settings.model is None:
            codes = source.load(start, stop)
            return CodedRows({"codes": codes}, source.check_block(start, codes))
        codes, hashes = np.empty((stop - start, self.settings.n_bytes), np.uint8), np.empty(stop - start, np.uint64)
        extras = self.encoder().fill(source, start, codes, hashes)
        return CodedRows({"codes": codes, "digests": digests_of(hashes)} | extras, hashes)

    def encode_again(self, vectors: np.ndarray) -> CodedRows:
        """Encode stored rows again, given their source vectors."""
        return self.encode(ArraySource(vectors, "the stored rows"), 0, len(vectors))

    def check_model(self, encoder: Any) -> None:  # noqa: B027
        """Refuse an encoder that cannot serve the index's settings."""

    def fetch(self, snapshot: Snapshot, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the codes of stored rows, and any other values that `get` and `export` give, by name."""
        return {name: fetch_column(snapshot, rows, name) for name in self.columns}

    def as_queries(self, snapshot: Snapshot, rows: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return (vectors, codes) by which stored rows serve as queries without their source. One is None."""
        return None, fetch_column(snapshot, rows, "codes")

    def fine_codes(self, snapshot: Snapshot, rows: np.ndarray) -> np.ndarray | None:
        """Return the fine codes that stored rows have as queries, or None if this kind keeps none."""
        return None

    def describe(self, snapshot: Snapshot) -> dict[str, Any]:
        """Return the facts that `info` shows for this kind of index."""
        return {"codes": code_statistics(snapshot) if snapshot.manifest.n_rows else {}}

    def row_groups(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, since: int = 0
    ) -> list[RowGroup]:
        """Split the eligible rows, or at least the rows from `since` on, into groups to search together."""
        return in_row_order(parts, since)

    def radius_pairs(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], radius: int, since: int, same: "KeyColumns"
    ) -> list[PairSource]:
        """Plan the pairs of each row from `since` on with the earlier rows within a Hamming radius.

        The rows of a pair are equal in the columns `same`.
        """
        raise InputError(f"{self.root} has no Hamming radius")

    def allow_distances(self) -> None:
        """Refuse a search by distance, unless the codes estimate distances."""
        raise self._no_distances()

    def near(
        self,
        snapshot: Snapshot,
        parts: Sequence[ShardPart],
        runner: Runner,
        max_distance: float,
        max_matches: int,
        *,
        recall: float | None,
        is_confirmed: bool,
    ) -> Searcher:
        """Return a searcher for the rows within `max_distance`.

        With `is_confirmed` the source will check each hit, so the searcher also returns rows that may be that near.
        """
        raise self._no_distances()

    def near_pairs(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, max_distance: float, *, is_confirmed: bool
    ) -> DistancePairs:
        """Return the finder of the pairs of stored rows within `max_distance`. `is_confirmed` is as in `near`."""
        raise self._no_distances()

    def _no_distances(self) -> InputError:
        return InputError(
            f"--max-distance (max_distance=) needs an index of nearest; for {self.root} use --radius (radius=) if it "
            "has one Hamming space, or run `distimvh retrain --method nearest`"
        )

    def _refuse_recall(self, parameters: SearchParameters) -> None:
        if parameters.recall is not None:
            raise InputError(
                f"{self.root} cannot aim for a recall; leave out --recall (recall=), use `distimvh tune`, or run "
                "`distimvh retrain --method nearest`"
            )

    def check_queries(self, queries: Source, view: str | None) -> None:
        """Refuse queries that this kind cannot compare with its rows."""
        if isinstance(queries, CodeSource):
            self.allow_bare_codes("a search by codes")
        else:
            self.encoder(view).check_dim(queries)

    def check_row_length(self, source: Source, expected: float | None = None) -> float | None:
        """Return the rows' common length, if the codes serve the metric only among rows of one length.

        In that case, refuse rows whose lengths differ from each other or from `expected`.
        """
        return common_length(source, expected, str(self.root)) if self.settings.metric == "ip" else None

    def warn_of_rows(self, source: Source) -> None:
        """Warn, once, if the codes cannot serve the metric at the lengths of the source's rows."""
        if self.settings.model and (watch := self._watch(None)).wants_rows:
            watch.see_rows(glimpse(source))

    def warn_of_queries(self, vectors: np.ndarray, view: str | None) -> None:
        """Warn, once, if the codes cannot serve the metric at the lengths of the query `vectors`."""
        if (watch := self._watch(view)).wants_queries:
            watch.see_queries(vectors)

    @cached_property
    def _watches(self) -> dict[str | None, LengthWatch]:
        return {}

    def _watch(self, view: str | None) -> LengthWatch:
        """Return the watch on the lengths of a view's vectors, by default of the view that the index holds."""
        view = self.settings.view if view is None else view
        if view not in self._watches:
            metric, method = str(self.settings.metric), self._model.method
            self._watches[view] = LengthWatch(str(self.root), metric, method, self.encoder(view), self.ranks_by_l2)
        return self._watches[view]

    @abstractmethod
    def allow_bare_codes(self, use: str) -> None:
        """Refuse the `use` of codes alone, if a code means nothing without the row's other columns."""

    @abstractmethod
    def nearest(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, parameters: SearchParameters
    ) -> TopSearcher:
        """Return a searcher for each query's `parameters.depth` best rows. Every kind has this k-NN search."""

    @abstractmethod
    def within(self, parts: Sequence[ShardPart], *, radius: int, view: str | None, max_matches: int) -> Searcher:
        """Return a searcher for every row within a Hamming radius."""

    @abstractmethod
    def score(self, parts: Sequence[ShardPart], runner: Runner, truth: GroundTruth) -> tuple[Scores, np.ndarray]:
        """Return the scores that need no search, and each query's number of relevant rows."""

    @abstractmethod
    def probe_settings(self, n_rows: int) -> list[ProbeSetting]:
        """Return the values of `probes` that `tune` tries, cheapest first."""
