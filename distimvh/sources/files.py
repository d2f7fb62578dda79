"""From a path, with an optional `:key`, to the array that it names."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

from distimvh.errors import InputError, NotFoundError
from distimvh.locations import Location, PathLike, locate
from distimvh.sources.axes import squeezed
from distimvh.sources.base import Options, Origin, Source
from distimvh.sources.encodings import codec_name
from distimvh.sources.fetching import for_each
from distimvh.sources.folders import find_parts, has_matches, is_pattern, is_zarr
from distimvh.sources.format_names import READERS, VECS_TYPES, format_of, is_compressed, is_text
from distimvh.sources.formats import foreign, zarr_arrays
from distimvh.sources.formats.raw import no_rows
from distimvh.sources.formats.refused import Refused
from distimvh.sources.headings import is_like_a_vector
from distimvh.sources.narrow_floats import widened
from distimvh.sources.packing import unpacked
from distimvh.sources.parts import PartsSource, for_each_file
from distimvh.sources.signatures import refuse_lfs_pointer

_MAX_CHOICES = 40
_OR_ELSE = "\nOr name one of these:"


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike | Location)


def in_encoding(data: Any, encoding: str | None) -> Any:
    """Return a path, or a dict of views, so that its text is read in `encoding`. Other data stays as it is."""
    if (name := codec_name(encoding)) is None:
        return data
    if isinstance(data, Mapping) and any(map(is_path, data.values())):
        return {view: in_encoding(rows, name) for view, rows in data.items()}
    return locate(data).in_encoding(name) if is_path(data) else data


def _checked_if_file(location: Location) -> Location:
    with suppress(NotFoundError):
        location = location.pinned()
        refuse_lfs_pointer(location)
    return location


def split_key(path: PathLike) -> tuple[Location, str]:
    """A colon starts a key, unless the whole text names something that exists. A remote file comes pinned."""
    whole = locate(path)
    written = path.url if isinstance(path, Location) else os.fspath(path)
    head, colon, key = written.rpartition(":")
    if colon and head and not key.startswith("//") and not whole.exists():
        location = locate(head).in_encoding(whole.encoding)
        if location.exists() or format_of(location) in READERS or (is_pattern(location) and not has_matches(whole)):
            return _checked_if_file(location), key
    return _checked_if_file(whole), ""


def _in_file(location: Location, options: Options, key: str) -> dict[str, Source]:
    """One file's arrays by key, from the reader for its format. Of a text table, only the column that `key` names."""
    location = location.pinned()  # The sources keep it, so all their reads are of the version whose header was read.
    if (kind := format_of(location, options.format)) not in READERS:
        foreign.refuse_binary_words(location)
        raise InputError(
            f"{location}: unknown extension; use a Zarr array, or name the format with --as (format=): "
            f"{', '.join(READERS)}. Pickles, PyTorch files and FAISS indexes are never loaded, so write their vectors "
            "with numpy.save"
        )
    if is_compressed(location) and not is_text(kind):
        raise InputError(f"{location}: is compressed, but .{kind} files are read in place; decompress it first")
    location = location.in_encoding(options.encoding if is_text(kind) else None)
    if not location.size():
        is_headerless = kind in VECS_TYPES or (is_text(kind) and kind != "json")  # With no rows, it has no bytes.
        if is_headerless and not is_compressed(location):
            return {key: no_rows(location)}
        raise InputError(f"{location}: is empty; copy or write it again")
    module, function = READERS[kind]
    reader = import_module(f"distimvh.sources.formats.{module}")
    if key and module == "text_vectors":
        return {key: reader.named_column(location, key, options)}
    is_typed_table = module in ("arrow", "json_vectors")
    if "." in key and is_typed_table and (nested := reader.nested_column(location, key, options)) is not None:
        return {key: nested}
    try:
        found = getattr(reader, function)(location, options)
    except InputError:
        if is_text(kind):
            foreign.refuse_binary_words(location)
        raise
    is_table_without_columns = module == "arrow" and not found
    return {"": no_rows(location)} if is_table_without_columns else found


def _named(source: Source, location: Location, key: str, options: Options) -> Source:
    """Record on a source where it came from, so that it can be opened again."""
    source.origin = Origin(location.url, key, options)
    source.name = str(source.origin)
    return source


def _by_rows(stored: Source, location: Location, key: str, options: Options) -> Source:
    """An array as it is read: without leftover axes, with a sample per row, and in a type that NumPy has."""
    source = _named(stored, location, key, options)
    if isinstance(source, Refused):
        return source
    source = _named(squeezed(source), location, key, options)
    if options.by_column and len(source.shape) == 2:
        source = _named(source.transposed(), location, key, options)
    source.is_secondary = stored.is_secondary
    return widened(source) if options.as_stored else unpacked(widened(source), stored.packing)


def _stored_arrays(part: Location, options: Options, wanted: str = "") -> dict[str, Source]:
    """The arrays of one file, or of one Zarr array or group. To ask a table's column for its shape may cost a read."""
    found = _in_file(part, options, wanted) if part.is_file() else zarr_arrays.arrays(part, options)
    return {key: _named(source, part, key, options) for key, source in found.items()}


def _arrays(part: Location, options: Options) -> dict[str, Source]:
    return {key: _by_rows(source, part, key, options) for key, source in _stored_arrays(part, options).items()}


