"""A filter's conditions as text, and how they are parsed."""

import re
from collections.abc import Sequence
from operator import eq, ge, gt, le, lt, ne
from typing import NamedTuple

from distimvh.errors import InputError

OPERATORS = {"!=": ne, "<=": le, ">=": ge, "==": eq, "=": eq, "<": lt, ">": gt}
_COMPARISON = re.compile(rf"(.+?)( ?)({'|'.join(OPERATORS)})\2(.*)", re.DOTALL)
_IN = re.compile(r"\s+in\b", re.IGNORECASE)
_LISTED_VALUE = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,"'\s][^,]*?))\s*,""")


class Condition(NamedTuple):
    """`column operator value`, or `column in value,value`."""

    column: str
    operator: str
    values: tuple[str, ...]


def read_condition(text: object, columns: Sequence[str]) -> Condition:
    """Parse one condition. A comparison's value is all that follows the operator, quotes and spaces included."""
    if isinstance(text, str):
        names, comparison = {column.casefold() for column in columns}, _COMPARISON.fullmatch(text)
        if not comparison or comparison[1].strip().casefold() not in names:
            for word in _IN.finditer(text):
                if (column := text[: word.start()].strip()).casefold() in names:
                    return Condition(column, "in", _read_list(text[word.end() :], text))
        if comparison:
            return Condition(comparison[1].strip(), comparison[3], (comparison[4],))
    raise InputError(
        f"cannot read the filter {text!r:.80}; write COLUMN=VALUE or COLUMN in A,B, or use !=, <, <=, > or >=. The "
        f"columns are {', '.join(columns)}"
    )


def _read_list(listed: str, text: str) -> tuple[str, ...]:
    """Values between commas. Quotes around one, and brackets around all, are no part of them."""
    listed = listed.strip()
    listed = (listed[1:-1] if listed[:1] + listed[-1:] in ("()", "[]") else listed) + ","
    values, at = [], 0
    while at < len(listed):
        match = _LISTED_VALUE.match(listed, at)
        if not match or re.search(r"[<>=]|\s(and|or)\s.*\sin\b", match[3] or "", re.IGNORECASE):
            raise InputError(
                f"cannot read the list in the filter {text!r:.80}; write COLUMN in A,B, with quotes around a value "
                "that is empty or holds a comma or an operator, and give each condition as a filter of its own"
            )
        values.append(match[1] or match[2] or match[3] or "")
        at = match.end()
    return tuple(values)
