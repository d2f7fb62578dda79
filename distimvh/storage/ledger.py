"""A list that grows with every add, stored so that a commit writes only a little of the list.

The latest entries lie in the manifest. When they outgrow a few kB they move to a page of compressed JSON lines. A new
page absorbs any earlier page that is no larger, so there are few pages, and an entry is rewritten few times.
"""

import json
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from distimvh.digests import digest_bytes
from distimvh.locations import Location
from distimvh.sources.base import Sized
from distimvh.storage.checked_json import dump_line, parse_line
from distimvh.storage.files import load_checked
from distimvh.storage.manifest import Page

T = TypeVar("T")
_LATEST_BYTES = 4096
_MAX_SEARCHES = 32  # With more fragments to look for, parsing every entry is as quick.


def page_path(page: Page) -> str:
    return f"ledgers/{page.name}"


def beginning(text: str) -> str:
    """Return the fragment of JSON that starts every string which begins with `text`."""
    return json.dumps(text)[:-1]


@dataclass(frozen=True)
class Ledger(Generic[T]):
    """The entries of one of a manifest's lists: first the entries in `pages`, and then the `latest`."""

    root: Location
    entry_type: type[T]
    pages: tuple[Page, ...]
    latest: tuple[T, ...]

    def __iter__(self) -> Iterator[T]:
        for page in self.pages:
            yield from self._entries(page)
        yield from self.latest

    def first(self) -> T:
        if not self.pages:
            return self.latest[0]
        return self._parse(self.pages[0], self._text(self.pages[0]).partition(b"\n")[0])

    def mentioning(self, fragments: Collection[str]) -> list[T]:
        """Return, in order, every entry whose JSON holds one of `fragments`, and perhaps other entries.

        The remaining entries are not parsed, which keeps a small add quick however many adds came before.
        """
        if len(fragments) > _MAX_SEARCHES:
            return list(self)
        needles = [fragment.encode() for fragment in fragments]
        found: list[T] = []
        for page in self.pages if needles else ():
            found += (self._parse(page, line) for line in _lines_with(self._text(page), needles))
        return [*found, *self.latest]

    def paged(self, epoch: int, written: set[str], *, as_one: bool = False) -> "Ledger[T]":
        """Return the same ledger with few entries left in the manifest, after writing a page if need be.

        `as_one` also joins all the pages. The path of a new page is added to `written`.
        """
        text = b"".join(dump_line(entry) + b"\n" for entry in self.latest)
        if len(text) <= _LATEST_BYTES and not (as_one and len(self.pages) > 1):
            return self
        pages = list(self.pages)
        while pages and (as_one or pages[-1].n_bytes < 1.5 * len(text)):
            text = self._text(pages.pop()) + text
        data = zlib.compress(text, 3)
        digest = digest_bytes(data)
        page = Page(f"{epoch}-{digest}", digest, len(text))
        if page_path(page) not in written:
            (self.root / page_path(page)).write(data)
            written.add(page_path(page))
        return Ledger(self.root, self.entry_type, (*pages, page), ())

    def _text(self, page: Page) -> bytes:
        location = self.root / page_path(page)
        return load_checked(location, page.digest, lambda data: Sized(zlib.decompress(data.data), page.n_bytes)).array

    def _parse(self, page: Page, line: bytes) -> T:
        return parse_line(self.entry_type, line, self.root / page_path(page))

    def _entries(self, page: Page) -> list[T]:
        def parse(data: object) -> Sized:
            return Sized([self._parse(page, line) for line in self._text(page).splitlines()], 4 * page.n_bytes)

        return load_checked(self.root / page_path(page), page.digest, parse, aspect="entries").array


def _lines_with(text: bytes, needles: Sequence[bytes]) -> list[bytes]:
    spans = set()
    for needle in needles:
        stop = 0
        while (at := text.find(needle, stop)) >= 0:
            start, stop = text.rfind(b"\n", 0, at) + 1, text.index(b"\n", at)
            spans.add((start, stop))
    return [text[start:stop] for start, stop in sorted(spans)]
