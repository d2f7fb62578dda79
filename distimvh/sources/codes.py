"""Codes that were made elsewhere, as packed bytes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.limits import MAX_BITS, whole_number
from distimvh.sources.advice import refuse_reading
from distimvh.sources.base import RAW_BYTE, Options, SameRows, Source
from distimvh.sources.code_spellings import Spelling, ValuePerBit, are_bits, as_words, find_spelling
from distimvh.sources.files import is_path
from distimvh.sources.format_names import CODE_READINGS
from distimvh.sources.memory import ArraySource
from distimvh.sources.vectors import as_array, refuse_file_per_vector

_FORMS = (
    "uint8 rows of packed bits, int8 rows (sentence-transformers' binary), rows of booleans, of 0 and 1 or of "
    "-1 and 1, one 64-bit integer per code, or text in hexadecimal, bits or decimal"
)
_SAMPLE_ROWS, _SAMPLE_WORDS = 100, 1000
_ENOUGH_VALUES = 16
_HELD_BYTES = 64 << 20  # Up to this, codes from text are parsed once, and workers need not reach their file.


class CodeSource(SameRows):
    """Reads another source's rows as packed bytes. Without a `spelling`, they are bytes or 64-bit integers."""

    def __init__(self, inner: Source, n_bits: int, spelling: Spelling | ValuePerBit | None = None) -> None:
        super().__init__(inner, (len(inner), -(-n_bits // 8)), np.dtype(np.uint8))
        self.n_bits, self.spelling, self.is_folder = n_bits, spelling, inner.is_folder
        self.is_lazy = inner.is_lazy
        self.table = inner  # What the codes were read from, where they may have ids beside them.

    def files(self) -> list[Source]:
        return [CodeSource(file, self.n_bits, self.spelling) for file in self.inner.files()]

    def empty_files(self) -> set[str]:
        return self.inner.empty_files()

    def only(self, numbers: Sequence[int]) -> Source:
        return CodeSource(self.inner.only(numbers), self.n_bits, self.spelling)

    def part(self, start: int, stop: int) -> Any:
        if self.is_lazy:
            import dask

            return dask.delayed(partial(_packed, self.n_bits, self.spelling, start))(self.inner.part(start, stop))
        return self if self.origin else ArraySource(self.load(start, stop), self.name, start)

    def read(self, start: int, stop: int) -> np.ndarray:
        block = self.inner.read(start, stop)
        if self.spelling:
            block = self.spelling.pack(block, self.name, start)
        elif block.dtype == RAW_BYTE:
            block = block.view(np.uint8)
        elif block.itemsize == 8:
            block = np.ascontiguousarray(block, block.dtype.newbyteorder(">")).view(np.uint8)
        elif block.dtype.kind == "i":
            block = block.view(np.uint8) ^ 0x80
        if self.n_bits % 8 and (padding := block[:, -1] << self.n_bits % 8).any():
            row = start + int(padding.nonzero()[0][0])
            raise InputError(f"{self.name}: row {row:,} has bits set after the first {self.n_bits}; those must be zero")
        return block


def _packed(n_bits: int, spelling: Spelling | ValuePerBit | None, start: int, rows: Source) -> Source:
    """Return the codes of a task's computed `rows`, which begin at `start`."""
    return CodeSource(rows, n_bits, spelling).part(start, len(rows))


def _fits_64_bits(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**64


def _open(data: Any, options: Options) -> Source:
    if is_path(data):
        return as_array(data, options=replace(options, holds_codes=True))
    if isinstance(data, list | tuple) and data and all(map(_fits_64_bits, data)):
        data = np.array([value % 2**64 for value in data], np.uint64)
    return as_array(data, "the codes", options)


def _has_a_value_per_bit(source: Source, sample: np.ndarray, n_bits: int | None, is_bytes: bool) -> bool:
    """Bytes are taken as packed, unless the expected length or their values rule that out."""
    if not are_bits(sample).all():
        return False
    if not is_bytes:
        return source.dim == n_bits or sample.min(initial=1) < sample.max(initial=0)
    if n_bits is not None and source.dim in (n_bits, -(-n_bits // 8)):
        return source.dim == n_bits > 1
    if sample.size < _ENOUGH_VALUES or source.dim < 8 or not sample.any():
        return False
    if sample.min() < 0 or 8 * source.dim > MAX_BITS:
        return True
    refuse_reading(
        f"{source.name}: holds only 0 and 1; pass --as bits (n_bits={source.dim}) if each value is one bit, or "
        f"--bits {8 * source.dim} if they are packed bytes"
    )
    return False


def _as_found(source: Source, reading: str | None, n_bits: int | None) -> CodeSource:
    """Return a source's codes, with the number of bits that their form implies."""
    kind, size = source.dtype.kind, source.dtype.itemsize
    if not len(source):
        return CodeSource(source, source.dim * {"b": 1, "i": 8, "u": 8}.get(kind, 0) * size)
    if source.dtype == RAW_BYTE:
        return CodeSource(source, 8 * source.dim)
    if kind in "UST" and source.dim == 1:
        words = as_words(source.load(0, min(len(source), _SAMPLE_WORDS)))
        spelling = find_spelling(words, reading, n_bits, source.name)
        return CodeSource(source, spelling.n_bits, spelling)
    if kind in "iu" and size == 8 and source.dim == 1 and reading != "bits":
        return CodeSource(source, 64)
    refuse_file_per_vector(source)
    if len(source.shape) == 1 and kind in "biu" and (size == 1 or reading == "bits"):
        source = ArraySource(source.load().T, source.name)
    if len(source.shape) == 2 and kind == "b":
        return CodeSource(source, source.dim, ValuePerBit(source.dim))
    if len(source.shape) == 2 and kind in "iuf":
        sample, is_bytes = source.load(0, min(len(source), _SAMPLE_ROWS)), kind in "iu" and size == 1
        if reading == "bits" or _has_a_value_per_bit(source, sample, n_bits, is_bytes):
            return CodeSource(source, source.dim, ValuePerBit(source.dim))
        if is_bytes:
            return CodeSource(source, 8 * source.dim)
    raise InputError(f"{source.name}: is {source.shape} {source.dtype}, which is not a form of codes; give {_FORMS}")


def as_codes(data: Any, n_bits: int | None = None, options: Options | None = None) -> CodeSource:
    """Codes in any accepted form. `n_bits` is the length that they must have; packed bytes may be padded past it."""
    if n_bits is not None:
        n_bits = whole_number("the number of bits", n_bits, 1, MAX_BITS)
    if isinstance(data, CodeSource):
        found = data
    else:
        source = _open(data, options or Options())
        named = (source.origin.options if source.origin else options or Options()).format
        found = _as_found(source, named if named in CODE_READINGS else None, n_bits)
    source, spelling = found.inner, found.spelling
    n_bits = n_bits or whole_number(f"{source.name}: the number of bits", found.n_bits, 1, MAX_BITS)
    may_be_padded = not isinstance(spelling, ValuePerBit) and found.dim == -(-n_bits // 8)
    if len(source) and found.n_bits != n_bits and not may_be_padded:
        raise InputError(
            f"{source.name}: has codes of {found.n_bits} bits, not {n_bits}; make them all in the same way"
        )
    is_held = is_path(data) and not source.is_folder and len(found) * found.dim <= _HELD_BYTES
    if isinstance(spelling, Spelling) and is_held:
        codes = CodeSource(ArraySource(found.load(), source.name), n_bits)
    else:
        codes = CodeSource(source, n_bits, spelling)
    codes.table = found.table
    return codes
