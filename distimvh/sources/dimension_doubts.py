"""Where a table's columns may not be the vectors that are meant. Each function gives a message, or "" if all is well.

A doubt never changes how a table is read. It stops the reading until the user, or an index, has settled it.
"""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress

import numpy as np

from distimvh.sources.dimensions import LONG_SERIES, Dimensions, TableHeader
from distimvh.sources.headings import (
    are_numbered_in_order,
    is_like_a_fact,
    is_like_a_vector,
    is_like_an_id,
    listed,
    numbering,
)
from distimvh.sources.hidden_vectors import encoded_advice, is_list_of_quoted_numbers, nested_advice

SAMPLE_ROWS, SAMPLE_CELLS = 1000, 5
TOTALS = "its last row looks like totals; remove it, or if it is a vector, move it up a line"
_ROWS_FOR_A_PATTERN = 8
_NAMED_GAP, _UNNAMED_GAP, _GAP_IN_FEW_ROWS = 10, 100, 10_000  # By how many times a column outweighs the rest.
_MADE_UP = re.compile(r"(?i)(v|_c|col(umn)?_?)?\d+|")  # Headings that a library gives to columns without any.
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:[eE][+-]?\d+)?")
_ENCODED = re.compile(r"(?=.*[\d=])(\\x)?[A-Za-z0-9+/]{20,}={0,2}|b['\"].*\\x.*")
_SHOWN = 5


def _flags(flag: str, keys: Sequence[str]) -> str:
    return " ".join(f"{flag} {shlex.quote(key)}" for key in keys[:_SHOWN])


def _question(header: TableHeader, columns: Iterable[int], reason: str) -> str:
    """Ask about those of these columns that the user has not vouched for."""
    keys = [header.keys[column] for column in sorted(set(columns) - header.kept)]
    if not keys:
        return ""
    many = "; a pattern such as 'name_*' stands for many" if len(keys) > _SHOWN else ""
    return (
        f"cannot tell whether {listed(keys)} {'is' if len(keys) == 1 else 'are'} part of the vectors ({reason}); pass "
        f"{_flags('--skip-column', keys)} (skip_columns=) if not, or {_flags('--keep-column', keys)} (keep_column=) "
        f"if so{many}"
    )


def _values_in(cell: object) -> int:
    """About how many values of a vector a cell could hold, in a form that is not read."""
    if isinstance(cell, bytes):
        return len(cell) // 2
    if isinstance(cell, str):
        if _ENCODED.fullmatch(cell):
            return len(cell) // 4
        numbers = _NUMBER.findall(cell)
        is_like_a_date = len(numbers) < 10 and sum("." in number for number in numbers) < 3
        return len(numbers) if 2 * sum(map(len, numbers)) >= len(cell) - len(numbers) and not is_like_a_date else 0
    if isinstance(cell, list) and is_list_of_quoted_numbers(cell):
        return len(cell)
    if isinstance(cell, dict | list | tuple):
        return sum(map(_values_in, cell.values() if isinstance(cell, dict) else cell))
    return int(isinstance(cell, float))


def may_spell_a_vector(cell: object) -> bool:
    """Whether a cell could hold a vector in a form that is not read."""
    return _values_in(cell) > 2


def _may_hold_the_vectors(header: TableHeader, column: int, instead: str, cells: Sequence[object] = ()) -> str:
    key = header.keys[column]
    advice = nested_advice("FILE", key, cells) or encoded_advice("FILE", key, cells)
    advice = advice or f"name it as FILE:{key} to see how it is read, or save the vectors as lists of numbers"
    return (
        f"column {key!r} may hold the vectors; {advice}. To take {instead} instead, pass "
        f"{_flags('--skip-column', [key])} (skip_columns=)"
    )


