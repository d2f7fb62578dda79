"""A filter's conditions as text: how they are read, and how a misspelt one was probably meant."""

import re
from collections.abc import Sequence
from operator import eq, ge, gt, le, lt, ne
from typing import NamedTuple

from distimvh.errors import InputError

OPERATORS = {"!=": ne, "<=": le, ">=": ge, "==": eq, "=": eq, "<": lt, ">": gt}
_COMPARISON = re.compile(rf"(.+?)( ?)({'|'.join(OPERATORS)})\2(.*)", re.DOTALL)
_IN = re.compile(r"\s+in\b", re.IGNORECASE)
_LISTED_VALUE = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,"'\s][^,]*?))\s*,""")

# What people bring from SQL and other languages.
_FOREIGN_OPERATORS = {"<>": "!=", "!==": "!=", "===": "=", "=>": ">=", "=<": "<="}
_LOOSE_COMPARISON = re.compile(rf"(.+?)({'|'.join([*_FOREIGN_OPERATORS, *OPERATORS])})(.*)", re.DOTALL)
_BEFORE_A_CONDITION = r"(?=\s*\w[\w .-]*?(?:[<>=]|!=|\sin\b))"
_AND = re.compile(rf"(?:\sand\s|&&?|[;,]){_BEFORE_A_CONDITION}", re.IGNORECASE)
_OR = re.compile(r"\sor\s|\|\|?", re.IGNORECASE)
_QUOTES = ("''", '""', "``", "‘’", "“”")


class Condition(NamedTuple):
    """`column operator value`, or `column in value,value`."""

    column: str
    operator: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        if self.operator == "in":
            return f"{self.column} in {','.join(map(_as_listed, self.values))}"
        space = " " if self.values[0].startswith("=") else ""
        return f"{self.column}{space}{self.operator}{space}{self.values[0]}"

    @property
    def is_equality(self) -> bool:
        return self.operator in ("=", "==", "in")


def one_of(column: str, values: Sequence[str]) -> Condition:
    distinct = tuple(dict.fromkeys(values))
    return Condition(column, "in" if len(distinct) > 1 else "=", distinct)


def _as_listed(value: str) -> str:
    if re.fullmatch(r"[\w.+:/-]+( [\w.+:/-]+)*", value):
        return value
    return f"'{value}'" if '"' in value else f'"{value}"'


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


def alternatives(text: str) -> list[str]:
    """The pieces between `or`s."""
    return _OR.split(text)


def respelled(text: str, columns: Sequence[str]) -> list[Condition]:
    """The conditions that the text would be in SQL or Python. Empty if conditions cannot say that."""
    try:
        conditions = [_respelled_choice(alternatives(piece), columns) for piece in _AND.split(text)]
    except InputError:
        return []
    found = [condition for condition in conditions if condition]
    return found if len(found) == len(conditions) else []


def _respelled_choice(pieces: list[str], columns: Sequence[str]) -> Condition | None:
    """`a=1 or a=2`, and `a=1 or 2`, are `a in 1,2`."""
    first = _respelled_one(pieces[0], columns)
    if len(pieces) == 1:
        return first
    choices = [first]
    for piece in pieces[1:]:
        is_whole = _LOOSE_COMPARISON.fullmatch(piece)
        choices.append(_respelled_one(piece if is_whole else f"{first.column}={piece}", columns))
    if all(choice.is_equality and choice.column.casefold() == first.column.casefold() for choice in choices):
        return one_of(first.column, [value for choice in choices for value in choice.values])
    return None


def _respelled_one(text: str, columns: Sequence[str]) -> Condition:
    condition, match = read_condition(text, columns), _LOOSE_COMPARISON.fullmatch(text)
    if condition.operator == "in" or not match:
        return condition
    value = match[3].strip()
    value = value[1:-1] if len(value) > 1 and value[0] + value[-1] in _QUOTES else value
    return Condition(match[1].strip(), _FOREIGN_OPERATORS.get(match[2], match[2]), (value,))


def suggestion(conditions: Sequence[Condition]) -> str:
    """A question that offers these conditions in place of one."""
    offered = " and ".join(repr(str(condition)) for condition in conditions)
    separately = ", each as its own --where (in Python, a list)" if len(conditions) > 1 else ""
    return f"did you mean {offered}{separately}?"
