"""The one layout finder for text tables of vectors, codes, items and labels. It sees only a file's first lines.

A *value* is a number or a list of numbers. The header is found by the first of these rules that applies, and the rows
above it are titles:

1. The row that holds a known heading, such as `id`.
2. A full row of words above the first row of values.
3. The first row of values itself, if it numbers the columns.

Where a row could be the header as well as data, the error names the option that settles it.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import takewhile

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.advice import refuse_reading
from distimvh.sources.base import Options, TextLayout
from distimvh.sources.dimensions import TableHeader
from distimvh.sources.headings import NOT_FEATURES, find_column
from distimvh.sources.text import TOP_ROWS, TextRow, is_number
from distimvh.sources.text_separators import first_rows

KNOWN_HEADINGS = frozenset({*NOT_FEATURES, "embedding", "embeddings", "vector", "vectors"})
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "<na>", "\\n", "-", "?"}
# Also a faulty number, such as $1.50, so that it gives an error and is not taken for a word.
MEANT_AS_NUMBER = re.compile(r"[^\w#/]{0,3}(\d[\d.,'\s]*+(e[+-]?\d+)?|nan|inf|infinity)\W{0,2}", re.IGNORECASE)
_LIST_START = re.compile(r"(np\.)?(array|tensor)?[\[{(]+\s*(np\.\w+\()?[+-]?(\.?\d|nan|inf)")


def is_value(cell: str) -> bool:
    """Whether a stripped cell is meant as a number or as a list of numbers."""
    return bool(MEANT_AS_NUMBER.fullmatch(cell) or _LIST_START.match(cell))


def commonest(counts: Iterable[int]) -> int:
    """Return the most common of some counts; of several, the largest."""
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count), default=0)


@dataclass(frozen=True)
class TableTop:
    """A text table's layout, and its first `rows` of data."""

    location: Location
    layout: TextLayout
    rows: list[TextRow]
    warning: str = ""

    @cached_property
    def columns(self) -> list[tuple[str, ...]]:
        """The stripped cells by column, of the rows that have the table's width."""
        whole = (map(str.strip, row.cells) for row in self.rows if len(row.cells) == self.layout.width)
        return list(zip(*whole, strict=True)) or [()] * self.layout.width

    def heading(self, column: int) -> str:
        return self.layout.headings[column] if self.layout.headings else ""

    def key(self, column: int) -> str:
        """Return what the user can call a column: its heading, or else its number."""
        heading = self.heading(column)
        return heading if heading and self.layout.headings.index(heading) == column else str(column)

    def find(self, key: str) -> int:
        """Return the column that `key` names, by heading or by number from 0."""
        return find_column(key, [self.heading(n) or str(n) for n in range(self.layout.width)], self.location)

    def header(self, options: Options) -> TableHeader:
        """Return the headings under these options. A data frame's index is the first column, with a blank heading."""
        headings = list(self.layout.headings) or [""] * self.layout.width
        index = [0] if self.layout.headings and not headings[0] else []
        return TableHeader(str(self.location), headings, options, frozenset(index))


def _is_comment(row: TextRow) -> bool:
    return row.cells[0] == "#" or row.cells[0].startswith("# ")


def uncommented(row: TextRow, separator: str) -> TextRow:
    """Return a header without its comment mark. A lone # may also be the heading of row numbers."""
    if not row.cells[0].startswith("#"):
        return row
    cells = [row.cells[0].lstrip("# "), *row.cells[1:]]
    if len(cells) == 1 or separator == " ":  # NumPy writes the header as it was typed, whatever the separator.
        line = " ".join(cells).strip()
        cells = re.split("[,;\t]" if re.search("[,;\t]", line) else " +", line)
    return TextRow(row.line, cells)


def _is_fraction(cell: str) -> bool:
    return ("." in cell or "," in cell) and is_value(cell)


def _used_width(row: TextRow) -> int:
    """Return the number of cells up to the last that is filled."""
    return max((column + 1 for column, name in enumerate(row.names) if name), default=0)


def _names_its_rows(rows: Sequence[TextRow]) -> bool:
    """Whether the first column holds text, or counts from 0 or 1, as the index of pandas or R does."""
    names = [row.names[0] for row in rows[:TOP_ROWS]]
    is_text = all(name and not is_number(name) for name in names)
    return is_text or any(names == [str(first + n) for n in range(len(names))] for first in (0, 1))


class _Role(Enum):
    """What a first row that holds values is."""

    DATA = auto()
    HEADER = auto()
    COLUMN_NUMBERS = auto()  # 0, 1, 2 above fractions: a header, with a warning.
    UNCLEAR = auto()


