"""Which columns of a text table make up its vectors."""

import re
from collections.abc import Sequence

import pyarrow as pa

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.formats.text_rows import NumberColumns
from distimvh.sources.formats.vector_cells import holds_vector_cells
from distimvh.sources.text_layout import MEANT_AS_NUMBER, MISSING, TableTop

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NUMBERED = re.compile(r"(\D*)(\d{1,9})")


def _numbered_columns(top: TableTop) -> dict[int, int]:
    """The largest family of headings like x0, x1 and x2: the number in each, by column."""
    families: dict[str, dict[int, int]] = {}
    for column, heading in enumerate(top.layout.headings):
        if match := _NUMBERED.fullmatch(heading):
            families.setdefault(match[1], {})[column] = int(match[2])
    return max((family for family in families.values() if len(family) > 1), key=len, default={})


def _is_text(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.casefold() not in MISSING]
    return 2 * sum(bool(MEANT_AS_NUMBER.fullmatch(cell)) for cell in filled) < len(filled)


def _is_list(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.casefold() not in MISSING]
    return any(cell[-1] in "]})" for cell in filled) and holds_vector_cells(pa.array(filled, pa.string()))


def vector_columns(top: TableTop, left_out: set[int]) -> list[int]:
    """Return the columns with a whole vector in each cell. A short list gives way to numbered columns."""
    kept = [column for column in range(top.layout.width) if column not in left_out]
    lists = [column for column in kept if _is_list(top.columns[column])]
    if not lists:
        return []
    n_numbers = sum(any(top.columns[n]) and not _is_text(top.columns[n]) for n in kept if n not in lists)
    dim = max(len(re.findall(r"[\d.]+(?:e[+-]?\d+)?", max(top.columns[column], key=len))) for column in lists)
    return lists if dim >= n_numbers or len(_numbered_columns(top)) < 2 <= len(top.layout.headings) else []


def _decimal_mark(cells: Sequence[str], location: Location) -> str:
    commas = [cell for cell in cells if "," in cell]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        raise InputError(
            f"{location}: the comma in {commas[0]} could mark decimals or thousands; write numbers as 1234.5"
        )
    return "," if commas and not any("." in cell for cell in cells) else "."


def numeric_columns(top: TableTop, left_out: set[int]) -> tuple[list[int], list[int]]:
    """The columns of numbers, and those that must stay empty.

    A column holds numbers unless it holds mostly text, or is empty and not headed like a dimension.
    """
    numbered = _numbered_columns(top)
    columns: list[int] = []
    blank: list[int] = []
    for column, cells in enumerate(top.columns):
        if column in left_out or _is_text(cells) or _is_list(cells):
            continue
        if any(cells) or column in numbered:
            columns.append(column)
        elif not top.heading(column):
            (blank if top.layout.headings or column in (0, top.layout.width - 1) else columns).append(column)
    return columns, blank


def number_parser(top: TableTop, columns: list[int], blank: list[int]) -> NumberColumns:
    """Return the parser for which these `columns` are the dimensions, in their order."""
    decimal = _decimal_mark([cell for column in columns for cell in top.columns[column]], top.location)
    return NumberColumns(top.layout, decimal, tuple(columns), tuple(blank))
