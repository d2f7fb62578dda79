"""Answering a query for each line of a stream, as it arrives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.progress import listening
from distimvh.results.replies import CsvReplies, JsonReplies
from distimvh.sources.base import Options
from distimvh.sources.query_lines import code_of, vector_of


@dataclass(frozen=True)
class Lines:
    """What the lines hold: vectors of `size` values, or codes of `size` bits; and any table with an id for each."""

    size: int
    are_codes: bool
    options: Options
    query_items: str | None


def serve(
    stream: Iterable[bytes], lines: Lines, search: Callable[..., Iterator[Any]], replies: CsvReplies | JsonReplies
) -> None:
    """Reply once to each line. `search` is an index's `iter_search` or `iter_within`, with its options bound.

    A bad line gets an error as its reply. Bad options are raised before the first line is read.
    """
    ids = _read_ids(lines.query_items)
    with listening(None):
        list(search(**_no_queries(lines)))
        for number, line in enumerate(stream):
            try:
                (result,) = search(**_query(line.decode("utf-8-sig", "replace"), f"query {number}", lines))
                result = replace(result, _first_query=number, query_ids=_id_of(number, ids))
            except InputError as error:
                replies.refuse(number, str(error))
            else:
                replies.answer(number, result)


def _no_queries(lines: Lines) -> dict[str, Any]:
    return {"codes": np.empty((0, lines.size), bool)} if lines.are_codes else {"queries": np.empty((0, lines.size))}


def _query(line: str, name: str, lines: Lines) -> dict[str, Any]:
    if lines.are_codes:
        return {"codes": code_of(line, name, lines.size, lines.options)}
    return {"queries": vector_of(line, name)}


def _read_ids(table: str | None) -> np.ndarray | None:
    if table is None:
        return None
    from distimvh.sources.tables.items import read_ids

    return read_ids(table).to_numpy(zero_copy_only=False)


def _id_of(number: int, ids: np.ndarray | None) -> np.ndarray | None:
    if ids is None:
        return None
    if number >= len(ids):
        raise InputError(f"query {number}: has no id, since the query items have {len(ids):,} rows; give one each")
    return ids[number : number + 1]
