"""The rows of a JSON file that is one object: of columns, of named rows, or a single row."""

from typing import Any

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.headings import folded, is_like_a_vector

SAVE_AS_LINES = "save it as JSON Lines, with one object for each row (in pandas: orient='records', lines=True)"
_IDS = ("id", "ids")
_NO_COLUMN = "included"  # Under this name, Chroma lists the columns that it gives.


def _is_list_of(value: Any, kinds: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kinds)


def _has_lists_as_columns(members: dict[str, Any]) -> bool:
    """Whether an object's lists are columns, and not the vectors of names, or the fields of one row."""
    lists = {name: value for name, value in members.items() if isinstance(value, list)}
    has_matrix = any(_is_list_of(value, list) for value in lists.values())
    has_text = any(_is_list_of(value, str) for value in lists.values())
    for name, ids in members.items():
        if folded(name) in _IDS and name in lists:  # "id" may also be a word that has a vector.
            has_floats = any(_is_list_of(value, float) for value in lists.values())
            are_numbered = all(type(each) is int for each in ids) and len(set(ids)) == len(ids) and has_floats
            return has_matrix or has_text or are_numbered or not ids
    if "id" in map(folded, members):
        return False
    return any(is_like_a_vector(name) and _is_list_of(value, list) for name, value in lists.items()) or (
        has_matrix and has_text
    )


def _rows_of_lists(members: dict[str, Any], location: Location) -> list[Any]:
    """A member that is no list, such as the name of a model, is no column."""
    columns = {name: value for name, value in members.items() if isinstance(value, list) and name != _NO_COLUMN}
    first, *others = columns
    for name in others:
        if len(columns[name]) != len(columns[first]):
            raise InputError(
                f"{location}: is one object of columns, but {first!r} has {len(columns[first]):,} values and "
                f"{name!r} has {len(columns[name]):,}; give every column a value for each row"
            )
    has_id = "id" in map(folded, columns)
    names = ["id" if folded(name) == "ids" and not has_id else name for name in columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _named_rows(names: list[Any], rows: list[dict[str, Any]]) -> list[Any]:
    """Rows with their names as ids, unless the rows have ids, or the names only count them."""
    if not rows or "id" in map(folded, rows[0]) or list(map(str, names)) == list(map(str, range(len(rows)))):
        return rows
    return [{"id": name} | row for name, row in zip(names, rows, strict=True)]


def _rows_of_objects(members: list[tuple[str, dict[str, Any]]], location: Location) -> list[Any]:
    """pandas writes objects in an object both by column and by row. The side with "id" or "embedding" is columns."""

    def are_headings(names: Any) -> bool:
        return any(folded(name) == "id" or is_like_a_vector(name) for name in names)

    names, objects = [name for name, _ in members], [value for _, value in members]
    if are_headings(objects[0]):
        return _named_rows(names, objects)
    if not are_headings(names):
        raise InputError(f"{location}: is one object of objects, which could be rows or columns; {SAVE_AS_LINES}")
    labels = list(dict.fromkeys(label for column in objects for label in column))
    return _named_rows(labels, [{name: column.get(label) for name, column in members} for label in labels])


def _is_split(members: dict[str, Any]) -> bool:
    """Whether an object is what pandas writes with orient='split'."""
    if members.keys() - {"index"} != {"columns", "data"} or not all(isinstance(v, list) for v in members.values()):
        return False
    headings, data = members["columns"], members["data"]
    are_full = all(isinstance(row, list) and len(row) == len(headings) for row in data)
    return are_full and len(members.get("index", data)) == len(data) and len(set(map(str, headings))) == len(headings)


def rows_of_object(members: list[tuple[str, Any]], location: Location, rows_by_name: bool) -> list[Any]:
    """Return the rows of a file's only object, from its names and values. A name may be repeated."""
    by_name = dict(members)
    kinds = {float if type(value) is int else type(value) for _, value in members if value is not None}
    if not rows_by_name and _is_split(by_name):
        rows = [dict(zip(map(str, by_name["columns"]), row, strict=True)) for row in by_name["data"]]
        return _named_rows(by_name.get("index", list(range(len(rows)))), rows)
    if kinds == {dict}:
        return _rows_of_objects([(name, value or {}) for name, value in members], location)
    if not rows_by_name and _has_lists_as_columns(by_name):
        return _rows_of_lists(by_name, location)
    if len(kinds) > 1 or ("id" in map(folded, by_name) and len(members) <= 3 and kinds != {list}):
        return [by_name]
    return [{"id": name, "value": value} for name, value in members]
