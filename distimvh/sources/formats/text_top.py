"""The top of a table of vectors: its separator, its header, and where its rows begin."""

import re
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.advice import warn_of_reading
from distimvh.sources.base import Options
from distimvh.sources.dimensions import Header
from distimvh.sources.formats.text_rows import Grid
from distimvh.sources.formats.vector_cells import are_vector_cells
from distimvh.sources.headings import NOT_FEATURES, find_column

MISSING = {"", "na", "n/a", "#n/a", "null", "none", "<na>", "\\n", "-", "?"}
_LIST = re.compile(r"[\[{(][-+.,\deE\s]*+[\]})]")
_ENDS_IN_NUMBERS = re.compile(r"(?:^| )[-+.\deE]+ +[-+.\deE]+ *$")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_QUOTED_CELL = re.compile(rf"(?<![^,;\t\r\n]){_QUOTED.pattern}(?![^,;\t\r\n])")
_COMMENT = re.compile(r"^# [^\r\n]*", re.MULTILINE)
_HEADING = re.compile(r"[^\W\d](?!.*\d\.\d)[\w .:()/%-]{0,60}|\d+")
_USUAL_HEADING = re.compile(r"[^\W\d]\w*\d|embeddings?|vectors?")


@dataclass(frozen=True)
class Top:
    """A table's grid and headings, and its first `rows` of data."""

    location: Location
    grid: Grid
    headings: list[str]  # One for each column, or none.
    rows: list[text.Row]

    @cached_property
    def columns(self) -> list[tuple[str, ...]]:
        """The cells of the rows that are as wide as the first."""
        whole = (map(str.strip, row.cells) for row in self.rows if len(row.cells) == self.grid.width)
        return list(zip(*whole, strict=True))

    def heading(self, column: int) -> str:
        return self.headings[column] if self.headings else ""

    def key(self, column: int) -> str:
        """What the user can call a column."""
        heading = self.heading(column)
        return heading if heading and self.headings.index(heading) == column else str(column)

    def find(self, key: str) -> int:
        """A column by heading, or by number from 0."""
        return find_column(key, [self.heading(n) or str(n) for n in range(self.grid.width)], self.location)

    def header(self, options: Options) -> Header:
        """The headings under these options. A data frame's index is the first column, under a blank heading."""
        index = [0] if self.headings and not self.headings[0] else []
        return Header(str(self.location), self.headings or [""] * self.grid.width, options, frozenset(index))


def _delimiter(top: str, location: Location) -> str:
    """Separators do not count within comments, lists in brackets, and quoted cells that take several lines."""
    masked = _QUOTED_CELL.sub(lambda cell: "text" if "\n" in cell[0] else cell[0], _LIST.sub("0", top))
    masked = _COMMENT.sub("", masked).strip("\r\n") or masked
    delimiter = text.find_delimiter(masked, location, spaces=True)
    lines = [line for line in masked.splitlines() if line.strip()]
    if 2 * sum(delimiter in line for line in lines) > len(lines):
        return delimiter
    if 2 * sum(bool(_ENDS_IN_NUMBERS.search(line[-200:])) for line in lines) >= len(lines):
        return " "
    is_list_per_line = any(_LIST.match(line.lstrip()) for line in top.splitlines())
    return "\t" if is_list_per_line else delimiter


def _has_plain_quotes(top: str) -> bool:
    """Whether tab-separated lines are equally wide as they stand, though a cell opens a quote and leaves it open."""
    lines = [line.split("\t") for line in top.splitlines() if line.strip()]
    is_open = any(cell.startswith('"') and not _QUOTED.fullmatch(cell) for line in lines for cell in line)
    return is_open and len(set(map(len, lines))) == 1 and len(lines[0]) > 1


def _has_fractions(row: text.Row) -> bool:
    return any(text.is_number(cell) and ("." in cell or "," in cell) for cell in row.cells)


def _is_comment(row: text.Row, rows: list[text.Row]) -> bool:
    """Among ids that are text, one may start with #."""
    if not row.cells[0].startswith("#"):
        return False
    if row.cells[0].startswith("# ") or row.cells[0] == "#":
        return True
    return text.is_number(rows[-1].cells[0]) and not _has_fractions(row)


