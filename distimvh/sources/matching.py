"""Reading a table so that its dimensions are those of a model, an index or another table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from distimvh.locations import locate
from distimvh.sources.base import Options, Source
from distimvh.sources.files import open_file
from distimvh.sources.format_names import NUMBER_TYPES
from distimvh.sources.memory import DaskFrameSource, FrameSource
from distimvh.sources.vectors import as_array


def read_again(source: Source, **changes: Any) -> Source:
    """A file or a data frame with other reading options. Any other source stays as it is."""
    if isinstance(source, FrameSource | DaskFrameSource):
        return as_array(source.frame, source.name, replace(source.options, **changes))
    if origin := source.origin:
        return open_file(locate(origin.url), origin.key, replace(origin.options, **changes))
    return source


def options_of(source: Source) -> Options:
    """The options that a source was opened with."""
    if isinstance(source, FrameSource | DaskFrameSource):
        return source.options
    return source.origin.options if source.origin else Options()


def number_type_of(source: Source) -> str | None:
    """Return the type that the user has named for the numbers in a source's bytes or base64, if any."""
    named = options_of(source).format
    return named if named in NUMBER_TYPES else None


def matched(source: Source, names: Sequence[str], dim: int) -> Source:
    """A source with its dimensions in the order of `names`, if both have names.

    The expected width `dim` settles any doubt about which columns count, for a table that has just that width.
    """
    named = [file for file in source.files() or [source] if file.dimensions]
    if names and any(file.dimensions != tuple(names) or file.doubt for file in named):
        source = read_again(source, dimensions=tuple(names))
    if source.dim == dim:
        for file in source.files():
            file.doubt_of_width = ""
    return source
