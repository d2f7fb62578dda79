"""The vectors that a table of items belongs to. A table may hold them too, and those columns are no items."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from distimvh.locations import Location
from distimvh.sources.base import Options, Source
from distimvh.sources.formats.encoded_vectors import byte_form_of
from distimvh.sources.formats.vector_cells import holds_vector_cells
from distimvh.sources.tables.casts import ARROW_ERRORS, plain
from distimvh.sources.tables.kinds import is_list, is_number, is_text

SAMPLE_ROWS = 64
_NUMBER = r"(?i)[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_WRAPPERS = r"np\.\w+|\w+=(?:\([^)]*\)|[^,)]*)"  # As in `np.float32(1.5)` and `dtype=float32`.


class IdRule(Enum):
    """Whether a table is to have a column of ids."""

    NEEDED = auto()
    OPTIONAL = auto()
    NONE = auto()  # Neither a data frame's index nor the only column of a text file gives ids then.


@dataclass(frozen=True)
class Beside:
    """What is known of the vectors. By default, nothing."""

    n_rows: int | None = None
    dim: int = 0
    key: str = ""  # Their column, if they have one.
    files: tuple[Source, ...] = ()
    schema: pa.Schema | None = None  # That of an index that exists. Its columns are items anyway.
    ids: IdRule = IdRule.NEEDED

    @classmethod
    def of(cls, source: Source, schema: pa.Schema | None = None) -> "Beside":
        files = tuple(file for file in source.files() if file.origin)
        ids = IdRule.OPTIONAL if schema is None else IdRule.NEEDED if "id" in schema.names else IdRule.NONE
        return cls(len(source), source.dim, source.origin.key if source.origin else "", files, schema, ids)

    def for_parts(self, parts: list[Location]) -> list["Beside"]:
        """For each file of a table. Its `files` is then that file's own vectors, or empty."""
        by_url = {file.origin.url: file for file in self.files if file.origin}
        n_rows = self.n_rows if len(parts) == 1 else None
        return [
            replace(self, n_rows=len(own), files=(own,))
            if (own := by_url.get(part.url)) is not None
            else replace(self, n_rows=n_rows, files=())
            for part in parts
        ]

    def options_of(self, location: Location) -> Options:
        """Return the vectors' reading options if `location` is one of their files, and otherwise the defaults."""
        return self._options_by_url.get(location.url, Options())

    @cached_property
    def _options_by_url(self) -> dict[str, Options]:
        return {file.origin.url: file.origin.options for file in self.files if file.origin}

    def is_kept(self, name: str) -> bool:
        return self.schema is not None and name.casefold() in map(str.casefold, self.schema.names)

    def is_vector(self, column: pa.ChunkedArray) -> bool:
        """Whether a column's first value is a list of `dim` numbers, or text that spells one."""
        values = plain(column.drop_null()[:SAMPLE_ROWS])
        if not len(values):
            return False
        if is_list(values.type):
            return is_number(values.type.value_type) and len(values[0]) == self.dim
        if self._is_encoded(values):
            return True
        if not is_text(values.type) or not values[0].as_py().rstrip().endswith(tuple("])}")):
            return False
        if not holds_vector_cells(values):
            return False
        counts = compute.count_substring_regex(compute.replace_substring_regex(values, _WRAPPERS, ""), _NUMBER)
        return self.dim in counts.to_pylist()

    def _is_encoded(self, values: pa.Array) -> bool:
        """Whether text is `dim` numbers in base64, of the type that the file's own vectors are read in."""
        origin = self.files[0].origin if self.files and is_text(values.type) else None
        form = origin and byte_form_of(values.to_pylist(), origin.options.format)
        return bool(form and form.dim == self.dim)

    def vector_columns(self, top: pa.Table, id_column: int | None = None) -> set[int]:
        """Of a file's first rows, the columns that hold the vectors: whole, or a dimension each."""
        candidates = {number: column for number, column in enumerate(top.columns) if number != id_column}
        found = {number for number, column in candidates.items() if self.is_vector(column)}
        found = found or self._dimensions(candidates)
        return {number for number in found if not self.is_kept(top.field(number).name)}

    def _dimensions(self, columns: dict[int, pa.ChunkedArray]) -> set[int]:
        """Return the columns that begin with the values of a dimension of the file's own vectors."""
        if not self.files or len(columns) < self.dim or not self.dim:
            return set()
        (file,) = self.files
        n_rows = min(SAMPLE_ROWS, len(file), *map(len, columns.values()))
        unmatched = [values.tobytes() for values in file.load(0, n_rows).astype(np.float64).T]
        found = set()
        for number, column in columns.items():
            if (values := _as_floats(column[:n_rows])) is not None and values.tobytes() in unmatched:
                unmatched.remove(values.tobytes())
                found.add(number)
        return set() if unmatched else found


def _as_floats(column: pa.ChunkedArray) -> np.ndarray | None:
    if is_text(column.type):
        column = compute.replace_substring(compute.utf8_trim_whitespace(column), ",", ".")
    elif not is_number(column.type) and not types.is_decimal(column.type):
        return None
    try:
        return column.cast(pa.float64(), safe=False).to_numpy()
    except ARROW_ERRORS:
        return None


UNKNOWN = Beside()
