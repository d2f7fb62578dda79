"""A whole vector in one cell of text, as Python, NumPy, PyTorch, pgvector and PostgreSQL print it."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError

_BRACKETS = r"(?:\[[^\[\]]*\]|\[\s*\[[^\[\]]*\]\s*\]|\{[^{}]*\}|\([^()]*\))"
_CALL = r"(?s)^(?:np\.)?(?:array|tensor)\((\[.*\])(?:,\s*\w+=(?:[\w.:']+|\([\d, ]*\)))*\)$"
_SCALAR = r"np\.\w+\(([^()]*)\)"
_STARTS_AS_NUMBERS = r"(?i)^[\[{(\s]+[+-]?(?:\.?\d|nan|inf)(?:[\d\s,.e+-]|nan|inf|inity|null|none)*(?:[\]})\s]+|…)?$"
_SAMPLE = 100
_SPACES = " \t\r\n"

Refusal = Callable[[int, str], InputError]  # From a cell's position, and what is wrong with it.


def refusal(name: str, first_row: int) -> Refusal:
    """Errors about the cells of `name` from `first_row` on."""
    return lambda row, problem: InputError(f"{name}: row {first_row + row:,} {problem}")


def _bare(cells: pa.Array) -> pa.Array:
    """Without the `array(...)` around a list, or the `np.float32(...)` around its numbers."""
    cells = compute.ascii_trim_whitespace(cells.cast(pa.large_string()))
    if compute.any(compute.match_substring(cells, "(")).as_py():
        cells = compute.replace_substring_regex(cells, _CALL, r"\1")
        cells = compute.replace_substring_regex(cells, _SCALAR, r"\1")
    return cells


def are_vector_cells(cells: pa.Array) -> pa.Array:
    """For each cell, whether it is numbers in brackets. Parsing it may still find faults."""
    cells = _bare(cells)
    is_negative_amount = compute.match_substring_regex(cells, r"^\([\d.]*\)$")  # As accountants write it.
    return compute.and_not(compute.match_substring_regex(cells, _STARTS_AS_NUMBERS), is_negative_amount)


def holds_vector_cells(cells: pa.Array) -> bool:
    """Whether most of the first filled cells are numbers in brackets."""
    sample = _bare(cells.drop_null()[:_SAMPLE])
    sample = sample.filter(compute.not_equal(sample, ""))
    return 2 * are_vector_cells(sample).true_count > len(sample)


def as_numbers(words: pa.Array, width: int, refuse: Refusal) -> np.ndarray:
    """Numbers in text as float64, (n, width)."""
    try:
        return words.cast(pa.float64()).to_numpy().reshape(-1, width)
    except pa.ArrowInvalid:
        low, high = 0, len(words)
    while high - low > 1:  # pyarrow does not say which word it was.
        middle = (low + high) // 2
        try:
            words[low:middle].cast(pa.float64())
            low = middle
        except pa.ArrowInvalid:
            high = middle
    raise refuse(low // width, f"holds {words[low].as_py()[:40]!r}, which is not a number like 1.5; correct it")


def _split(cells: pa.Array) -> pa.Array:
    """Each cell's words: between its commas, or between its spaces if it has no comma."""
    inner = compute.ascii_trim(cells, "[]{}()," + _SPACES)
    has_comma = compute.match_substring(inner, ",")
    if not has_comma.true_count:
        return compute.ascii_split_whitespace(inner)
    if has_comma.false_count:
        inner = compute.if_else(has_comma, inner, compute.replace_substring_regex(inner, r"\s+", ","))
    return compute.split_pattern(inner, ",")


def vectors_in(cells: pa.Array, refuse: Refusal, dim: int | None = None) -> np.ndarray:
    """Float64, (n, dim). Unless `dim` is given, the first cell sets it."""

    def refuse_any(faulty: pa.Array, problem: str) -> None:
        if faulty.true_count:
            raise refuse(compute.index(faulty, True).as_py(), problem)

    if not len(cells):
        return np.empty((0, dim or 0))
    cells = _bare(cells).fill_null("")
    refuse_any(compute.match_substring_regex(cells, r"^[\[{(\s\]})]*$"), "has no vector; remove that row, or fill it")
    refuse_any(
        compute.match_substring_regex(cells, r"\.\.\.|…"),
        "was printed with '...' in place of some values, which are lost; write the vectors again as lists "
        "(.tolist()), or as Parquet or .npy",
    )
    refuse_any(
        compute.invert(compute.match_substring_regex(cells, f"^{_BRACKETS}$")),
        "is cut off, or is not one list of numbers like [0.1, 0.2]; remove that row, or correct it",
    )
    words = _split(cells)
    lengths = compute.list_value_length(words).to_numpy()
    dim = dim or int(lengths[0])
    if len(odd := np.flatnonzero(lengths != dim)):
        problem = f"has {lengths[odd[0]]:,} values, but earlier rows have {dim:,}; remove that row, or correct it"
        raise refuse(int(odd[0]), problem)
    return as_numbers(compute.ascii_trim_whitespace(words.flatten()), dim, refuse)
