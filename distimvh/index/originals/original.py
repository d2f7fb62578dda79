"""Where the vectors of a range of rows are."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from distimvh.cache import CACHE
from distimvh.errors import InputError, SourceChangedError
from distimvh.index.originals.content import open_like, read_content, read_contents
from distimvh.locations import locate
from distimvh.runners import ThreadRunner
from distimvh.sources.advice import opening_again
from distimvh.sources.base import Origin, Source
from distimvh.sources.files import open_file
from distimvh.sources.parts import PartsSource
from distimvh.storage.manifest import Batch, Settings

_REMEDY = "if the same vectors are elsewhere, use `distimvh relink` or Index.open(..., sources=)"


@dataclass(frozen=True, eq=False)
class Opened:
    """One opening of a source. What was read through it is cached only as long as it is."""

    source: Source
    fetched: Counter[int] = field(default_factory=Counter)  # By a block's first row: its rows fetched one by one.

    @cached_property
    def edges(self) -> np.ndarray:
        return self.source.edges()


@dataclass(frozen=True)
class Original:
    """To a file's `origin`, or to a source that this process has `held`. With neither, `problem` says why."""

    first_row: int
    n_rows: int
    content: str | None
    origin: Origin | None = None
    held: Opened | None = None
    problem: str | None = None
    proved: str | None = None  # For rows without digests: the file's version when it was found to hold them.
    batch: Batch | None = None  # For those rows too, with its parts, since it may be all that tells their content.

    @cached_property
    def key(self) -> tuple[str, ...]:
        return "opened", repr(self.origin), str(self.content), str(self.proved), str(self.n_rows)

    @cached_property
    def is_remote(self) -> bool:
        return self.origin is not None and not locate(self.origin.url).is_local

    @property
    def is_open(self) -> bool:
        return self.key in CACHE

    def open(self, settings: Settings) -> Opened:
        if self.held:
            return self.held
        if self.origin is None:
            raise self.unusable()
        return CACHE.get(self.key, lambda: Opened(self.read_header(settings)))

    def close(self) -> None:
        """Have the next `open` look at the file again."""
        CACHE.forget(self.key)

    def read_header(self, settings: Settings) -> Source:
        assert self.origin
        source = reopen(self.origin, settings)
        has_width = self.content is None or self.content.startswith(f"{len(source)}x{source.dim}-")
        if len(source) != self.n_rows or not has_width:
            raise InputError(f"{source.name} now has shape {source.shape}")
        return source

    def indexed_content(self, settings: Settings) -> str | None:
        """Format 1 recorded only a whole folder's content. It gives each file's, as long as none has changed."""
        if self.content or not (batch := self.batch):
            return self.content

        def by_row() -> dict[int, str]:
            files = PartsSource([reopen(part.source, settings) for part in batch.parts if part.source])
            contents = read_contents(files, ThreadRunner(1))
            if contents.whole != batch.content:
                raise InputError(f"files in {batch.source} have changed since it was indexed")
            return {row: content for (row, _), content in zip(batch.placed_parts(), contents.files, strict=True)}

        return CACHE.get(("contents", batch), by_row).get(self.first_row)

    @contextmanager
    def proving(self, opened: Opened, settings: Settings) -> Iterator[None]:
        """Around a read of rows without digests: their file must hold what was indexed, from start to end."""
        if not self.proved:
            yield
            return
        source, version = opened.source, opened.source.version()
        changed = InputError(f"{source.name} has changed since it was indexed")

        def prove_again() -> None:
            if read_content(source, ThreadRunner(1)) != self.indexed_content(settings):
                raise changed

        if version != self.proved:
            CACHE.get(("proved", self.key, self.first_row), prove_again, version=(opened, version))
        yield
        if source.version() != version:
            raise changed

    def unusable(self, cause: object = None) -> SourceChangedError:
        rows = f"rows {self.first_row:,} to {self.first_row + self.n_rows - 1:,}"
        if cause := cause or self.problem:
            summary = str(cause).partition(";")[0]
            return SourceChangedError(f"the source of {rows} has gone or changed ({summary}); {_REMEDY}")
        return SourceChangedError(
            f"{rows} came from an array in memory, and no source with the same values is at hand; "
            "pass it as Index.open(..., sources=), or save it and use `distimvh relink`"
        )


def reopen(origin: Origin, settings: Settings) -> Source:
    with opening_again():
        return open_like(settings, open_file(locate(origin.url), origin.key, origin.options))
