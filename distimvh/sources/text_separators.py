"""Which character separates the cells of a text table, and whether quotes enclose them."""

import re
from collections import Counter
from itertools import dropwhile

from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.format_names import format_of

_LIST = re.compile(r"[\[{(][-+.,\deE\s]*+[\]})]")
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_QUOTED_CELL = re.compile(rf"(?<![^,;\t\r\n]){_QUOTED.pattern}(?![^,;\t\r\n])")
_QUOTED_LINES = re.compile(rf"^{_QUOTED.pattern}\r?$", re.MULTILINE)
_SPACED_NUMBERS = re.compile(r"(?:^| )[-+.]*\d[-+.\deE]*+ +[-+.]*\d[-+.\deE]*+(?: |$)")


def _find_separator(content: str, location: Location, spaces: bool) -> str:
    """Return the separator that splits the most lines alike. A comma may be a decimal mark, so it loses ties."""
    if hint := re.match(r'"?sep=(.)"?[\r\n]', content):  # Excel's own way to say.
        return hint[1]
    is_tsv = format_of(location) in ("tsv", "tab")
    if is_tsv and "\t" in content:
        return "\t"
    masked = _LIST.sub("0", _QUOTED_CELL.sub("text", content))
    lines = [line for line in masked.splitlines() if line.strip() and not line.startswith("# ")]
    if lines and ", " not in lines[-1]:
        lines = [line for line in lines if ", " not in line]  # These commas belong to prose.
    lower_half = lines[len(lines) // 2 :]  # Titles lie above it.

    def splits_rows(separator: str) -> bool:
        return 2 * sum(separator in line for line in lower_half) > len(lower_half)

    def n_alike(separator: str) -> int:
        return max(Counter(line.count(separator) for line in lines if separator in line).values(), default=0)

    best = max("\t;,", key=lambda separator: (splits_rows(separator), n_alike(separator)))
    if splits_rows(best):
        return best
    n_spaced = sum(bool(_SPACED_NUMBERS.search(line)) for line in lower_half)
    if spaces and n_spaced and splits_rows(" ") and (2 * n_spaced >= len(lower_half) or len(lines) < 8):
        return " "
    if any(_LIST.match(line.lstrip()) for line in content.splitlines()):
        return "\t"  # A list on each line, which commas must not split.
    if is_tsv:
        return "\t"  # One column, in which commas and stray quotes are text.
    return best if n_alike(best) else ","


def _has_plain_quotes(content: str) -> bool:
    """Whether tab-separated lines are equally wide as they stand, though a cell opens a quote and leaves it open."""
    if "\t" not in content:  # Any lines of one column are equally wide, so only a quote that ends no cell counts.
        return bool(re.search('^"', _QUOTED_LINES.sub("", content), re.MULTILINE))
    lines = dropwhile(lambda line: "\t" not in line, filter(str.strip, content.splitlines()))
    rows = [line.split("\t") for line in lines]
    is_open = any(cell.startswith('"') and not _QUOTED.fullmatch(cell) for row in rows for cell in row)
    return is_open and len(set(map(len, rows))) == 1


def first_rows(location: Location, *, spaces: bool = True) -> tuple[list[text.TextRow], str, bool]:
    """Return a file's first rows that are not blank, their separator, and whether quotes enclose cells.

    With `spaces`, numbers may be separated by spaces alone.
    """
    content = text.decode(text.head(location), location)
    separator = _find_separator(content, location, spaces)
    has_quotes = not (separator == "\t" and _has_plain_quotes(content))
    rows = [row for row in text.rows_of(content, separator, has_quotes=has_quotes) if row.filled]
    return rows, separator, has_quotes
