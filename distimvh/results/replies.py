"""Replies to queries that arrive one at a time. Each has a clear end, and is flushed."""

import csv
import io
import json
from typing import IO

from distimvh.results.hits import Hits, Matches
from distimvh.results.writers import WRITERS, json_rows


class JsonReplies:
    """Writes a line for each query: a JSON object with the query's number, and its `hits` or an `error`."""

    def __init__(self, out: IO[bytes]) -> None:
        self._out = out

    def answer(self, number: int, result: Hits | Matches) -> None:
        table = result.to_table()
        names = {} if result.query_ids is None else {"query_id": result.query_ids[0]}
        hits = list(json_rows(table.drop_columns(["query", *names])))
        self._send({"query": number, **names, "hits": hits})

    def refuse(self, number: int, reason: str) -> None:
        self._send({"query": number, "error": reason})

    def _send(self, reply: dict[str, object]) -> None:
        self._out.write(json.dumps(reply, default=str).encode() + b"\n")
        self._out.flush()


class CsvReplies:
    """Writes a CSV table and an empty line for each query. An error's table has the columns query and error."""

    def __init__(self, out: IO[bytes]) -> None:
        self._out = out

    def answer(self, number: int, result: Hits | Matches) -> None:
        WRITERS["csv"]([result], self._out)
        self._end()

    def refuse(self, number: int, reason: str) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([("query", "error"), (number, reason)])
        self._out.write(text.getvalue().encode())
        self._end()

    def _end(self) -> None:
        self._out.write(b"\n")
        self._out.flush()
