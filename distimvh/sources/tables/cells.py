"""The types and values of the cells of a text file.

A column's type depends on all its cells. So each piece of it gives evidence, and the evidence of all decides.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError
from distimvh.progress import log
from distimvh.sources.tables.casts import parse_cells
from distimvh.sources.tables.kinds import is_bytes, is_text

# Text is retyped only where nothing is lost: not with leading zeros, a plus, or more digits than the type holds.
_INFERRED = (
    (r"^(0|-?[1-9]\d{0,17})$", pa.int64()),
    (r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]\d{1,3})?$", pa.float64()),
    (r"(?i)^(true|false)$", pa.bool_()),
)
_MISSING = r"(?i)^(nan|n/?a|#n/a|null|none)$"
_DECIMAL_COMMA = r"^-?\d+,(\d{1,2}|\d{4,})$"
_IN_THOUSANDS = r"^-?(\d+|[1-9]\d{0,2}\.\d{3})$"


def trimmed(column: pa.Array) -> pa.Array:
    """Text without the space around it, and null where it is blank."""
    cells = compute.utf8_trim_whitespace(column)
    return compute.if_else(compute.equal(cells, ""), None, cells)


def _numbers(column: pa.Array, decimal_commas: bool) -> pa.Array:
    """Cells without the usual marks of a missing number, and with decimal points."""
    cells = trimmed(column)
    cells = compute.if_else(compute.match_substring_regex(cells, _MISSING), None, cells)
    return compute.replace_substring(cells, ",", ".") if decimal_commas else cells


class Marks(NamedTuple):
    """The decimal marks that some cells hold."""

    comma: bool
    point: bool
    may_be_whole: bool  # Whether all are whole numbers, if a point divides thousands.


def marks_in(column: pa.Array) -> Marks:
    with_comma = column.filter(compute.match_substring(column, ","))
    return Marks(
        bool(compute.any(compute.match_substring_regex(trimmed(with_comma), _DECIMAL_COMMA)).as_py()),
        bool(compute.any(compute.match_substring(column, ".")).as_py()),
        not compute.match_substring_regex(_numbers(column, decimal_commas=False), _IN_THOUSANDS).false_count,
    )


def has_decimal_commas(marks: Sequence[Marks]) -> bool:
    """Whether a column's commas can mean nothing else."""
    return any(each.comma for each in marks) and not any(each.point for each in marks)


def has_unclear_points(marks: Sequence[Marks]) -> bool:
    """Whether a column has points, and each could divide thousands, as that of 1.250 could."""
    return any(each.point for each in marks) and all(each.may_be_whole for each in marks)


@dataclass(frozen=True)
class Evidence:
    """What some cells of a column allow. Missing ones do not count."""

    n_cells: int
    fits: dict[pa.DataType, bool]  # The types that all are written as, and whether the type holds their values.
    n_numeric: int  # Those that look like a number of any spelling.
    only_digits: bool
    odd: str | None  # The first that is not a plain number.


def evidence_in(column: pa.Array, decimal_commas: bool) -> Evidence:
    cells = _numbers(column, decimal_commas).drop_null()
    matches = {kind: compute.match_substring_regex(cells, pattern) for pattern, kind in _INFERRED}
    odd = compute.index(matches[pa.float64()], False).as_py()
    return Evidence(
        n_cells=len(cells),
        fits={kind: _holds(kind, cells) for kind, match in matches.items() if not match.false_count},
        n_numeric=compute.match_substring_regex(cells, r"^[-+$€£]?[\d.,]+$").true_count,
        only_digits=not compute.utf8_is_digit(cells).false_count,
        odd=cells[odd].as_py() if odd >= 0 else None,
    )


def _holds(kind: pa.DataType, cells: pa.Array) -> bool:
    try:
        parse_cells(cells, pa.field("", kind))
    except InputError:
        return False
    return True


def inferred_type(evidence: Sequence[Evidence], where: str) -> pa.DataType:
    """Integer, float or boolean if every cell of a column can be read as one, and otherwise text."""
    n_cells = sum(each.n_cells for each in evidence)
    for _, kind in _INFERRED:
        if n_cells and all(kind in each.fits for each in evidence):
            if all(each.fits[kind] for each in evidence):
                return kind
            log.warning("%s is kept as text, since some of its numbers are beyond the range of floats", where)
            return pa.large_string()
    if 2 * sum(each.n_numeric for each in evidence) > n_cells and not all(each.only_digits for each in evidence):
        odd = next(each.odd for each in evidence if each.odd is not None)
        log.warning("%s is kept as text, since %r is not a plain number", where, odd)
    return pa.large_string()


def parsed(column: pa.Array, field: pa.Field, decimal_commas: bool) -> pa.Array:
    """Cells in the field's type, with null where they are blank."""
    if is_text(field.type) or is_bytes(field.type):
        return compute.if_else(trimmed(column).is_null(), None, column)
    return parse_cells(_numbers(column, decimal_commas), field)
