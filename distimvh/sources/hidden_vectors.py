"""Columns whose cells hold vectors in a form that needs a path, or a type, to be read: which, and what to advise."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from distimvh.sources.format_names import NUMBER_TYPES
from distimvh.sources.formats.encoded_vectors import byte_form_of, is_base64
from distimvh.sources.formats.nested import leaves
from distimvh.sources.headings import is_like_a_vector, is_like_an_id
from distimvh.sources.text import is_number

NAME_THE_TYPE = "pass --as float32 (format='float32'), or whichever type the numbers have"
_LEAST_LETTERS = 40  # Shorter base64 is more often an id, unless its heading says otherwise.


def is_encoded(cell: object, heading: str) -> bool:
    """Whether a cell looks like a vector's bytes, or like base64 of them."""
    if not isinstance(cell, str | bytes) or is_like_an_id(heading):
        return False
    if isinstance(cell, bytes):
        return len(cell) > 1
    return is_base64(cell) and (len(cell) >= _LEAST_LETTERS or is_like_a_vector(heading))


def encoded_columns(
    headings: Mapping[int, str], first_cells: Callable[[int], Sequence[object]], number_type: str | None
) -> list[int]:
    """Return those columns of `headings` that hold vectors as bytes or base64, if the user has named a `number_type`.

    Where some are headed like vectors, only those are returned.
    """

    def holds_vectors(column: int) -> bool:
        cells = first_cells(column)
        return any(is_encoded(cell, headings[column]) for cell in cells) and bool(byte_form_of(cells, number_type))

    found = list(filter(holds_vectors, headings)) if number_type in NUMBER_TYPES else []
    return [column for column in found if is_like_a_vector(headings[column])] or found


def is_list_of_quoted_numbers(cell: object) -> bool:
    """Whether a cell is like ["0.1", "0.2"]. Whole numbers alone are more likely ids or labels."""
    if not isinstance(cell, list) or len(cell) < 2:
        return False
    return all(isinstance(each, str) and is_number(each) for each in cell) and any("." in each for each in cell)


def _n_values(leaf: object, path: str) -> int:
    """About how many values of a vector a leaf of a nested cell holds."""
    if isinstance(leaf, list):
        is_numbers = all(isinstance(each, int | float) for each in leaf)
        has_floats = any(isinstance(each, float) for each in leaf)
        return len(leaf) if is_numbers and (has_floats or is_like_a_vector(path)) else 0
    return len(leaf) // 6 if isinstance(leaf, str | bytes) and is_encoded(leaf, path) else 0


def nested_advice(where: object, heading: str, cells: Iterable[object], least_dim: int = 2) -> str:
    """Say which path leads to the likeliest vector in a nested column's first cells. Empty if they hold none."""
    found = [leaf for cell in cells for leaf in leaves(cell, heading) if leaf[0] != heading]
    found = [(path, leaf, n_alike) for path, leaf, n_alike in found if _n_values(leaf, path) >= least_dim]
    if not found:
        return ""
    path, leaf, n_alike = max(found, key=lambda each: (is_like_a_vector(each[0]), _n_values(each[1], each[0])))
    advice = f"name the nested vectors as {where}:{path}"
    if not isinstance(leaf, list):
        advice += f", and {NAME_THE_TYPE}"
    if n_alike > 1:
        advice += f". That takes only the first of a row's {n_alike:,}; to take all, save each in a row of its own"
    return advice


def encoded_advice(where: object, heading: str, cells: Iterable[object]) -> str:
    """Say how to read a column whose first cells are mostly bytes, base64 or quoted numbers. Empty for any other."""
    filled = [cell for cell in cells if cell]
    if any(map(is_list_of_quoted_numbers, filled)):
        return f"{where}:{heading} holds lists of numbers that are stored as text; write them without quotes"
    if 2 * sum(is_encoded(cell, heading) for cell in filled) <= len(filled):
        return ""
    return f"if {where}:{heading} holds vectors as bytes or base64, {NAME_THE_TYPE}"
