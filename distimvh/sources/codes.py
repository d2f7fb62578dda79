"""Codes that were made elsewhere, as packed bytes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.limits import MAX_BITS, whole_number
from distimvh.locations import Stat
from distimvh.progress import log
from distimvh.sources import text
from distimvh.sources.base import Options, Source
from distimvh.sources.files import is_path, split_key
from distimvh.sources.memory import ArraySource
from distimvh.sources.vectors import as_array

_HEX = re.compile(r"(?:0[xX])?([0-9a-fA-F]+)")
_FORMS = (
    "uint8 rows of packed bits, int8 rows (sentence-transformers' binary), boolean rows, one 64-bit integer per code, "
    "or hexadecimal text"
)


class CodeSource(Source):
    """Reads another source's rows as packed bytes. Integers and hexadecimal text put their highest bit first."""

    def __init__(self, inner: Source, n_bits: int) -> None:
        self.inner, self.n_bits = inner, n_bits
        self.name, self.origin, self.chunks = inner.name, inner.origin, inner.chunks
        self.is_folder = inner.is_folder
        self.shape, self.dtype = (len(inner), -(-n_bits // 8)), np.dtype(np.uint8)

    def listing(self) -> dict[str, Stat]:
        return self.inner.listing()

    def files(self) -> list[Source]:
        return [CodeSource(file, self.n_bits) for file in self.inner.files()]

    def empty_files(self) -> set[str]:
        return self.inner.empty_files()

    def only(self, numbers: Sequence[int]) -> Source:
        return CodeSource(self.inner.only(numbers), self.n_bits)

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self.inner.edges(start, stop)

    def part(self, start: int, stop: int) -> Source:
        return self if self.origin else ArraySource(self.load(start, stop), self.name, start)

    def read(self, start: int, stop: int) -> np.ndarray:
        block = self.inner.read(start, stop)
        if block.dtype.kind == "b":
            return np.packbits(block, axis=1)
        if block.itemsize == 8:
            block = np.ascontiguousarray(block, block.dtype.newbyteorder(">")).view(np.uint8)
        elif block.dtype.kind == "i":
            block = block.view(np.uint8) ^ 0x80
        if self.n_bits % 8 and (padding := block[:, -1] << self.n_bits % 8).any():
            row = start + int(padding.nonzero()[0][0])
            raise InputError(f"{self.name}: row {row:,} has bits set after the first {self.n_bits}; those must be zero")
        return block


def _from_hex(values: Iterable[Any], name: str) -> tuple[Source, int]:
    """Hexadecimal codes as packed bytes, and their number of bits."""
    digits: list[str] = []
    for row, value in enumerate(values):
        match = _HEX.fullmatch((value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip())
        if not match or len(match[1]) != len(digits[0] if digits else match[1]):
            raise InputError(
                f"{name}: row {row:,} is {value!r:.60}; codes as text must be hexadecimal, and equally long"
            )
        digits.append(match[1])
    width = len(digits[0]) if digits else 0
    joined = "".join(code + "0" * (width % 2) for code in digits)
    if 16 < width <= 20 and joined.isdigit():
        raise InputError(f"{name}: these look like decimal numbers; write them in hexadecimal, or save 64-bit integers")
    return ArraySource(
        np.frombuffer(bytes.fromhex(joined), np.uint8).reshape(len(digits), -(-width // 2)), name
    ), 4 * width


def _text_column(path: Any) -> list[str]:
    """The cells of a text file's column of codes, without its heading."""
    location, key = split_key(path)
    content = text.decode(location.read(), location)
    rows = [row for row in text.rows_of(content, text.find_delimiter(content, location), location) if row.filled]
    if not key and any(len(row.filled) > 1 for row in rows):
        raise InputError(f"{location}: has several columns; name the one with the codes, as {location.name}:COLUMN")
    column = text.find_column(key, rows[0].cells, location) if key and rows else 0
    cells = [row.cell(column) for row in rows]
    headed = len(cells) > 1 and len(cells[0]) != len(cells[1]) and not _HEX.fullmatch(cells[0].strip())
    return cells[headed or bool(key and not key.isdecimal()) :]


def _bytes_and_bits(data: Any, name: str, options: Options | None) -> tuple[Source, int]:
    """A source that `CodeSource` can read, and the number of bits that its form implies."""
    if is_path(data) and split_key(data)[0].suffix in text.SUFFIXES:
        return _from_hex(_text_column(data), str(data))
    if (
        isinstance(data, list | tuple)
        and data
        and all(type(value) is int and -(2**63) <= value < 2**64 for value in data)
    ):
        data = np.array([value % 2**64 for value in data], np.uint64)
    source = as_array(data, name, options)
    kind, size = source.dtype.kind, source.dtype.itemsize
    if kind in "UST" and source.dim == 1:
        return _from_hex(source.load().ravel().tolist(), source.name)
    if kind in "iu" and size == 8 and source.dim == 1:
        return source, 64
    if len(source.shape) == 1 and kind in "biu" and size == 1:
        source = ArraySource(source.load().T, source.name)
    if len(source.shape) == 2 and kind in "biu" and size == 1:
        if kind == "u" and source.dim >= 16 and len(source) and source.load(0, min(len(source), 100)).max() == 1:
            log.warning("%s holds only 0 and 1; if each value is one bit, convert it to booleans", source.name)
        bits_per_value = 1 if kind == "b" else 8
        return source, source.dim * bits_per_value
    if not len(source):
        return source, 0
    raise InputError(f"{source.name}: is {source.shape} {source.dtype}, which is not a form of codes; give {_FORMS}")


def as_codes(data: Any, n_bits: int | None = None, options: Options | None = None) -> CodeSource:
    """Codes in any accepted form. `n_bits` is the length that they must have; packed bytes may be padded past it."""
    if isinstance(data, CodeSource):
        source, found = data.inner, data.n_bits
    else:
        source, found = _bytes_and_bits(data, "the codes", options)
    n_bits = whole_number(f"{source.name}: the number of bits", found if n_bits is None else n_bits, 1, MAX_BITS)
    if len(source) and found != n_bits and (source.dtype.kind == "b" or -(-found // 8) != -(-n_bits // 8)):
        raise InputError(f"{source.name}: has codes of {found} bits, not {n_bits}; make them all in the same way")
    return CodeSource(source, n_bits)
