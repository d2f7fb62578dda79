"""The warning for a filter that no row passes, with its likely spelling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError
from distimvh.index.rows.conditions import Condition, alternatives, one_of, read_condition, respelled, suggestion
from distimvh.index.rows.eligible import ShardPart, filtered, shard_parts
from distimvh.index.rows.fetch import find_field, item_schema
from distimvh.progress import log
from distimvh.runners import Runner
from distimvh.sources.tables.kinds import is_text
from distimvh.storage.items import read_column
from distimvh.storage.snapshot import Snapshot

_MAX_COMPARED = 2000  # Distinct values that a task compares letter by letter.
_MAX_EXPLAINED = 8  # Conditions of one filter.


def warn_if_unmatched(snapshot: Snapshot, where: Any, runner: Runner) -> None:
    """Warn if no live row passes the filter. This reads its columns, so call it only when a selection is empty."""
    rows = _LiveRows(snapshot, shard_parts(snapshot), runner)
    if not snapshot.manifest.n_rows or rows.any_pass(where):
        return
    given = list(where) if isinstance(where, list | tuple) else [where]
    unmatched = given if len(given) == 1 else [part for part in given[:_MAX_EXPLAINED] if not rows.any_pass(part)]
    for part in unmatched:
        hint = _hint(part, rows) if isinstance(part, str) else ""
        log.warning("no row matches the filter %r%s", str(part), hint and f"; {hint}")
    if not unmatched:
        shown = ", ".join(repr(str(part)) for part in given)
        log.warning("no row matches all of the filters %s at once%s", shown, _hint_for_several(given, rows))


@dataclass(frozen=True)
class _LiveRows:
    """Questions about an index's items, answered where its shards are searched."""

    snapshot: Snapshot
    parts: Sequence[ShardPart]
    runner: Runner

    @property
    def schema(self) -> pa.Schema:
        return item_schema(self.snapshot)

    def _ask(self, task: Callable[..., Any], parts: Sequence[ShardPart], *arguments: Any) -> list[Any]:
        step = -(-len(parts) // self.runner.slots)
        tasks = [(parts[start : start + step], *arguments) for start in range(0, len(parts), step)]
        return self.runner.run(task, tasks, sticky=True)

    def any_pass(self, where: Any) -> bool:
        return any(self._ask(_any_eligible, filtered(self.snapshot, self.parts, where)))

    def nearest_value(self, field: pa.Field, value: str) -> str:
        """The stored text that is most like `value`, or `value` itself if none is near."""
        found = [text for texts in self._ask(_similar_values, self.parts, field, value) for text in texts]
        return next(iter(_closest(value, found)), value)


def _any_eligible(parts: Sequence[ShardPart]) -> bool:
    return any(len(part.positions()) for part in parts)


def _similar_values(parts: Sequence[ShardPart], field: pa.Field, value: str) -> list[str]:
    """A live value that differs only in case or surrounding space, or else the closest of the first few."""
    first_few: list[str] = []
    for part in parts:
        stored = compute.unique(read_column(part.shard, field, part.positions())).drop_null()
        same = stored.filter(compute.equal(_folded(stored), _folded(pa.scalar(value, stored.type))))
        if len(same):
            return [same[0].as_py()]
        first_few += stored[: _MAX_COMPARED - len(first_few)].to_pylist()
    return _closest(value, first_few)


def _folded(text: Any) -> Any:
    return compute.utf8_lower(compute.utf8_trim_whitespace(text))


def _closest(value: str, stored: list[str]) -> list[str]:
    by_folded = {text.strip().lower(): text for text in stored}
    return [by_folded[text] for text in get_close_matches(value.strip().lower(), by_folded, n=1)]


def _hint(text: str, rows: _LiveRows) -> str:
    """What to write in place of a condition that matches nothing, if there is a likely answer."""
    columns = rows.schema.names
    meant = respelled(text, columns)
    if not meant and len(alternatives(text)) > 1:
        return "text has no 'or': write COLUMN in A,B, or in Python join pyarrow expressions with |"
    written = read_condition(text, columns)
    if written.is_equality and written.values[0].strip().casefold() in ("null", "none"):
        return f"a null passes no comparison: in Python, use pyarrow.compute.field({written.column!r}).is_null()"
    try:
        meant = [_with_stored_values(condition, rows) for condition in meant]
    except InputError:
        return ""  # The guess is not a filter for this index.
    return suggestion(meant) if meant and meant != [written] else ""


def _with_stored_values(condition: Condition, rows: _LiveRows) -> Condition:
    """The condition, or if it asks for text that no row has, one that asks for the nearest."""
    field = find_field(rows.schema, condition.column)
    if not condition.is_equality or not is_text(field.type) or rows.any_pass(str(condition)):
        return condition
    if condition.operator != "in" and "," in condition.values[0]:
        listed = one_of(condition.column, [value.strip(" '\"()[]") for value in condition.values[0].split(",")])
        if rows.any_pass(str(listed)):
            return listed
    nearest = [rows.nearest_value(field, value) for value in condition.values[:_MAX_EXPLAINED]]
    return condition._replace(values=(*nearest, *condition.values[_MAX_EXPLAINED:]))


def _hint_for_several(given: list[Any], rows: _LiveRows) -> str:
    """Two values for one column were probably meant as a choice."""
    asked: dict[str, Condition] = {}
    for condition in (read_condition(part, rows.schema.names) for part in given if isinstance(part, str)):
        if condition.is_equality:
            earlier = asked.setdefault(condition.column.casefold(), condition)
            if earlier.values != condition.values:
                return f"; {suggestion([one_of(earlier.column, earlier.values + condition.values)])}"
    return ""
