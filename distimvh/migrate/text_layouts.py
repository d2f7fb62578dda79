"""Where formats 1 and 2 took the header and the first row of a text table of vectors to be, rightly or wrongly.

Their indexes hold codes and digests of what was read then, so these rules must never change.
"""

import re

import pyarrow as pa

from distimvh.locations import Location
from distimvh.sources.base import TextLayout
from distimvh.sources.formats.vector_cells import are_vector_cells
from distimvh.sources.text import TextRow, is_number
from distimvh.sources.text_layout import commonest, uncommented
from distimvh.sources.text_separators import first_rows

_ROW_NAMES = {"id", "index", "unnamed: 0", "label", "labels", "class", "classes", "category", "categories"}
_ROW_NAMES |= {"target", "tag", "tags"}
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "<na>", "\\n", "-", "?"}
_TOP_ROWS = 51


def _holds_numbers(row: TextRow, width: int) -> bool:
    is_title = not is_number(row.filled[0]) and len(row.filled) <= 2 and 2 * len(row.filled) < width
    return any(map(is_number, row.filled)) and not is_title


def _has_fractions(row: TextRow) -> bool:
    return any(is_number(cell) and ("." in cell or "," in cell) for cell in row.cells)


def _top_of_format_1(rows: list[TextRow], header: bool | None) -> tuple[int, list[str]]:
    """Return the position of the first vector among `rows`, and the headings."""
    width = commonest(len(row.filled) for row in rows)
    holding = (n for n, row in enumerate(rows) if _holds_numbers(row, width) and row.names[0] not in _ROW_NAMES)
    start = next(holding, len(rows))
    if start < len(rows) and not (start and len(rows[start - 1].filled) >= width - 1 > 0):
        filled = rows[start].filled
        start += len(filled) > 1 and filled == list(map(str, range(len(filled)))) if header is None else header
    if not 0 < start < len(rows) or len(rows[start - 1].filled) < max(len(rows[start].filled) - 1, 2):
        return start, []
    headings, first = [cell.strip() for cell in rows[start - 1].cells], rows[start]
    return start, ["", *headings] if len(headings) == len(first.cells) - 1 and first.names[-1] else headings


def _is_numeric_header(row: TextRow, below: list[TextRow]) -> bool:
    names = [later.names[0] for later in below[: _TOP_ROWS - 1]]
    if below and (all(name and not is_number(name) for name in names) or names == list(map(str, range(len(names))))):
        is_one_short = len(row.cells) == len(below[0].cells) - 1 and all(map(is_number, row.filled))
        if is_one_short or not row.names[0]:
            return True
    numbers = list(filter(is_number, row.filled))
    first = int(numbers[:1] == ["1"] and len(numbers) < len(row.filled))
    return row.names[0] in _ROW_NAMES or (len(numbers) > 1 and numbers == [str(first + n) for n in range(len(numbers))])


def _start_of_numbers(rows: list[TextRow], header: bool | None) -> int:
    def is_comment(row: TextRow) -> bool:
        is_marked = row.cells[0].startswith("#") and is_number(rows[-1].cells[0]) and not _has_fractions(row)
        return is_marked or row.cells[0].startswith("# ") or row.cells[0] == "#"

    width = commonest(len(row.filled) for row in rows)
    start = next((n for n, row in enumerate(rows) if _holds_numbers(row, width) and not is_comment(row)), len(rows))
    if start == len(rows):
        return start
    first, above = rows[start], start
    numbers = [n for n, cell in enumerate(first.cells) if is_number(cell)]
    while (
        above
        and len((row := rows[above - 1]).cells) == len(first.cells)
        and {row.names[n] for n in numbers} <= _MISSING
    ):
        above -= 1
    is_headed = above > 0 and len(rows[above - 1].filled) >= width - 1 > 0
    if first.names[0] in _ROW_NAMES and is_headed and rows[above - 1].names[0] not in _ROW_NAMES:
        is_headed = _has_fractions(first) and len(rows[above - 1].filled) >= width
    return above if is_headed else start + (_is_numeric_header(first, rows[start + 1 :]) if header is None else header)


def _start_of_lists(rows: list[TextRow]) -> int | None:
    for number, row in enumerate(rows[:_TOP_ROWS]):
        are_vectors = are_vector_cells(pa.array(row.cells, pa.string())).to_pylist()
        if True not in are_vectors or len(row.cells) != len(rows[min(number + 1, len(rows) - 1)].cells):
            continue
        column = are_vectors.index(True)
        if sum(map(is_number, row.cells)) > len(re.findall(r"[\d.]+", row.cells[column])):
            return None
        alike = [n for n in range(number + 1) if len(rows[n].cells) == len(row.cells)]
        headers = [n for n in alike[:-1] if rows[n].names[column] not in _MISSING]
        return number if len(row.cells) == 1 else headers[0] + 1 if headers else alike[0]
    return None


def _top_of_format_2(rows: list[TextRow], header: bool | None, separator: str) -> tuple[int, list[str]]:
    """Return the position of the first vector among `rows`, and the headings."""
    start = _start_of_lists(rows)
    start = _start_of_numbers(rows, header) if start is None else start
    if not 0 < start < len(rows):
        return start, []
    first, above = rows[start], uncommented(rows[start - 1], separator)
    width, headings = len(first.cells), [cell.strip() for cell in above.cells]
    if len(above.filled) < min(max(len(first.filled) - 1, 2), width - (not headings[0])):
        return start, []
    is_comment = rows[start - 1].cells[0].startswith("#")
    if is_comment and len(above.filled) + (not headings[0]) not in (width, len(first.filled)):
        return start, []
    if len(headings) == width - 1 and first.names[-1]:
        return start, [] if is_number(first.cells[0]) and "." in first.cells[0] else ["", *headings]
    return start, headings


def older_layout(location: Location, header: bool | None, format_number: int) -> TextLayout:
    """Return the layout in which an index of format 1 or 2 read a text file, given the user's `header` option."""
    rows, separator, has_quotes = first_rows(location)
    start, headings = (
        _top_of_format_1(rows, header) if format_number == 1 else _top_of_format_2(rows, header, separator)
    )
    if start >= len(rows):
        return TextLayout(separator, 0, 0)
    width = len(rows[start].cells)
    headings = [*headings, *[""] * width][:width] if headings else []
    return TextLayout(separator, rows[start].line, width, tuple(headings), has_quotes)
