"""Reading queries and new rows as an index's first source was read, so that their dimensions mean the same."""

from dataclasses import replace
from typing import Any

import numpy as np

from distimvh.sources.base import Options, Source
from distimvh.sources.codes import CodeSource, as_codes
from distimvh.sources.matching import matched, options_of, read_again
from distimvh.sources.vectors import as_array
from distimvh.storage.snapshot import Snapshot


def options_for(snapshot: Snapshot, given: Options | None = None) -> Options:
    """Return the user's reading options, with those that the index passes on to every source."""
    reading = snapshot.reading_options
    given = given or Options()
    format = given.format or reading.format  # An index passes on only the type of numbers in bytes or base64.
    return replace(given, by_position=reading.by_position, as_stored=reading.as_stored, format=format)


def index_dimensions(snapshot: Snapshot) -> tuple[str, ...]:
    """Return the names of an index's dimensions, as its model records them, or else its first source."""
    recorded = snapshot.model._dimensions.get(str(snapshot.manifest.settings.view), ())
    return recorded or snapshot.reading_options.dimensions


def vectors_for(snapshot: Snapshot, data: Any, view: str | None = None, name: str = "the array") -> Source:
    """Open `data` as unchecked vectors of a view, by default the index's own, with dimensions in the view's order."""
    if type(data) is np.ndarray or isinstance(data, CodeSource) or snapshot.manifest.settings.model is None:
        return as_array(data, name)
    options, model, own_view = options_for(snapshot), snapshot.model, snapshot.manifest.settings.view
    source = as_array(data, name, options)
    used = options_of(source)
    if options.by_position > used.by_position or options.as_stored > used.as_stored:
        source = read_again(source, by_position=options.by_position, as_stored=options.as_stored)
    if view not in (None, own_view):
        return model._matched(source, view)
    return matched(source, index_dimensions(snapshot), model._encoder(own_view).dim)


def codes_for(snapshot: Snapshot, data: Any, given: Options | None = None) -> CodeSource:
    """Open `data` as codes of the index's length."""
    options = None if isinstance(data, np.ndarray | CodeSource) else options_for(snapshot, given)
    if options and snapshot.manifest.settings.model:  # The type that such an index passes on is that of its vectors.
        options = replace(options, format=given.format if given else None)
    return as_codes(data, snapshot.manifest.settings.n_bits, options)


def rows_for(snapshot: Snapshot, data: Any) -> Source:
    """Open `data` as vectors or as codes, whichever the index is made from."""
    return vectors_for(snapshot, data) if snapshot.manifest.settings.model else codes_for(snapshot, data)
