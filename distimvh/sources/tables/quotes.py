"""Finding a quote that CSV's rules do not allow. Arrow drops it, or takes all that follows it for one cell."""

import io
import re
from itertools import islice

from distimvh.locations import Location
from distimvh.sources import text


def stray_quote(location: Location, delimiter: str, first_line: int) -> int | None:
    """The first line on which a cell opens with a quote and does not end with its partner."""
    separator = re.escape(delimiter)
    inside = '(?:[^"]++|"")*+'
    cell = rf'(?:"{inside}" *+|(?!")[^{separator}]*+)'
    row = re.compile(rf'(?:{cell}{separator})*+(?:{cell}|(?P<open>"{inside}))')
    opened = None  # The line of a quote that is still open.
    with text.open_text(location) as file:
        lines = io.TextIOWrapper(file, "utf-8-sig", errors="replace")
        for number, line in islice(enumerate(lines, 1), first_line - 1, None):
            if '"' not in line:
                continue
            match = row.fullmatch(('"' if opened else "") + line.removesuffix("\n"))
            if not match:
                return opened or number
            if match["open"] is None:
                opened = None
            elif not opened or match.start("open"):
                opened = number
    return opened