def _parts(location: Location, options: Options) -> list[Location] | None:
    """Return the parts of a folder or a pattern, or None for a single file or Zarr array."""
    if location.is_file() or is_zarr(location):
        return None
    parts = find_parts(location)
    if not parts and not location.exists() and not os.path.isdir(location.url):
        what = "nothing matches this pattern" if is_pattern(location) else "no such file or folder, or it is empty"
        raise NotFoundError(f"{location}: {what}; check the path")
    numbered = next((part for part in parts if re.fullmatch(r"[\d.]+", part.name)), None)
    if numbered and numbered.is_file() and format_of(numbered, options.format) not in READERS:
        raise InputError(
            f"{location}: looks like a Zarr array that has lost its metadata; write it again, or if its files are "
            "parts, name their format with --as (format=)"
        )
    return parts


def _is_matrix(source: Source) -> bool:
    return len(source.shape) > 1 and source.dtype.kind in "biuf"


def _hidden_advice(found: Mapping[str, Source]) -> str:
    """Say how to get at vectors that need a path, a type or a conversion. Empty if a file's arrays hide none."""
    likeliest = sorted(found, key=lambda key: (not is_like_a_vector(key), len(found[key].shape) < 2))
    return next(filter(None, (found[key].advice() for key in likeliest[:_MAX_CHOICES])), "")


def where_vectors_lie(origin: Origin) -> str:
    """Say how to get at the vectors of a file in which `origin` names something else. Empty if it shows none."""
    found = _stored_arrays(locate(origin.url), origin.options)
    if origin.key not in found:
        found = _stored_arrays(locate(origin.url), origin.options, origin.key) | found
    if advice := found[origin.key].advice():
        return advice
    if matrices := [source.name for source in found.values() if _is_matrix(source)]:
        return f"name the vectors, as {' or '.join(matrices[:3])}"
    return _hidden_advice(found)


def _choose(location: Location, found: dict[str, Source], key: str) -> Source:
    """The array that `key` names, or else the only main one. Where no array has rows, any will do."""
    if key.strip("/") in found:
        return found[key.strip("/")]
    main = [source for source in found.values() if not source.is_secondary] or list(found.values())
    if not found:
        raise InputError(f"{location}: holds no arrays")
    if (not key and len(main) == 1) or not any(map(len, found.values())):
        return main[0]
    foreign.refuse_array_per_id(location, format_of(location) if location.is_file() else "zarr", found, key.strip("/"))
    choices = [f"\n  {source.name}  {source.shape} {source.dtype}" for source in found.values()]
    more = "\n  (`distimvh info` lists the rest)" if len(choices) > _MAX_CHOICES else ""
    problem = f"has no array {key!r}" if key else "holds several arrays"
    refused = {name: source for name, source in found.items() if isinstance(source, Refused) and source in main}
    advice = _hidden_advice(refused if any(map(_is_matrix, main)) else found)
    listing = "".join(choices[:_MAX_CHOICES]) + more
    raise InputError(f"{location}: {problem}; {advice + _OR_ELSE if advice else 'name one of these:'}{listing}")


def _open_part(part: Location, key: str, options: Options) -> Source:
    source = _choose(part, _stored_arrays(part, options, key), key)
    if isinstance(source, Refused):
        raise InputError(source.reason)
    assert source.origin
    if key:
        source.doubt = ""  # The user has said which column is meant.
    return _by_rows(source, part, source.origin.key, options)


def _like_the_first(parts: list[Source]) -> list[Source]:
    """Tables with their dimensions in the order of the first that names them."""
    first = next((part for part in parts if part.dimensions), None)

    def matched(part: Source) -> Source:
        if first is None or part is first or not part.dimensions:
            return part
        assert part.origin
        if part.dimensions != first.dimensions:
            options = replace(part.origin.options, dimensions=first.dimensions)
            part = _open_part(locate(part.origin.url), part.origin.key, options)
        part.doubt_of_width = ""  # The first part has the same columns, and speaks for all.
        return part

    return for_each_file(matched, parts) if first else parts


def _joined(sources: list[Source], location: Location, key: str, options: Options) -> Source:
    """One array from each part. It takes its key from the first part that has rows."""
    if refused := next((source for source in sources if isinstance(source, Refused)), None):
        return refused
    key = next((source.origin.key for source in sources if source.origin and len(source)), key)
    return _named(PartsSource(_like_the_first(sources)), location, key, options)


def list_arrays(location: Location, options: Options) -> dict[str, Source]:
    """Every array in a file or folder, by key. A lone array has the key ""."""
    if (parts := _parts(location, options)) is None:
        return _arrays(location, options)
    contents = for_each(lambda part: _arrays(part, options), parts)
    with_rows = [found for found in contents if any(map(len, found.values()))]
    keys = list((with_rows or contents)[0]) if parts else [""]
    joined = {}
    for key in keys:
        sources = [_choose(part, found, key) for part, found in zip(parts, contents, strict=True)]
        joined[key] = _joined(sources, location, key, options)
    return joined


def open_file(
    location: Location, key: str, options: Options, adjusted: Callable[[Location, Options], Options] | None = None
) -> Source:
    """Open the array that `key` names in a file, folder or glob; without a key, the only main array.

    `adjusted` gives each file its own options.
    """
    options = replace(options, encoding=location.encoding or options.encoding)

    def open_part(part: Location) -> Source:
        return _open_part(part, key, adjusted(part, options) if adjusted else options)

    if (parts := _parts(location, options)) is None:
        return open_part(location)
    return _joined(for_each(open_part, parts), location, key, options)
