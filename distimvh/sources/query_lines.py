"""One query written on one line of text."""

import json
import re
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.sources.base import Options, Source
from distimvh.sources.codes import CodeSource, as_codes
from distimvh.sources.memory import ArraySource

_BRACKETS = ("[]", "()", "{}")
_SEPARATOR = re.compile(r"\s*,\s*|\s+")


def vector_of(line: str, name: str) -> Source:
    """Numbers between commas or spaces, perhaps in brackets; or a JSON object with one list of them."""
    return ArraySource(_numbers(_words(line, name), name)[None], name)


def code_of(line: str, name: str, n_bits: int, options: Options) -> CodeSource:
    """One word in hexadecimal, bits or decimal; or a number for each byte or bit, written like a vector's."""
    words = _words(line, name)
    if line.strip().strip('"') == words[0].strip('"'):
        return as_codes(ArraySource(np.array([words[0].strip('"')]), name), n_bits, options)
    numbers = _numbers(words, name)[None]
    if numbers.size == n_bits:
        return as_codes(ArraySource(numbers, name), n_bits, Options(format="bits"))
    dtype = np.int8 if numbers.min() < 0 else np.uint8
    if not np.isin(numbers, np.arange(256) + np.iinfo(dtype).min).all():
        raise InputError(f"{name}: is neither {n_bits} bits nor bytes; give whole numbers from 0 to 255")
    return as_codes(ArraySource(numbers.astype(dtype), name), n_bits)


def _words(line: str, name: str) -> list[str]:
    text = line.strip()
    if re.match(r'\{\s*"', text):
        text = json.dumps(_only_list(text, name))
    if text[:1] + text[-1:] in _BRACKETS:
        text = text[1:-1].strip()
    if not text:
        raise InputError(f"{name}: is empty; write one query on each line")
    return _SEPARATOR.split(text)


def _only_list(text: str, name: str) -> list[Any]:
    try:
        lists = [value for value in json.loads(text).values() if isinstance(value, list)]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: is not JSON ({error})") from error
    if len(lists) != 1:
        raise InputError(f"{name}: is a JSON object with {len(lists)} lists; give one list of numbers")
    return lists[0]


def _numbers(words: list[str], name: str) -> np.ndarray:
    numbers = np.empty(len(words))
    for column, word in enumerate(words):
        try:
            numbers[column] = float(word)
        except ValueError:
            raise InputError(f"{name}: column {column:,} is {word!r:.60}, which is not a number") from None
    return numbers
