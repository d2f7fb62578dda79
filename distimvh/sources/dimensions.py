"""Which columns of a table are the dimensions of its vectors, and in which order. The rule is one for every format.

Names that are asked for come first. Otherwise numbered headings alone are the vector, in their numbers' order, and
without those every column of numbers is a dimension. `dimension_doubts` says where that may be wrong.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from distimvh.errors import InputError
from distimvh.sources.base import Options
from distimvh.sources.headings import (
    NOT_FEATURES,
    are_numbered_in_order,
    find_columns,
    folded,
    is_like_a_vector,
    is_pattern,
    listed,
    numbering,
)

LONG_SERIES = 8  # So many headings that count from 0 or 1 are a vector, however many other columns there are.


@dataclass(frozen=True)
class TableHeader:
    """A table's headings, and what the reading options say of its columns. A column is known by its number."""

    where: str
    headings: list[str]  # Blank where a column has none.
    options: Options
    index_columns: frozenset[int] = frozenset()  # Those that hold a data frame's index.

    @cached_property
    def keys(self) -> list[str]:
        """What the user can call each column."""
        return [heading or str(column) for column, heading in enumerate(self.headings)]

    @cached_property
    def skipped(self) -> set[int]:
        return find_columns(self.options.skip_columns, self.keys, self.where)

    @cached_property
    def kept(self) -> set[int]:
        """The columns that the user vouches for."""
        return find_columns(self.options.keep_columns, self.keys, self.where) - self.skipped

    @cached_property
    def demanded(self) -> set[int]:
        """The kept columns that the user has named one by one."""
        keys = [key for key in self.options.keep_columns if not is_pattern(key, self.keys)]
        return find_columns(keys, self.keys, self.where) - self.skipped

    @cached_property
    def names_of_rows(self) -> set[int]:
        """The columns that name or label a row, and so hold neither its vector nor a part of it."""
        unwanted = NOT_FEATURES - set(map(folded, self.options.dimensions))
        headed = {column for column, heading in enumerate(self.headings) if folded(heading) in unwanted}
        return (headed | self.index_columns) - self.demanded

    @cached_property
    def excluded(self) -> set[int]:
        return self.skipped | self.names_of_rows

    def series(self, columns: Iterable[int]) -> list[list[int]]:
        """The groups of these columns that are headed like x0, x1, x2: each in its numbers' order, longest first."""
        groups = defaultdict(list)
        for column in columns:
            pattern, numbers = numbering(self.headings[column])
            if numbers:
                groups[pattern].append((numbers, column))
        found = [[column for _, column in sorted(group)] for group in groups.values() if len(group) > 1]
        return sorted(found, key=len, reverse=True)

    def counts(self, series: list[int]) -> bool:
        """Whether the numbers of a series go up in ones from 0 or 1, unlike those of pm10 and pm25."""
        numbers = [numbering(self.headings[column])[1][-1] for column in series]
        return numbers[0] in (0, 1) and numbers == [numbers[0] + step for step in range(len(numbers))]


@dataclass(frozen=True)
class Dimensions:
    """The `columns` that make up a table's vectors, in order, out of its columns of `numbers`."""

    header: TableHeader
    numbers: list[int]
    columns: list[int]
    numbered: list[int]  # The series that is the vector, if one is.
    is_guessed: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        """The names to match by. There are none if a heading is blank or repeated, or the file's order counts."""
        names = tuple(self.header.headings[column] for column in self.columns)
        is_usable = all(names) and len(set(names)) == len(names) and not _goes_by_position(self.header.options)
        return names if is_usable else ()


def _goes_by_position(options: Options) -> bool:
    return options.by_position or options.by_column


def _guessed(header: TableHeader, numbers: list[int]) -> Dimensions:
    series = next(iter(header.series(numbers)), [])
    if 2 * len(series) <= len(numbers) and not (len(series) >= LONG_SERIES and header.counts(series)):
        return Dimensions(header, numbers, numbers, [])
    members, in_order = set(series), iter(series)
    taken = [column for column in numbers if column in members or column in header.kept]
    columns = [next(in_order) if column in members else column for column in taken]
    return Dimensions(header, numbers, columns, series)


def _named(own: Dimensions, wanted: Sequence[str]) -> Dimensions:
    """The columns with the `wanted` names. Numbers alone only give an order, so they pair with any other names."""
    header = own.header
    by_name = {folded(header.headings[column]): column for column in own.numbers}
    by_name |= {header.headings[column]: column for column in own.numbers}
    found = [by_name.get(name, by_name.get(folded(name))) for name in wanted]
    columns = [column for column in found if column is not None]
    wanted_count, own_count = are_numbered_in_order(wanted), are_numbered_in_order(own.names)
    if len(columns) == len(wanted):
        is_longer = set(own.numbered) > set(columns).intersection(own.numbered) > set()
        return own if is_longer else Dimensions(header, own.numbers, columns, [], is_guessed=False)
    has_no_names_in_common = not columns and (wanted_count or (own_count and not _has_numbers(wanted)))
    if not own.names or (wanted_count and own_count) or has_no_names_in_common:
        return own
    lacking = [name for name, column in zip(wanted, found, strict=True) if column is None]
    raise InputError(
        f"{header.where}: has no column of numbers for {listed(lacking)}, and dimensions are matched by name; give "
        f"every table the columns {listed(wanted)}, or pass an array in that order"
    )


def _has_numbers(names: Sequence[str]) -> bool:
    return all(numbering(name)[1] for name in names)


def is_outnumbered(header: TableHeader, numbers: list[int], heading: str, dim: int) -> bool:
    """Whether a table's numbered columns are its vectors, and not the lists of `dim` values under `heading`."""
    if _goes_by_position(header.options) or is_like_a_vector(heading):
        return False
    return len(_guessed(header, numbers).numbered) > dim


def choose_dimensions(header: TableHeader, numeric: Iterable[int]) -> Dimensions:
    """Choose among the `numeric` columns of a table."""
    numbers = [column for column in numeric if column not in header.excluded]
    if unfit := sorted(header.demanded.difference(numbers)):
        raise InputError(
            f"{header.where}: column {header.keys[unfit[0]]!r} does not hold one number in each row, so --keep-column "
            "(keep_column=) cannot make it a dimension; name a column of whole vectors as FILE:COLUMN"
        )
    if _goes_by_position(header.options):
        return Dimensions(header, numbers, numbers, [], is_guessed=False)
    own = _guessed(header, numbers)
    return _named(own, header.options.dimensions) if header.options.dimensions and numbers else own
