"""The items that a user gives, or that a table of vectors holds. pyarrow is imported only if there are items."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from distimvh.encoding.model import Model
from distimvh.errors import BadIdsError, InputError
from distimvh.locations import Location, locate
from distimvh.runners import Runner
from distimvh.sources.base import Options, Source
from distimvh.sources.codes import CodeSource
from distimvh.sources.files import is_path
from distimvh.sources.format_names import TABLE_FORMATS, format_of
from distimvh.sources.memory import DaskFrameSource, FrameSource
from distimvh.sources.vectors import as_array, as_vectors

if TYPE_CHECKING:
    from distimvh.index.write.new_items import NewItems


def vectors_beside(data: Any, items: Any, options: Options | None = None) -> Any:
    """Open the vectors of a build or an add. A column that `items` names as its ids is not a dimension."""
    if not is_path(items):
        return as_array(data, options=options) if options else data
    from distimvh.sources.tables.own_ids import open_beside

    return open_beside(data, items, options)


def first_vectors(data: Any, items: Any, model: Model | None, view: str | None) -> Source:
    """Return the checked vectors of a build, with their dimensions in the order of `model`, if one is given."""
    source = as_array(vectors_beside(data, items))
    return as_vectors(model._matched(source, view) if model else source)


def items_in_source(source: Source) -> Any:
    """Return the source's own table of items, or None unless the source is a table with ids."""
    table = source.table if isinstance(source, CodeSource) else source
    origin = next((file.origin for file in table.files()), None)
    is_in_file = origin and format_of(locate(origin.url), origin.options.format) in TABLE_FORMATS
    if not is_in_file and not isinstance(table, FrameSource | DaskFrameSource):
        return None
    from distimvh.sources.tables.own_ids import own_items

    return own_items(source)


def chosen_items(source: Source, items: Any, *, no_items: bool) -> Any:
    """Return the items of a build: the user's `items`, or else the source's own."""
    if items is not None and no_items:
        raise InputError("give one of --items (items=) and --no-items (no_items=True), not both")
    return items_in_source(source) if items is None and not no_items else items


@contextmanager
def _offering_no_items(is_unasked: bool, errors: type[InputError]) -> Iterator[None]:
    """Add advice on --no-items to an error in a table's own items, if the user did not ask for items."""
    try:
        yield
    except errors as error:
        if not is_unasked:
            raise
        raise InputError(
            f"{error}. A table's ids and columns become the index's items; to leave them out, pass --no-items "
            "(no_items=True)"
        ) from None


@contextmanager
def first_items(
    items: Any, source: Source, runner: Runner, root: Location, *, is_unasked: bool = False
) -> Iterator["NewItems | None"]:
    """Prepare the items of a build. If the build fails, remove the folders made only for temporary pieces."""
    if items is None:
        yield None
        return
    from distimvh.index.write.new_items import prepare_items

    try:
        with ExitStack() as stack:
            with _offering_no_items(is_unasked, InputError):
                prepared = stack.enter_context(prepare_items(items, source, runner, root))
            with _offering_no_items(is_unasked, BadIdsError):  # Repeated ids show only while the rows are written.
                yield prepared if len(prepared.table.schema) else None
    except BaseException:
        if root.is_local and root.children() == ["staging"]:
            with suppress(OSError):
                os.rmdir((root / "staging").url)
                os.rmdir(root.url)
        raise
