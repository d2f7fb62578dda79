"""From whatever is given as items or ids to a table, and its column of ids."""

from dataclasses import replace
from typing import Any

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.base import Options
from distimvh.sources.files import is_path, split_key
from distimvh.sources.folders import find_parts
from distimvh.sources.format_names import COLUMNAR, JSON, READERS, TEXT, WORDS, format_of
from distimvh.sources.formats import word_vectors
from distimvh.sources.headings import find_column
from distimvh.sources.tables import columnar, text_items
from distimvh.sources.tables.beside import UNKNOWN, Beside, IdRule
from distimvh.sources.tables.dask_tables import open_partitions, partitions_in
from distimvh.sources.tables.in_memory import table_in_memory, without_index
from distimvh.sources.tables.json_items import open_json_items
from distimvh.sources.tables.raw import MemoryPiece, RawTable
from distimvh.sources.tables.raw_files import HERE, Readers, id_array, open_files
from distimvh.sources.vectors import as_array

NO_IDS = "-"  # As the key in FILE:-, it says that no column holds ids.
_LEAST_DIM = 8
_OPENERS = {
    **dict.fromkeys(TEXT, text_items.open_text_items),
    **dict.fromkeys(COLUMNAR, columnar.open_columnar_items),
    **dict.fromkeys(JSON, open_json_items),
    **dict.fromkeys(WORDS, text_items.open_word_items),
}


def table_format(file: Location, options: Options, dim: int = 0) -> str:
    """A file without an extension is text, unless its bytes say otherwise.

    Ids may hold spaces and numbers, so lines are words and their vectors only if they are long enough for `dim`.
    """
    if not file.is_file():
        return ""
    kind = format_of(file, options.format) or "txt"
    if kind in TEXT:
        longest = max((len(line.split()) for line in text.head(file).splitlines()[: text.TOP_ROWS]), default=0)
        if longest > (dim or _LEAST_DIM) and word_vectors.holds_words(file, options):
            return "glove"
    return kind


def _id_column(raw: RawTable, key: str, name: str, rule: IdRule) -> int | None:
    names = raw.schema.names
    if not key and "id" not in map(str.casefold, names):
        if rule is not IdRule.NEEDED:
            return None
        found = f" among {', '.join(filter(None, names[:30]))}" if any(names) else ""
        raise InputError(f"{name}: has no id column{found}; add one, or name it as FILE:COLUMN")
    return find_column(key or "id", names, name)


def open_table(data: Any, name: str, vectors: Beside = UNKNOWN, readers: Readers = HERE) -> tuple[RawTable, int | None]:
    """The table, and its column of ids. That is None if the table has none and needs none."""
    if partitions := partitions_in(data, name if vectors.dim else ""):
        raw = open_partitions(partitions.without_index() if vectors.ids is IdRule.NONE else partitions, name, readers)
        return raw, _id_column(raw, "", name, vectors.ids)
    if not is_path(data):
        data = without_index(data) if vectors.ids is IdRule.NONE else data
        raw = RawTable.join(name, [MemoryPiece.of(table_in_memory(data, name))])
        return raw, _id_column(raw, "", name, vectors.ids)
    location, key = split_key(data)
    if key == NO_IDS and vectors.ids is IdRule.NEEDED:
        raise InputError(f"{name}: ids are needed here; name their column as FILE:COLUMN, or head it id")
    if key == NO_IDS:
        key, vectors = "", replace(vectors, ids=IdRule.NONE)
    parts = [part.in_encoding(vectors.options_of(part).encoding or location.encoding) for part in find_parts(location)]
    kind = table_format(parts[0], vectors.options_of(parts[0]), vectors.dim) if parts else ""
    if kind not in _OPENERS:
        if kind and kind not in READERS:
            raise InputError(
                f"{location}: unknown extension for a table; use .csv, .tsv, .txt, .jsonl, .parquet or .arrow, or an "
                "array of ids such as .npy"
            )
        return id_array(as_array(data), name, readers), 0
    raw, id_column = open_files(_OPENERS[kind], location, parts, key, vectors, readers)
    if kind in TEXT:
        raw = replace(raw, untyped=frozenset(raw.schema.names))
    return raw, _id_column(raw, key, name, vectors.ids) if id_column is None else id_column
