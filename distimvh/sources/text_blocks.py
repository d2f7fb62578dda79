"""A text file in blocks of whole rows. Opening checks every block once, and notes where each begins."""

import re
import threading
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.base import FileSource
from distimvh.sources.format_names import is_compressed

BLOCK_BYTES = 4 << 20
_LINE_END = re.compile(rb"\r\n|\r|\n")


@dataclass(frozen=True)
class Block:
    """Whole rows of text."""

    offset: int
    line: int  # Where it starts, from 1.
    data: bytes

    @property
    def stop(self) -> int:
        return self.offset + len(self.data)


class Layout(Protocol):
    """How a file's lines hold its rows."""

    @property
    def first_line(self) -> int: ...

    @property
    def quoted_after(self) -> str:
        """The separator after which a quote opens a cell that may hold line ends; empty if quotes are plain text."""

    def parse(self, block: Block, location: Location) -> np.ndarray: ...


def _whole_rows(data: bytes, quoted_after: str) -> int:
    """How many bytes the complete rows take. A last CR may be half of a CRLF, and so ends none."""
    stop = len(data) - data.endswith(b"\r")
    if not quoted_after or b'"' not in data:
        return max(data.rfind(b"\n", 0, stop), data.rfind(b"\r", 0, stop)) + 1
    inside_cell = rf"[^{re.escape(quoted_after)}\r\n]"
    row = rf'(?:[^"\r\n]++|(?<={inside_cell})"|"(?:[^"]++|"")*+")*+[\r\n]'
    rows = re.compile(f"(?:{row})*+".encode()).match(data, 0, stop)
    return rows.end() if rows else 0


def _start_of(line: int, location: Location) -> int:
    """The offset of a line near the top, past any byte-order mark."""
    top = text.head(location)
    offset = 3 if top.startswith(b"\xef\xbb\xbf") else 0
    for _ in range(line - 1):
        end = _LINE_END.search(top, offset)
        offset = end.end() if end else len(top)
    return offset


def blocks(location: Location, first_line: int, quoted_after: str = "") -> Iterator[Block]:
    """The text from `first_line` on."""
    offset, line, data = _start_of(first_line, location), first_line, b""
    with text.open_text(location) as file:
        file.read(offset)
        while more := file.read(BLOCK_BYTES):
            data += more
            if cut := _whole_rows(data, quoted_after):
                rows, data = data[:cut], data[cut:]
                yield Block(offset, line, rows)
                offset, line = offset + cut, line + (rows.count(b"\n") or rows.count(b"\r"))
            elif len(data) > text.MAX_ROW_BYTES:
                raise InputError(
                    f"{location}: the row on line {line:,} is longer than the limit of {text.MAX_ROW_BYTES >> 20} MiB; "
                    "check its quotes and line ends"
                )
    if data:
        yield Block(offset, line, data)


class _Cursors:
    """Compressed text reads only forwards. So a read goes on from the nearest place at which another one stopped."""

    def __init__(self) -> None:
        self._idle: deque[tuple[Hashable, Block, Iterator[Block]]] = deque(maxlen=16)
        self._lock = threading.Lock()

    def block_at(self, offset: int, location: Location, layout: Layout) -> Block | None:
        key = location.url, location.stat(), layout.first_line, layout.quoted_after
        block, rest = self._take(key, offset) or (None, blocks(location, layout.first_line, layout.quoted_after))
        if block is None or block.offset < offset:
            block = next((later for later in rest if later.offset >= offset), None)
        if block:
            with self._lock:
                self._idle.append((key, block, rest))
        return block

    def _take(self, key: Hashable, offset: int) -> tuple[Block, Iterator[Block]] | None:
        with self._lock:
            behind = [cursor for cursor in self._idle if cursor[0] == key and cursor[1].offset <= offset]
            if not behind:
                return None
            nearest = max(behind, key=lambda cursor: cursor[1].offset)
            self._idle.remove(nearest)
            return nearest[1:]


_CURSORS = _Cursors()


class TextSource(FileSource):
    """A checked text file, parsed again a block at a time."""

    def __init__(self, location: Location, layout: Layout, checked: Iterator[tuple[Block, np.ndarray]]) -> None:
        """`checked` gives each block with its rows."""
        marks, end = [], (0, 0, 0)
        rows = np.empty((0, 0))
        for block, rows in checked:
            marks.append((end[0], block.offset, block.line))
            end = end[0] + len(rows), block.stop, 0
        super().__init__(location, (end[0], *rows.shape[1:]), rows.dtype)
        self.layout = layout
        self.marks = np.array([*marks, end])  # Each block's first row, byte and line; then the end's.

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.unique(np.clip(self.marks[:, 0], start, len(self) if stop is None else stop))

    def read(self, start: int, stop: int) -> np.ndarray:
        number = int(self.marks[:, 0].searchsorted(start, "right")) - 1
        (row, low, line), (end, high, _) = self.marks[number : number + 2].tolist()
        if is_compressed(self.location):
            block = _CURSORS.block_at(low, self.location, self.layout)
        else:
            block = Block(low, line, self.location.read(low, high))
        values = self.layout.parse(block, self.location) if block else None
        if values is None or len(values) != end - row:
            raise InputError(f"{self.name}: changed while it was being read; run the command again")
        return values[start - row : stop - row]