@dataclass(frozen=True)
class _Finder:
    """The rules, applied to a file's first `rows`. A row is known by its position among those."""

    location: Location
    rows: list[TextRow]
    separator: str
    known: Collection[str]
    is_value: Callable[[str], bool]

    @cached_property
    def n_values(self) -> list[int]:
        return [0 if _is_comment(row) else sum(map(self.is_value, row.filled)) for row in self.rows]

    @cached_property
    def first_with_values(self) -> int:
        """The first row with values, or the end. A title may hold a number too, as "Export of 3 May" does."""
        usual = commonest(filter(None, self.n_values))
        for position, (row, n_values) in enumerate(zip(self.rows, self.n_values, strict=True)):
            is_wordy = not self.is_value(row.cell(0)) and 2 * n_values <= usual
            if n_values and (not is_wordy or any(map(_is_fraction, row.filled))):
                return position
        return len(self.rows)

    @property
    def holds_only_words(self) -> bool:
        """Whether the table has no values, or is one column of words with a few numbers among them."""
        first, last = self.first_with_values, self.rows[-1]
        is_rare = 2 * sum(map(bool, self.n_values[first:])) <= len(self.rows) - first
        is_only_last = first == len(self.rows) - 1 > 1 and is_number(last.filled[0])
        return first == len(self.rows) or (len(last.filled) == 1 and (is_rare or is_only_last))

    def is_set_off(self, position: int) -> bool:
        """Whether a blank line follows this row, though none follows the next."""
        lines = [row.line for row in self.rows[position : position + 3]]
        return len(lines) > 1 and lines[1] > lines[0] + 1 and lines[2:] in ([], [lines[1] + 1])

    def is_prose(self, row: TextRow) -> bool:
        """Whether a row has spaces where the last row has none: after its commas, or within its only cell."""
        last = self.rows[-1]
        if len(row.filled) == 1:
            return " " in row.filled[0] and (" " not in last.filled[0] or self.is_value(last.filled[0]))
        return row.cells[1].startswith(" ") and not any(cell.startswith(" ") for cell in last.cells)

    def is_as_wide(self, position: int, data: TextRow) -> bool:
        """Whether a row has a heading for every column of `data`, or for all but one."""
        header = uncommented(self.rows[position], self.separator)
        n_headings = len(header.filled) + (not header.names[0] and len(header.cells) > 1)
        if _is_comment(self.rows[position]):
            return n_headings in (len(data.cells), len(data.filled))
        return n_headings >= max(len(data.filled) - 1, min(2, _used_width(data)))

    def known_header(self, *, among_values: bool) -> int | None:
        """Rule 1: return the fullest row with a known heading. Unless `among_values`, only a row of words counts."""
        found = []
        for position, row in enumerate(self.rows[: TOP_ROWS if among_values else self.first_with_values]):
            names = uncommented(row, self.separator).names
            is_named = names[0] in self.known or any(name and name in self.known for name in names)
            is_trusted = among_values and not _is_comment(row)
            if is_named and (is_trusted or self.is_as_wide(position, self.rows[-1])):
                found.append(position)
        return max(found, key=lambda position: len(self.rows[position].filled), default=None)

    def has_only_titles_above(self, position: int) -> bool:
        """Whether every row above a header is unlike the rows of its table, or is set off from them."""
        narrowest = min(len(row.filled) for row in self.rows[position:])
        below = self.n_values[position + 1 :]
        return (position > 0 and self.is_set_off(position - 1)) or all(
            _is_comment(row) or len(row.filled) < narrowest or self.is_prose(row) or (not n and below and all(below))
            for row, n in zip(self.rows[:position], self.n_values, strict=False)
        )

    def header_above(self, first: int) -> int | None:
        """Rule 2: return the header above the `first` row of values. Any rows between the two are faulty data."""
        data = self.rows[first]
        value_columns = [column for column, cell in enumerate(data.cells) if self.is_value(cell.strip())]
        wide: list[int] = []
        for position, row in enumerate(self.rows[:first]):
            lacks_values = all(row.cell(column).casefold() in MISSING for column in value_columns)
            fits = self.is_as_wide(position, data) and (_is_comment(row) or _used_width(row) <= len(data.cells))
            if fits and not self.n_values[position] and (_is_comment(row) or not lacks_values):
                wide.append(position)
            elif len(row.cells) < len(data.cells) and all(map(self.may_be_title, wide)):
                wide.clear()  # The titles go on.
        widest = max((len(self.rows[position].filled) for position in wide), default=0)
        plain = (p for p in wide if len(self.rows[p].filled) == widest and not self.may_be_title(p))
        return next(plain, wide[-1] if wide else None)

    def may_be_title(self, position: int) -> bool:
        """Whether a row is a comment, is prose, or is set off by a blank line."""
        row = self.rows[position]
        return _is_comment(row) or self.is_prose(row) or self.is_set_off(position)

    def could_be_data(self, position: int, width: int) -> bool:
        """Whether a row above the first values of a table without a header is a faulty row, and no title."""
        row = self.rows[position]
        if self.may_be_title(position):
            return False
        has_values = self.n_values[position] > 0 and self.separator != " "
        return has_values or (len(row.cells) == width and (len(row.filled) > 1 or row.names[0] in MISSING))

    def role_of(self, position: int) -> _Role:
        """Rule 3: judge a row that holds values."""
        row, below = self.rows[position], self.rows[position + 1 :]
        values = [cell for cell in row.filled if self.is_value(cell)]
        has_fractions = any(map(_is_fraction, values))
        words = [n for n, name in enumerate(row.names) if name not in MISSING and not self.is_value(row.cell(n))]
        heads_values = any(self.is_value(data.cell(column)) for data in below[:1] for column in words)
        is_known = any(row.names[column] in self.known for column in words)
        if row.names[0] and row.names[0] in self.known:
            return _Role.UNCLEAR if has_fractions and not heads_values else _Role.HEADER
        if below and _names_its_rows(below):
            is_one_short = len(row.cells) == len(below[0].cells) - 1 and not words
            if is_one_short or not row.names[0]:  # The column of row names has no heading.
                return _Role.UNCLEAR if has_fractions else _Role.HEADER
        if len(values) < 2 or not all(cell.isdecimal() and len(cell) < 19 for cell in values):
            return _Role.DATA
        numbers = list(map(int, values))
        start = int(numbers[0] == 1 and len(values) < len(row.filled))
        fractions_below = [sum(map(_is_fraction, data.filled)) for data in below]
        if numbers == list(range(start, start + len(numbers))):
            if is_known or heads_values or not row.names[0]:
                return _Role.HEADER
            return _Role.COLUMN_NUMBERS if any(fractions_below) and not start else _Role.UNCLEAR
        could_be_headings = numbers == sorted(set(numbers)) or sorted(numbers) == list(range(len(numbers)))
        return _Role.UNCLEAR if could_be_headings and below and 2 * fractions_below[0] > len(values) else _Role.DATA

    def start_of_values(self, header: bool | None) -> tuple[int, _Role]:
        """Rules 2 and 3: return the position and the role of the table's first row."""
        first = self.first_with_values
        if self.holds_only_words:
            return next((p for p in range(len(self.rows)) if not self.is_title_of_words(p)), 0), _Role.DATA
        above, role = self.header_above(first), self.role_of(first)
        if above is not None and role is not _Role.DATA and header is not False:
            is_short = len(uncommented(self.rows[above], self.separator).cells) < len(self.rows[first].cells)
            above = None if is_short or self.may_be_title(above) else above
        if above is not None and self.heads_all_columns(above, first, header):
            return above, _Role.HEADER
        width = len(self.rows[first].cells)
        start = next((p for p in range(first) if self.could_be_data(p, width)), first)
        if header is not None:
            return start, _Role.HEADER if header else _Role.DATA
        return start, self.role_of(start)

    def is_title_of_words(self, position: int) -> bool:
        """Whether a row above a table of words is a comment, or is prose that a blank line sets off."""
        row = self.rows[position]
        return _is_comment(row) or (len(row.filled) == 1 and self.is_set_off(position) and self.is_prose(row))

    def header_of_words(self) -> int | None:
        """Return the header of a table that must have one: the first row of words that is full and is no title."""
        width = max(map(_used_width, self.rows[len(self.rows) // 2 :]))
        full = [p for p, row in enumerate(self.rows) if _used_width(row) >= width]
        wordy = list(takewhile(lambda position: not self.n_values[position], full))

        def is_title(position: int) -> bool:
            if width == 1:
                return self.is_title_of_words(position)
            row, has_values_below = self.rows[position], len(wordy) < len(full)
            return _is_comment(row) or self.is_prose(row) or (has_values_below and self.is_set_off(position))

        return next((position for position in wordy if not is_title(position)), wordy[-1] if wordy else None)

    def heads_all_columns(self, above: int, first: int, header: bool | None) -> bool:
        """Whether a row of words is the header. One that is a cell short is a title, unless the rows have names."""
        row, data = uncommented(self.rows[above], self.separator), self.rows[first]
        if len(row.cells) >= _used_width(data) or _names_its_rows(self.rows[first:]):
            return True
        if _is_fraction(data.cell(0)) or self.is_prose(row):
            return False
        if header is None:
            refuse_reading(
                f"{self.location}: line {row.line} has one cell fewer than the rows; pass --header if it is a header "
                "and each row starts with its name, or --no-header if it is a title"
            )
        return header is not False


def _layout(header: TextRow | None, rows: list[TextRow], separator: str, has_quotes: bool, by_name: bool) -> TextLayout:
    """Return the layout of these `rows` of data. A header that does not fit sets the width, so they are refused."""
    if header is None:
        return TextLayout(separator, rows[0].line, len(rows[0].cells), (), has_quotes)
    headings = [cell.strip() for cell in header.cells]
    if not rows:
        return TextLayout(separator, 0, len(headings), tuple(headings), has_quotes)
    first = rows[0]
    if len(headings) == _used_width(first) - 1 and not by_name:
        headings.insert(0, "")  # R leaves out the heading of its row names.
    fits = _used_width(first) <= len(headings) and _used_width(header) <= len(first.cells)
    width = len(first.cells) if fits else len(headings)
    is_spaced = any(cell.startswith(" ") for cell in header.cells[1:])
    return TextLayout(separator, first.line, width, tuple([*headings, *[""] * width][:width]), has_quotes, is_spaced)


def find_top(
    location: Location,
    key: str = "",
    *,
    header: bool | None = None,
    known: Collection[str] = KNOWN_HEADINGS,
    by_name: bool = False,
    is_value: Callable[[str], bool] = is_value,
) -> TableTop | None:
    """Return the layout and the first rows of a text table, or None if the file is blank.

    Parameters
    ----------
    key
        The column that the user has named. A heading takes the place of the `known` headings.
    header
        The user's word on whether a first row of values is the header.
    known
        Headings in lower case that show a row to be the header. "" stands for a blank first cell.
    by_name
        Only a known heading makes a header, and without one every line is a row. This suits ids, which may be any text.
    is_value
        Tells a value from a word.
    """
    rows, separator, has_quotes = first_rows(location, spaces=not by_name)
    if not rows:
        return None
    if key and not key.isdecimal():
        known = {key.casefold()}
    finder = _Finder(location, rows[: 2 * TOP_ROWS], separator, known, is_value)
    start, role = finder.known_header(among_values=by_name), _Role.HEADER
    if start is not None and (not key or key.isdecimal()) and not finder.has_only_titles_above(start):
        if not key and not any(finder.n_values[:start]):
            raise InputError(
                f"{location}: line {rows[start].line} holds a heading, but the lines above it look like rows too; name "
                f"the column by that heading, as {location.name}:id, or by its number from 0, as {location.name}:0, "
                f"or give {location.name}:- if no column holds ids"
            )
        start = None
    if start is None:
        start, role = (0, _Role.DATA) if by_name else finder.start_of_values(header)
    line, warning = rows[start].line, ""
    if role is _Role.UNCLEAR:
        raise InputError(f"{location}: line {line} could be headings or a vector; pass --header or --no-header")
    if role is _Role.COLUMN_NUMBERS:
        warning = f"line {line} is taken for column numbers; if it is a vector, pass --no-header"
    headings = None if role is _Role.DATA else uncommented(rows[start], separator)
    data = rows[start + (headings is not None) :]
    return TableTop(location, _layout(headings, data, separator, has_quotes, by_name), data, warning)


def headed_top(location: Location) -> TableTop | None:
    """Return the top of a table that has a header, though no known heading shows where. None if no row can be one."""
    rows, separator, has_quotes = first_rows(location, spaces=False)
    start = _Finder(location, rows[: 2 * TOP_ROWS], separator, (), is_value).header_of_words() if rows else None
    if start is None:
        return None
    data = rows[start + 1 :]
    return TableTop(location, _layout(uncommented(rows[start], separator), data, separator, has_quotes, True), data)


def top_for(location: Location, options: Options, key: str = "") -> TableTop | None:
    """Return the top of a table of vectors: by the layout that `options` give, or else as `find_top` finds it."""
    if layout := options.layout:
        return TableTop(location, layout, [row for row in first_rows(location)[0] if row.line >= layout.first_line > 0])
    return find_top(location, header=options.header, known={*KNOWN_HEADINGS, key.casefold() or "id"})
