"""What the headings of a table's columns say about them, in any format."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from distimvh.errors import InputError

LABEL_HEADINGS = ("label", "labels", "class", "classes", "category", "categories", "target", "tag", "tags", "y")
NOT_FEATURES = {"id", "index", "unnamed: 0", *LABEL_HEADINGS} - {"y"}  # In lower case. A y may be a coordinate.
_LIKE_AN_ID = re.compile(r"(?i:(^|[\W_])(id|idx|index|key))$|[a-z]I[dD]$")
_LIKE_A_FACT = re.compile(r"(?i)(^|[\W_])(timestamp|time|date|datetime|year|price)$|\w\wed_at$")
_LIKE_A_VECTOR = re.compile(r"(?i)(embedding|vector)s?$|(^|[\W_])(emb|embed|vec|features)$")
_DECIMAL = re.compile(r"-?[0-9]{1,18}(\.[0-9]+)?")
_DIGITS = re.compile(r"[0-9]{1,18}")
_SHOWN = 5


def folded(heading: str) -> str:
    """A heading as it is compared with others."""
    return heading.strip().casefold()


def is_like_an_id(heading: str) -> bool:
    """As doc_id, docID and key are."""
    return bool(_LIKE_AN_ID.search(heading))


def is_like_a_fact(heading: str) -> bool:
    """Whether a heading names a time or a price, as year and created_at do."""
    return bool(_LIKE_A_FACT.search(heading))


def is_like_a_vector(heading: str) -> bool:
    """Whether a heading names a whole vector, as embedding and title_vec do."""
    return bool(_LIKE_A_VECTOR.search(heading))


def numbering(heading: str) -> tuple[str, tuple[float, ...]]:
    """A heading's pattern and its numbers: ("x#", (10,)) for x10. Without digits it has no numbers."""
    heading = folded(heading)
    if _DECIMAL.fullmatch(heading):
        return "#", (float(heading),)
    return _DIGITS.sub("#", heading), tuple(map(int, _DIGITS.findall(heading)))


def are_numbered_in_order(headings: Sequence[str]) -> bool:
    """Whether headings share one pattern and their numbers ascend, as in x0, x1, x2."""
    numbered = list(map(numbering, headings))
    return len({pattern for pattern, _ in numbered}) == 1 and len(numbered) > 1 and numbered == sorted(set(numbered))


def listed(names: Iterable[str]) -> str:
    """The first few names in quotes, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    return ", ".join(map(repr, names[:_SHOWN])) + more


def find_column(key: str, names: list[str], location: object) -> int:
    """The number of the column that `key` names: by its heading in any letter case, or by its number from 0."""
    alike = list(map(folded, names))
    if key in names:
        return names.index(key)
    if alike.count(key.casefold()) == 1:
        return alike.index(key.casefold())
    if key.isdecimal() and int(key) < len(names):
        return int(key)
    raise InputError(
        f"{location}: has no column {key!r}; name one of {', '.join(names[:30])}, or give its number from 0"
    )


def is_pattern(key: str, names: list[str]) -> bool:
    """Whether `key` stands for many columns, as text_* does."""
    return "*" in key and folded(key) not in map(folded, names)


def find_columns(keys: Iterable[str], names: list[str], location: object) -> set[int]:
    """The columns that `keys` name, each as in `find_column` or by a pattern."""
    found: set[int] = set()
    for key in keys:
        fitting = [n for n, name in enumerate(names) if fnmatchcase(folded(name), folded(key))] if "*" in key else []
        found.update(fitting if fitting and is_pattern(key, names) else [find_column(key, names, location)])
    return found
