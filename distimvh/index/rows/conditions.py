"""A filter's conditions as text, and how they are parsed."""

import re
from collections.abc import Sequence
from operator import eq, ge, gt, le, lt, ne
from typing import NamedTuple

from distimvh.errors import InputError

OPERATORS = {"!=": ne, "<=": le, ">=": ge, "==": eq, "=": eq, "<": lt, ">": gt}
_COMPARISON = re.compile(rf"(.+?)( ?)({'|'.join(OPERATORS)})\2(.*)", re.DOTALL)
_WORD = re.compile(r"\s+(in|has)\b", re.IGNORECASE)
_LISTED_VALUE = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,"'\s][^,]*?))\s*,""")


class Condition(NamedTuple):
    """`column operator value`, `column in value,value` or `column has value`. The column may be a path, as a.b is."""

    column: str
    operator: str
    values: tuple[str, ...]


def leading_name(path: str, names: Sequence[str]) -> tuple[int, str] | None:
    """Find the longest of `names` that is `path`, or starts it before a dot. Returns its position, and the rest.

    A name in the same letter case comes before one in another.
    """
    folded, parts = [name.casefold() for name in names], path.split(".")
    for n_parts in range(len(parts), 0, -1):
        start, rest = ".".join(parts[:n_parts]), ".".join(parts[n_parts:])
        if start.casefold() in folded and (rest or n_parts == len(parts)):
            return names.index(start) if start in names else folded.index(start.casefold()), rest
    return None


def read_condition(text: object, columns: Sequence[str]) -> Condition:
    """Parse one condition. A comparison's value is all that follows the operator, quotes and spaces included."""
    if isinstance(text, str):
        names, comparison = {column.casefold() for column in columns}, _COMPARISON.fullmatch(text)
        if not comparison or comparison[1].strip().casefold() not in names:
            for word in _WORD.finditer(text):
                column = text[: word.start()].strip()
                if column.casefold() in names or (leading_name(column, columns) and not re.search("[<>=]", column)):
                    return _with_word(column, word[1].lower(), text[word.end() :], text)
        if comparison:
            return Condition(comparison[1].strip(), comparison[3], (comparison[4],))
    raise InputError(
        f"cannot read the filter {text!r:.80}; write COLUMN=VALUE, COLUMN in A,B or COLUMN has VALUE, or use !=, <, "
        f"<=, > or >=. The columns are {', '.join(columns)}"
    )


def _with_word(column: str, word: str, listed: str, text: str) -> Condition:
    values = _read_list(listed, text)
    if word == "has" and len(values) > 1:
        raise InputError(
            f"the filter {text!r:.80} gives `has` several values; give a filter for each value that a row must have, "
            "or put quotes around one that holds a comma"
        )
    return Condition(column, word, values)


def _read_list(listed: str, text: str) -> tuple[str, ...]:
    """Values between commas. Quotes around one, and brackets around all, are no part of them."""
    listed = listed.strip()
    listed = (listed[1:-1] if listed[:1] + listed[-1:] in ("()", "[]") else listed) + ","
    values, at = [], 0
    while at < len(listed):
        match = _LISTED_VALUE.match(listed, at)
        if not match or re.search(r"[<>=]|\s(and|or)\s.*\s(in|has)\b", match[3] or "", re.IGNORECASE):
            raise InputError(
                f"cannot read the list in the filter {text!r:.80}; write COLUMN in A,B or COLUMN has A, with quotes "
                "around a value that is empty or holds a comma or an operator, and give each condition as a filter of "
                "its own"
            )
        values.append(match[1] or match[2] or match[3] or "")
        at = match.end()
    return tuple(values)
