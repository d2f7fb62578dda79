"""What the headings of a table's columns say about them, in any format."""

import re

from distimvh.errors import InputError

LABEL_HEADINGS = ("label", "labels", "class", "classes", "category", "categories", "target", "tag", "tags", "y")
NOT_FEATURES = {"id", "index", "unnamed: 0", *LABEL_HEADINGS} - {"y"}  # In lower case. A y may be a coordinate.
OUT_OF_ORDER = "its numbered headings are out of order, and dimensions go by position; give every file the same order"
_LIKE_AN_ID = re.compile(r"(?i:(^|[\W_])(id|idx|index|key))$|[a-z]I[dD]$")


def is_like_an_id(heading: str) -> bool:
    """As doc_id, docID and key are."""
    return bool(_LIKE_AN_ID.search(heading))


def find_column(key: str, names: list[str], location: object) -> int:
    """The number of the column that `key` names: by its heading in any letter case, or by its number from 0."""
    folded = [name.strip().casefold() for name in names]
    if key in names:
        return names.index(key)
    if folded.count(key.casefold()) == 1:
        return folded.index(key.casefold())
    if key.isdecimal() and int(key) < len(names):
        return int(key)
    raise InputError(
        f"{location}: has no column {key!r}; name one of {', '.join(names[:30])}, or give its number from 0"
    )