def _uncommented(row: text.Row, delimiter: str) -> text.Row:
    """A header without its comment mark. A lone # may also be the heading of row numbers."""
    if not row.cells[0].startswith("#"):
        return row
    cells = [row.cells[0].lstrip("# "), *row.cells[1:]]
    if len(cells) == 1 or delimiter == " ":  # NumPy writes the header as it was typed, whatever the separator.
        line = " ".join(cells).strip()
        cells = re.split("[,;\t]" if re.search("[,;\t]", line) else " +", line)
    return text.Row(row.line, cells)


def _holds_numbers(row: text.Row, width: int) -> bool:
    """A title may hold a number too, but starts with text and is much shorter than the table's rows."""
    filled = row.filled
    is_title = not text.is_number(filled[0]) and len(filled) <= 2 and 2 * len(filled) < width
    return any(map(text.is_number, filled)) and not is_title


def _counts_columns(row: text.Row) -> bool:
    """Whether its numbers are 0, 1, 2 and so on, as a data frame heads columns. Beside text they may start at 1."""
    numbers = [cell for cell in row.filled if text.is_number(cell)]
    first = int(numbers[:1] == ["1"] and len(numbers) < len(row.filled))
    return len(numbers) > 1 and numbers == [str(first + n) for n in range(len(numbers))]


def _names_its_rows(rows: list[text.Row]) -> bool:
    """Whether the first column holds text, or counts from 0, as a data frame's index does."""
    names = [row.names[0] for row in rows[: text.TOP_ROWS]]
    is_text = all(name and not text.is_number(name) for name in names)
    return is_text or names == [str(number) for number in range(len(names))]


def _is_header(row: text.Row, below: list[text.Row], location: Location) -> bool:
    """For a first row that holds numbers."""
    if row.names[0] in NOT_FEATURES:
        if _has_fractions(row):
            warn_of_reading(
                "%s: line %d is taken for the header; if it is a vector, pass --no-header", location, row.line
            )
        return True
    if below and _names_its_rows(below):
        is_one_short = len(row.cells) == len(below[0].cells) - 1 and all(map(text.is_number, row.filled))
        if is_one_short or not row.names[0]:  # The column of names has no heading.
            return True
    if not _counts_columns(row):
        return False
    words = [n for n, cell in enumerate(row.cells) if cell.strip() and not text.is_number(cell)]
    if any(row.names[n] in NOT_FEATURES or (below and text.is_number(below[0].cell(n))) for n in words):
        return True
    numbers = (cell for later in below for cell in later.filled if text.is_number(cell))
    if row.cells[0].strip() and all(cell.lstrip("-").isdigit() for cell in numbers):
        raise InputError(
            f"{location}: line {row.line} could be column numbers or a vector; pass --header or --no-header"
        )
    warn_of_reading("%s: line %d is taken for column numbers; if it is a vector, pass --no-header", location, row.line)
    return True


def _start_of_numbers(rows: list[text.Row], header: bool | None, location: Location) -> int:
    """The position of the first vector in a table with a column for each dimension."""
    width = text.usual_width(rows)
    candidates = enumerate(rows[: text.TOP_ROWS + 1])
    start = next((n for n, row in candidates if _holds_numbers(row, width) and not _is_comment(row, rows)), len(rows))
    if start == len(rows):
        return start
    first = rows[start]
    numbers = [n for n, cell in enumerate(first.cells) if text.is_number(cell)]

    def lacks_its_values(row: text.Row) -> bool:
        return len(row.cells) == len(first.cells) and all(row.names[n] in MISSING for n in numbers)

    above = start
    while above and lacks_its_values(rows[above - 1]):
        above -= 1
    is_headed = above > 0 and len(rows[above - 1].filled) >= width - 1 > 0
    if first.names[0] in NOT_FEATURES and is_headed and rows[above - 1].names[0] not in NOT_FEATURES:
        is_headed = _has_fractions(first) and len(rows[above - 1].filled) >= width
    if is_headed:
        return above
    return start + (_is_header(first, rows[start + 1 :], location) if header is None else header)


