"""The items that a user gives, or that a table of vectors holds. Only if there are any is pyarrow imported."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from distimvh.errors import BadIdsError, InputError
from distimvh.locations import Location, locate
from distimvh.progress import log
from distimvh.runners import Runner
from distimvh.sources.base import Options, Source
from distimvh.sources.files import is_path
from distimvh.sources.format_names import TABLE_FORMATS, format_of
from distimvh.sources.vectors import as_array

if TYPE_CHECKING:
    from distimvh.index.write.new_items import NewItems


def vectors_beside(data: Any, items: Any, options: Options | None = None) -> Any:
    """The vectors of a build or an add. A column that `items` names as its ids is no dimension of them."""
    if not is_path(items):
        return as_array(data, options=options) if options else data
    from distimvh.sources.tables.own_ids import open_beside

    return open_beside(data, items, options)


def items_in_source(source: Source, *, is_wanted: bool) -> str | None:
    """The source as a table of items, if it is one and that is wanted."""
    origin = next((file.origin for file in source.files()), None)
    if not origin or format_of(locate(origin.url), origin.options.format) not in TABLE_FORMATS:
        return None
    from distimvh.sources.tables.own_ids import own_items

    if (table := own_items(source)) and not is_wanted:
        log.warning("%s has an id column; to keep it and the other columns, pass it as --items (items=) too", table)
        return None
    return table


@contextmanager
def offering_no_items(table: str | None) -> Iterator[None]:
    """Nobody asked for the items of `table`, so if its ids are unusable, say how to build without them."""
    try:
        yield
    except BadIdsError as error:
        if table is None:
            raise
        raise InputError(
            f"{error}. The columns of {table} become items when no method is named; to leave them out, pass "
            '--method nearest (method="nearest")'
        ) from None


@contextmanager
def first_items(items: Any, source: Source, runner: Runner, root: Location) -> Iterator["NewItems | None"]:
    """The items of a build. If it fails, the folders that were made only for their temporary pieces go too."""
    if items is None:
        yield None
        return
    from distimvh.index.write.new_items import prepare_items

    try:
        with prepare_items(items, source, runner, root) as prepared:
            yield prepared
    except BaseException:
        if root.is_local and root.children() == ["staging"]:
            with suppress(OSError):
                os.rmdir((root / "staging").url)
                os.rmdir(root.url)
        raise
