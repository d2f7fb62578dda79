"""Codes that are written out: in hexadecimal, as bit strings, as decimal integers, or with a number for each bit."""

import re
from dataclasses import dataclass

import numpy as np

from distimvh.errors import InputError
from distimvh.sources.advice import refuse_reading

_PATTERNS = {
    "hex": re.compile(r"(?:0[xX]|\\x)?([0-9a-fA-F]+)"),
    "bits": re.compile(r"([01]+)"),
    "decimal": re.compile(r"(-?[0-9]{1,20})"),
}
_RULES = {
    "hex": "codes as text must be hexadecimal, bit strings or 64-bit integers, and the first two equally long",
    "bits": "bit strings must hold only 0 and 1, and be equally long",
    "decimal": "decimal codes must be whole numbers that fit in {n_bits} bits",
}
_HEX_DIGITS_OF_64_BITS = 16
_ENOUGH_DIGITS = 32  # So many hexadecimal digits are not all 1, or all below 10, by chance.


def as_words(block: np.ndarray) -> list[str]:
    values = block.ravel().tolist()
    return [(value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip() for value in values]


@dataclass(frozen=True)
class Spelling:
    """One way to write codes of `n_bits` as text, highest bit first."""

    reading: str  # "hex", "bits" or "decimal".
    n_bits: int
    is_named: bool = False  # Whether the user chose it.

    def pack(self, block: np.ndarray, name: str, first_row: int) -> np.ndarray:
        """Uint8, (n, bytes)."""
        codes = []
        for row, word in enumerate(as_words(block), first_row):
            match = _PATTERNS[self.reading].fullmatch(word)
            if not match or not self._fits(match[1]):
                advice = "correct it" if self.is_named else "correct it, or pass --as hex, --as bits or --as decimal"
                rule = _RULES[self.reading].format(n_bits=self.n_bits)
                raise InputError(f"{name}: row {row:,} is {word!r:.60}; {rule}; {advice}")
            codes.append(match[1])
        base, n_bytes = {"hex": 16, "bits": 2, "decimal": 10}[self.reading], -(-self.n_bits // 8)
        numbers = (int(code, base) % (1 << self.n_bits) << -self.n_bits % 8 for code in codes)
        return np.frombuffer(b"".join(number.to_bytes(n_bytes) for number in numbers), np.uint8).reshape(-1, n_bytes)

    def _fits(self, digits: str) -> bool:
        if self.reading == "decimal":
            return -(1 << self.n_bits - 1) <= int(digits) < 1 << self.n_bits
        return len(digits) * (4 if self.reading == "hex" else 1) == self.n_bits


def _likeliest_reading(words: list[str], n_bits: int | None, name: str) -> str:
    """Hexadecimal, unless the digits or the expected length speak against it."""
    lengths, digits = set(map(len, words)), "".join(words)
    length = max(lengths)
    fits_hex = len(lengths) == 1 and n_bits is not None and -(-length // 2) == -(-n_bits // 8)
    if all(map(_PATTERNS["bits"].fullmatch, words)) and (len(lengths) == 1 or length > 20):
        is_evident = length > _HEX_DIGITS_OF_64_BITS or digits.count("1") >= _ENOUGH_DIGITS
        if length == n_bits or (is_evident and not fits_hex):
            return "bits"
        if n_bits is None:
            refuse_reading(f"{name}: its digits could be bits or hexadecimal; pass --as bits or --as hex")
            return "hex"
    if not all(map(_PATTERNS["decimal"].fullmatch, words)):
        return "hex"
    if "-" in digits or (not fits_hex and (length > _HEX_DIGITS_OF_64_BITS or n_bits == 64)):
        return "decimal"
    if not fits_hex and len(lengths) == 1 and len(digits) >= _ENOUGH_DIGITS and digits.strip("01"):
        refuse_reading(f"{name}: its digits could be decimal or hexadecimal; pass --as decimal or --as hex")
    return "hex"


def find_spelling(words: list[str], named: str | None, n_bits: int | None, name: str) -> Spelling:
    """From the first codes, the reading that the user `named`, and the length that the codes must have."""
    reading = named or _likeliest_reading(words, n_bits, name)
    if reading == "decimal":
        return Spelling(reading, min(n_bits or 64, 64) if named else 64, bool(named))
    match = _PATTERNS[reading].fullmatch(words[0])
    length = len(match[1]) if match else 1
    return Spelling(reading, length * (4 if reading == "hex" else 1), bool(named))


def are_bits(values: np.ndarray) -> np.ndarray:
    """For each row, whether it holds only 0 and 1, or only -1 and 1."""
    is_set = values == 1
    return (is_set | (values == 0)).all(axis=1) | (is_set | (values == -1)).all(axis=1)


@dataclass(frozen=True)
class ValuePerBit:
    """A number for each bit: 1, and 0 or -1."""

    n_bits: int

    def pack(self, block: np.ndarray, name: str, first_row: int) -> np.ndarray:
        """Uint8, (n, bytes)."""
        if len(odd := np.flatnonzero(~are_bits(block))):
            raise InputError(
                f"{name}: row {first_row + odd[0]:,} is not one value per bit; give only 0 and 1, or only -1 and 1"
            )
        return np.packbits(block == 1, axis=1)
