"""A word and its numbers on each line, as GloVe writes them. word2vec and node2vec put "ROWS DIM" on a line above."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.advice import refuse_reading
from distimvh.sources.base import Options, Source
from distimvh.sources.format_names import NUMBER_TYPES
from distimvh.sources.formats.vector_cells import as_numbers
from distimvh.sources.text_blocks import TextBlock, TextBlocks, TextSource

_COUNTS = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,7})\s*")
_IN_A_TABLE = re.compile(r"[,;][ +-]*\d|\t.*\t")
_FRACTION = re.compile(rb"\s*[+-]?\d*\.\d+(e[+-]?\d+)?\s")


@dataclass(frozen=True)
class _WordLines:
    """The last `dim` words of a line are its vector. What comes before them is its word, which may hold spaces."""

    dim: int
    first_line: int
    n_rows: int | None  # If the file says.

    def split(self, block: TextBlock) -> tuple[pa.Array, pa.Array, np.ndarray]:
        """Return a block's words, their numbers as text, and their lines."""
        block.decoded()
        lines = compute.ascii_rtrim_whitespace(pa.array(block.data.splitlines(), pa.large_string()))
        filled = np.flatnonzero(compute.binary_length(lines).to_numpy())
        parts = compute.ascii_split_whitespace(lines.take(filled), max_splits=self.dim, reverse=True)
        words = compute.list_element(parts, 0)
        is_short = compute.list_value_length(parts).to_numpy() <= self.dim
        is_long = compute.match_substring_regex(words, r"\s[+-]?\d*\.\d+(e[+-]?\d+)?$").to_numpy(False)
        if len(odd := filled[is_short | is_long]):
            raise InputError(
                f"{block.location}: line {block.line + odd[0]:,} has {len(lines[odd[0]].as_py().split()) - 1:,} values "
                f"after its word, not {self.dim:,}; remove that line, or correct it"
            )
        is_number = np.arange(len(words) * (self.dim + 1)) % (self.dim + 1) > 0
        return words, parts.flatten().filter(is_number), block.line + filled

    def parse(self, block: TextBlock) -> np.ndarray:
        (_, numbers, lines), location = self.split(block), block.location
        return as_numbers(numbers, self.dim, lambda row, what: InputError(f"{location}: line {lines[row]:,} {what}"))


def _top_lines(top: bytes) -> list[tuple[int, bytes]]:
    """The first lines that are not blank, after their numbers."""
    lines = enumerate(top.removeprefix(b"\xef\xbb\xbf").splitlines(), 1)
    return [(number, line) for number, line in lines if line.strip()][: text.TOP_ROWS]


def _word_lines(top: bytes) -> _WordLines:
    lines = _top_lines(top)
    counts = _COUNTS.fullmatch(lines[0][1]) if lines else None
    widths = Counter(len(line.split()) for _, line in lines[bool(counts) :])
    width = max(sorted(widths), key=widths.__getitem__, default=0)
    if counts and int(counts[2]) and (width != 2 or int(counts[2]) == 1):
        return _WordLines(int(counts[2]), lines[0][0] + 1, int(counts[1]))
    return _WordLines(max(width - 1, 1), 1, None)


def _is_word_and_numbers(line: str) -> bool:
    words = line.split()
    return len(words) > 2 and all(text.is_number(word) and "," not in word for word in words[-2:])


def holds_words(location: Location, options: Options) -> bool:
    """Whether text starts with word2vec's line of counts, or has no header and mostly a word before spaced numbers."""
    names_format = options.format and options.format not in NUMBER_TYPES
    if names_format or options.layout or options.header is not None:  # These say that the file is a table.
        return False
    top = text.head(location)
    form, lines = _word_lines(top), [text.decode(line, location, number) for number, line in _top_lines(top)]
    if form.n_rows is not None and form.dim > 1 and len(lines) > 1 and len(lines[1].split()) > form.dim:
        return True
    if not lines or not _is_word_and_numbers(lines[0]):
        return False
    if lines[0].split()[1:4] == ["0", "1", "2"] or ("." not in lines[0] and "." in lines[-1]):  # Numbered headings.
        return False
    n_worded = sum(
        _is_word_and_numbers(line) and not text.is_number(line.split()[0]) and not _IN_A_TABLE.search(line.rstrip())
        for line in lines
    )
    return 2 * n_worded > len(lines)


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """The file's one matrix."""
    top = text.head(location)
    form = _word_lines(top)
    if set(options.skip_columns) - {"0"}:
        raise InputError(f"{location}: is read as words and their vectors; to skip other columns, pass --as txt")
    if options.format != "glove" and all(_FRACTION.match(line) for _, line in _top_lines(top) or [(0, b"")]):
        refuse_reading(f"{location}: each line's first number could be a word or a value; pass --as glove or --as txt")
    source = TextSource(TextBlocks(location, form.first_line), form.parse)
    if form.n_rows not in (None, len(source)):
        raise InputError(
            f"{location}: has {len(source):,} vectors, but its first line says {form.n_rows:,}; copy the file "
            "again if it was cut off, or else correct that line"
        )
    return {"": source}


def read_words(location: Location) -> pa.Array:
    """Each vector's word, as large strings."""
    form = _word_lines(text.head(location))
    words = [form.split(block)[0] for block in TextBlocks(location, form.first_line)]
    return pa.concat_arrays([pa.array([], pa.large_string()), *words])