def _start_of_cells(rows: list[text.Row]) -> int | None:
    """The position of the first row of data, if the top rows hold vectors in cells."""
    for number, row in enumerate(rows[: text.TOP_ROWS + 1]):
        lists = [n for n, cell in enumerate(row.cells) if "[" in cell or "{" in cell or "(" in cell]
        if not lists:
            continue
        are_vectors = are_vector_cells(pa.array([row.cells[n] for n in lists], pa.string())).to_pylist()
        if True not in are_vectors or len(row.cells) != len(rows[min(number + 1, len(rows) - 1)].cells):
            continue
        column = lists[are_vectors.index(True)]
        if sum(map(text.is_number, row.cells)) > len(re.findall(r"[\d.]+", row.cells[column])):
            return None
        alike = [n for n in range(number + 1) if len(rows[n].cells) == len(row.cells)]
        headers = [n for n in alike[:-1] if rows[n].names[column] not in MISSING]
        if len(row.cells) == 1:  # A title is as wide as a header here.
            return number
        return headers[0] + 1 if headers else alike[0]
    return None


def _headings(above: list[text.Row], first: text.Row, delimiter: str) -> list[str]:
    """One for each column, if the row above the data is a header."""
    if not above:
        return []
    width, header = len(first.cells), _uncommented(above[-1], delimiter)
    if len(header.filled) < min(max(len(first.filled) - 1, 2), width - (not header.names[0])):
        return []
    headings = [cell.strip() for cell in header.cells]
    is_comment = above[-1].cells[0].startswith("#")
    if is_comment and len(header.filled) + (not headings[0]) not in (width, len(first.filled)):
        return []
    if len(headings) == width - 1 and first.cells[-1].strip():  # R leaves out the heading of its row names.
        is_dimension = text.is_number(first.cells[0]) and "." in first.cells[0]  # Then the line above is a title.
        return [] if is_dimension else ["", *headings]
    return [*headings, *[""] * width][:width]


def _check_is_only_a_header(rows: list[text.Row], location: Location) -> None:
    """A table may have no rows, but text that cannot be read is not an empty table."""
    *titles, last = rows
    cells = [cell.lstrip("# ") for cell in last.filled if cell.lstrip("# ")]
    words = cells[0].split() if len(cells) == 1 else cells
    is_header = all(map(_HEADING.fullmatch, words)) and len(rows) <= text.TOP_ROWS
    is_usual = [word.casefold() in NOT_FEATURES or bool(_USUAL_HEADING.fullmatch(word.casefold())) for word in words]
    has_titles = all(len(row.filled) < min(len(words) - 1, 3) or len(row.filled) == 1 < len(cells) for row in titles)
    if is_header and has_titles and (2 * sum(is_usual) >= len(words) or any(map(str.isdecimal, cells))):
        return
    if is_header and has_titles and len(cells) > 1:
        warn_of_reading("%s: holds no vectors; line %d is taken for a header", location, last.line)
        return
    row = rows[len(rows) > 1]
    raise InputError(
        f"{location}: holds no vectors (line {row.line} has {', '.join(row.filled)[:60]!r}); give one number per "
        "cell, or a list like [0.1, 0.2] in one cell. Text must be turned into embeddings first"
    )


def read_top(location: Location, header: bool | None) -> Top | None:
    """The layout that a table's first lines show. None if it has no rows."""
    top = text.decode(text.head(location), location)
    delimiter = _delimiter(top, location)
    has_quotes = not (delimiter == "\t" and _has_plain_quotes(top))
    rows = text.top_rows(top if has_quotes else top.replace('"', "'"), delimiter, location)
    if not rows:
        return None
    start = _start_of_cells(rows)
    if start is None:
        start = _start_of_numbers(rows, header, location)
    if start == len(rows):
        if not header or len(rows) > 1:
            _check_is_only_a_header(rows, location)
        return None
    first = rows[start]
    grid = Grid(delimiter, len(first.cells), first.line, has_quotes)
    return Top(location, grid, _headings(rows[:start], first, delimiter), rows[start:])
