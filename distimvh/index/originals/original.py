"""An original: the file or array that holds the vectors of a range of an index's rows."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from distimvh.cache import CACHE
from distimvh.errors import InputError, SourceChangedError
from distimvh.index.originals.content import open_like
from distimvh.index.rows.columns import digests_between, fetch_column
from distimvh.locations import locate
from distimvh.migrate.readings import with_older_layout
from distimvh.sources.advice import opening_again
from distimvh.sources.base import Origin, Source
from distimvh.sources.files import open_file
from distimvh.storage.manifest import Settings
from distimvh.storage.snapshot import Snapshot

_REMEDY = "if the same vectors are elsewhere, use `distimvh relink` or Index.open(..., sources=)"


@dataclass(frozen=True, eq=False)
class Opened:
    """One opening of a source. Cached blocks belong to an opening, so a source that is opened again is read again."""

    source: Source
    fetched: Counter[int] = field(default_factory=Counter)  # By a block's first row: its rows fetched one by one.

    @cached_property
    def edges(self) -> np.ndarray:
        """The first row of each of the source's blocks, and the number of its rows."""
        return self.source.edges()


@dataclass(frozen=True)
class Original:
    """The source of `n_rows` rows from `first_row` on: a file at `origin`, or an array `held` by this process.

    With neither, the rows' vectors are not at hand, and `problem` may say why.
    """

    first_row: int
    n_rows: int
    content: str | None
    origin: Origin | None = None
    held: Opened | None = None
    problem: str | None = None
    may_return: bool = False  # Whether looking for the source again may end the `problem`.

    @cached_property
    def key(self) -> tuple[str, ...]:
        """The key of the opened file in the cache."""
        return "opened", repr(self.origin), str(self.content), str(self.n_rows)

    @cached_property
    def is_remote(self) -> bool:
        return self.origin is not None and not locate(self.origin.url).is_local

    @property
    def is_open(self) -> bool:
        return self.key in CACHE

    def open(self, settings: Settings) -> Opened:
        """Return the opened source. A file is opened once, and then kept in the cache."""
        if self.held:
            return self.held
        if self.origin is None:
            raise self.unusable()
        return CACHE.get(self.key, lambda: Opened(self.read_header(settings)))

    def close(self) -> None:
        """Have the next `open` look at the file again."""
        CACHE.forget(self.key)

    def read_header(self, settings: Settings) -> Source:
        """Open the file afresh, and check that it has the shape that was indexed."""
        assert self.origin
        source = reopen(self.origin, settings)
        has_width = self.content is None or self.content.startswith(f"{len(source)}x{source.dim}-")
        if len(source) != self.n_rows or not has_width:
            raise InputError(f"{source.name} now has shape {source.shape}")
        return source

    def digests_of(self, snapshot: Snapshot, source: Source, rows: np.ndarray) -> np.ndarray:
        """Return the digests that ascending stored rows had when they were indexed. `source` is the opened source."""
        return fetch_column(snapshot, rows, "digests")

    def digests_between(self, snapshot: Snapshot, source: Source, start: int, stop: int) -> np.ndarray:
        """Return a read-only array like that of `digests_of`, for every row number of a range."""
        return digests_between(snapshot, start, stop)

    def unusable(self, cause: object = None) -> SourceChangedError:
        """Return the error that tells the user why these rows' vectors cannot be read, and what to do."""
        rows = f"rows {self.first_row:,} to {self.first_row + self.n_rows - 1:,}"
        if cause := cause or self.problem:
            summary = str(cause).partition(";")[0]
            return SourceChangedError(f"the source of {rows} has gone or changed ({summary}); {_REMEDY}")
        return SourceChangedError(
            f"{rows} came from an array in memory, and no source with the same values is at hand; "
            "pass it as Index.open(..., sources=), or save it and use `distimvh relink`"
        )


def reopen(origin: Origin, settings: Settings) -> Source:
    """Open a recorded file or folder with its recorded options, as vectors or as codes."""
    with opening_again():
        return open_like(settings, open_file(locate(origin.url), origin.key, origin.options, with_older_layout))