def _about_other_cells(dimensions: Dimensions, cells: Callable[[int], Sequence[object]]) -> str:
    """Bytes, base64 or a struct may hold the vectors, and a column of text may be a dimension that is spoilt."""
    header = dimensions.header
    others = sorted(set(range(len(header.headings))) - set(dimensions.numbers) - header.excluded)
    pattern = numbering(header.headings[dimensions.numbered[0]])[0] if dimensions.numbered else None
    for column in others:
        heading = header.headings[column]
        if numbering(heading)[0] == pattern != "#":
            return (
                f"column {heading!r} is headed like a dimension, but does not hold numbers; correct it, or pass "
                f"{_flags('--skip-column', [heading])} (skip_columns=)"
            )
    for column in others if len(dimensions.numbered) < LONG_SERIES else ():
        first_cells = cells(column)
        longest = max(map(_values_in, first_cells), default=0)
        if is_like_a_vector(header.headings[column]) or longest > max(len(dimensions.columns), 2):
            return _may_hold_the_vectors(
                header, column, listed(header.keys[n] for n in dimensions.columns), first_cells
            )
    return ""


def about_unread_cells(where: object, key: str, cells: Sequence[object]) -> str:
    """What to do with a column of text or bytes whose first `cells` may hold vectors. Empty if they look like none."""
    if advice := encoded_advice(where, key, cells):
        return advice
    if is_like_a_vector(key) or (not is_like_an_id(key) and any(map(may_spell_a_vector, cells))):
        return f"column {key!r} may hold the vectors, in a form that is not read; write each like [0.1, 0.2]"
    return ""


def about_text(header: TableHeader, cells: Callable[[int], Sequence[object]]) -> str:
    """What to do with a table of text in which no numbers were found. `cells` gives a column's first values."""
    for column in sorted(set(range(len(header.headings))) - header.excluded):
        if advice := about_unread_cells(header.where, header.keys[column], cells(column)):
            return advice
    return "give one number per cell, or a list like [0.1, 0.2] in one cell. Text must be turned into embeddings first"


def about_other_series(dimensions: Dimensions) -> str:
    """The doubt about headings that count, and are not the table's one series. They may be a second vector."""
    if not dimensions.is_guessed:
        return ""
    header = dimensions.header
    others = [each for each in header.series(dimensions.numbers) if each != dimensions.numbered and header.counts(each)]
    if not dimensions.numbered and header.kept >= set(dimensions.numbers).difference(*others) > set():
        return ""
    return _question(header, (column for series in others for column in series), "numbered, unlike the other columns")


def _minority(kinds: Sequence[Hashable], preferred: Hashable = None) -> list[int]:
    """The positions of all kinds but the most common one. None is of no kind."""
    counts = Counter(kind for kind in kinds if kind is not None)
    usual = max(counts, key=lambda kind: (counts[kind], kind == preferred), default=None)
    return [position for position, kind in enumerate(kinds) if kind not in (usual, None)]


def _far_larger(values: np.ndarray, gap: float) -> list[int]:
    """The positions of the few columns that are `gap` times as large as all the others, and so decide any distance."""
    sizes = np.abs(values).mean(axis=0)
    order = np.argsort(-sizes)[: np.count_nonzero(sizes)]
    steps = np.flatnonzero(sizes[order[:-1]] > gap * sizes[order[1:]])
    steps = steps[2 * (steps + 1) < len(order)]
    return order[: steps[-1] + 1].tolist() if len(steps) else []


def _odd_at_the_ends(values: np.ndarray) -> list[int]:
    """Without names, only the first and last columns are suspect: whole numbers beside fractions, or row numbers."""
    is_whole = (values == np.round(values)).all(axis=0)
    fractions = np.flatnonzero(~is_whole)
    if 2 * len(fractions) > len(is_whole):
        ends = [*range(fractions[0]), *range(fractions[-1] + 1, len(is_whole))]
        return [position for position in ends if values[:, position].any()]
    first, rest = values[:, 0], values[:, 1:]
    if not is_whole[0] or not rest.size or len(np.unique(first)) < len(first):
        return []
    return [0] if (first[1:] > first[:-1]).all() or first.max() > 2 * float(np.abs(rest).max()) else []


