"""A text file in blocks of whole rows. Opening checks every block once, and notes where each begins."""

import re
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.base import FileSource

BLOCK_BYTES = 4 << 20
_LINE_END = re.compile(rb"\r\n|\r|\n")


@dataclass(frozen=True)
class TextBlock:
    """Whole rows of a text file."""

    location: Location
    offset: int
    line: int  # Where the block starts, from 1.
    data: bytes

    @property
    def stop(self) -> int:
        return self.offset + len(self.data)

    def decoded(self) -> str:
        return text.decode(self.data, self.location, self.line)


class StrayQuoteError(InputError):
    """A cell opens with a quote and does not end with one. pyarrow would take the rows after it for that cell."""


def _n_lines(rows: bytes) -> int:
    return rows.count(b"\n") or rows.count(b"\r")


def changed_while_read(location: Location) -> InputError:
    return InputError(f"{location}: changed while it was being read; run the command again")


@dataclass(frozen=True)
class TextBlocks:
    """The blocks of a file from `first_line` on."""

    location: Location
    first_line: int = 1
    quoted_after: str = ""  # The separator after which a quote opens a cell. Empty if quotes are plain text.
    is_strict: bool = False  # Whether to refuse a cell such as `"Well" he said`, from which pyarrow drops the quotes.
    max_row_bytes: ClassVar[int] = text.MAX_ROW_BYTES

    def whole_rows(self, data: bytes) -> int:
        """Return how many bytes the complete rows take. A last CR may be half of a CRLF, and so ends no row."""
        stop = len(data) - data.endswith(b"\r")
        if not self.quoted_after or b'"' not in data:
            return max(data.rfind(b"\n", 0, stop), data.rfind(b"\r", 0, stop)) + 1
        inside_cell = rf"[^{re.escape(self.quoted_after)}\r\n]"
        quoted = rf'"(?:[^"]++|"")*+"(?= *(?!{inside_cell}))' + ("" if self.is_strict else r'|"[^"\r\n]*+"')
        row = rf'(?:[^"\r\n]++|(?<={inside_cell})"|{quoted})*+[\r\n]'
        rows = re.compile(f"(?:{row})*+".encode()).match(data, 0, stop)
        return rows.end() if rows else 0

    def _first_offset(self) -> int:
        """Return the offset of `first_line`, past any byte order mark."""
        top = text.head(self.location)
        offset = 3 if top.startswith(b"\xef\xbb\xbf") else 0
        for _ in range(self.first_line - 1):
            end = _LINE_END.search(top, offset)
            offset = end.end() if end else len(top)
        return offset

    def __iter__(self) -> Iterator[TextBlock]:
        offset, line = self._first_offset(), self.first_line
        with text.open_text(self.location) as file:
            file.read(offset)
            data = file.read(BLOCK_BYTES)
            while len(data) <= self.max_row_bytes and (more := file.read(BLOCK_BYTES)):
                if cut := self.whole_rows(data):
                    rows, data = data[:cut], data[cut:]
                    yield TextBlock(self.location, offset, line, rows)
                    offset, line = offset + cut, line + _n_lines(rows)
                data += more
        if self.quoted_after and (cut := self.whole_rows(data + b"\n")) <= len(data):
            line += _n_lines(data[:cut])
            raise StrayQuoteError(
                f"{self.location}: a cell on line {line:,} starts with a quote, and does not end with one; put the "
                "whole cell in quotes, and double those inside it"
            )
        if len(data) > self.max_row_bytes:
            raise InputError(
                f"{self.location}: the row on line {line:,} is longer than the limit of {self.max_row_bytes >> 20} "
                "MiB; check its line ends, or save the table as Parquet"
            )
        if data:
            yield TextBlock(self.location, offset, line, data)

    def read_again(self, offset: int, stop: int, line: int) -> TextBlock:
        """Return a block that an earlier pass has found."""
        if text.is_read_as_stored(self.location):
            return TextBlock(self.location, offset, line, self.location.read(offset, stop))
        if block := _CURSORS.block_at(offset, self):
            return block
        raise changed_while_read(self.location)


class _Cursors:
    """Compressed or transcoded text reads only forwards. So a read goes on from where the nearest other one stopped."""

    def __init__(self) -> None:
        self._idle: deque[tuple[Hashable, TextBlock, Iterator[TextBlock]]] = deque(maxlen=16)
        self._lock = threading.Lock()

    def block_at(self, offset: int, blocks: TextBlocks) -> TextBlock | None:
        key = blocks, blocks.location.stat()
        block, rest = self._take(key, offset) or (None, iter(blocks))
        if block is None or block.offset < offset:
            block = next((later for later in rest if later.offset >= offset), None)
        if block:
            with self._lock:
                self._idle.append((key, block, rest))
        return block

    def _take(self, key: Hashable, offset: int) -> tuple[TextBlock, Iterator[TextBlock]] | None:
        with self._lock:
            behind = [cursor for cursor in self._idle if cursor[0] == key and cursor[1].offset <= offset]
            if not behind:
                return None
            nearest = max(behind, key=lambda cursor: cursor[1].offset)
            self._idle.remove(nearest)
            return nearest[1:]


_CURSORS = _Cursors()


class TextSource(FileSource):
    """The array in a text file. Opening parses every block once, and a read parses one block again."""

    def __init__(
        self,
        blocks: TextBlocks,
        parse: Callable[[TextBlock], np.ndarray],
        observers: Iterable[Callable[[TextBlock, np.ndarray], None]] = (),
    ) -> None:
        """Each of the `observers` sees every block with its rows, during the opening."""
        marks, end = [], (0, 0, 0)
        rows = np.empty((0, 0))
        for block in blocks:
            rows = parse(block)
            for observe in observers:
                observe(block, rows)
            marks.append((end[0], block.offset, block.line))
            end = end[0] + len(rows), block.stop, 0
        super().__init__(blocks.location, (end[0], *rows.shape[1:]), rows.dtype)
        self._blocks, self._parse = blocks, parse
        self._marks = np.array([*marks, end])  # Each block's first row, byte and line; then the end's.

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.unique(np.clip(self._marks[:, 0], start, len(self) if stop is None else stop))

    def read(self, start: int, stop: int) -> np.ndarray:
        number = int(self._marks[:, 0].searchsorted(start, "right")) - 1
        (row, low, line), (end, high, _) = self._marks[number : number + 2].tolist()
        values = self._parse(self._blocks.read_again(low, high, line))
        if len(values) != end - row:
            raise changed_while_read(self.location)
        return values[start - row : stop - row]