def _odd_values(values: np.ndarray, *, are_named: bool) -> list[int]:
    """The positions of the columns whose first values are unlike those of the rest."""
    if len(values) < _ROWS_FOR_A_PATTERN:
        return _far_larger(values, _GAP_IN_FEW_ROWS) if are_named and len(values) else []
    if not are_named:
        ends = [position for position in _far_larger(values, _UNNAMED_GAP) if position in (0, values.shape[1] - 1)]
        return ends + _odd_at_the_ends(values)
    are_whole = [bool((column == np.round(column)).all()) if column.any() else None for column in values.T]
    return _far_larger(values, _NAMED_GAP) + _minority(are_whole, preferred=False)


def _about_odd_columns(dimensions: Dimensions, types: Sequence[Hashable], first_rows: Callable[[], np.ndarray]) -> str:
    header, columns = dimensions.header, dimensions.columns
    headings = [header.headings[column] for column in dimensions.numbered or columns]
    are_named = not all(map(_MADE_UP.fullmatch, headings))
    if are_named and dimensions.numbered:
        return ""
    odd = [column for column in columns if is_like_a_fact(header.headings[column])]
    odd += [columns[position] for position in _minority(types)] if are_named else []
    if not set(odd) - header.kept:
        values = np.nan_to_num(first_rows().astype(np.float64), posinf=0, neginf=0)
        is_whole = (values == np.round(values)).all(axis=0)
        odd = [column for column in compress(columns, is_whole) if is_like_an_id(header.headings[column])]
        with np.errstate(all="ignore"):
            odd += [columns[position] for position in _odd_values(values, are_named=are_named)]
    return _question(header, odd, "unlike the other columns in heading, type or size")


def about_dimensions(
    dimensions: Dimensions,
    first_rows: Callable[[], np.ndarray],
    first_cells: Callable[[int], Sequence[object]],
    types: Sequence[Hashable] = (),
) -> str:
    """The doubt about how many of a table's columns are dimensions, if any are.

    `first_rows` gives its first vectors, `first_cells` the first values of another column, and `types` has the stored
    type of each dimension, unless the table is text.
    """
    if not dimensions.is_guessed:
        return ""
    return _about_other_cells(dimensions, first_cells) or _about_odd_columns(dimensions, types, first_rows)


def about_vector_column(header: TableHeader, column: int, dim: int, numbers: Sequence[int]) -> str:
    """The doubt about a table's one column of lists, which have `dim` values, beside its columns of `numbers`."""
    if header.options.by_position or is_like_a_vector(header.headings[column]):
        return ""
    key = header.keys[column]
    others = sorted(set(range(len(header.headings))) - set(numbers) - header.excluded)
    if rivals := [other for other in others if is_like_a_vector(header.headings[other])]:
        return _may_hold_the_vectors(header, rivals[0], repr(key))
    if dim < len(numbers):
        return (
            f"has lists of {dim:,} values in column {key!r}, and {len(numbers):,} columns of numbers; name the lists "
            f"as FILE:{key}, or pass {_flags('--skip-column', [key])} (skip_columns=) to take the numbers"
        )
    return ""


def about_totals(last: np.ndarray, sums: np.ndarray, n_rows: int) -> str:
    """The doubt about a `last` row that adds up the others. `sums` are those of all `n_rows` rows, with that one."""
    is_telling = n_rows >= _ROWS_FOR_A_PATTERN and np.count_nonzero(last) > max(1, len(last) // 2)
    last = last.astype(np.float64)
    return TOTALS if is_telling and np.allclose(sums, 2 * last, 1e-3, 1e-3 * np.median(np.abs(last))) else ""


def warning_on_choice(dimensions: Dimensions, left_out: Iterable[int]) -> str:
    """A warning that names the columns `left_out`; or, if the file's order counts, numbered headings out of order."""
    header = dimensions.header
    if header.options.by_position:
        series = next(iter(header.series(dimensions.columns)), [])
        if series and not are_numbered_in_order([header.headings[column] for column in sorted(series)]):
            return "is read in the file's order, as this index's first source was; build it again to match by name"
    if dimensions.is_guessed and (keys := [header.keys[column] for column in sorted(left_out)]):
        return f"{listed(keys)} {'is' if len(keys) == 1 else 'are'} not taken as part of the vectors"
    return ""
