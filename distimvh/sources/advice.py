"""What to tell a user who has given as vectors something that is not, or may not be, what they meant."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from distimvh.errors import InputError
from distimvh.progress import log
from distimvh.sources.base import RAW_BYTE, Source

_FOR_TEXT = "embed texts with a model first, such as one from sentence-transformers; for codes as text, pass --packed"
_FOR_BYTES = (
    "if they are packed codes, pass --packed; if they are floats, decode them, as with numpy.frombuffer(cell, "
    "'float32'), and save them as lists"
)


_is_known = ContextVar("is_known", default=False)


def _is_text(source: Source) -> bool:
    return source.dtype.kind in "UST"


def not_numbers(source: Source) -> InputError:
    rule = "vectors must be integers or floats"
    if _is_text(source):
        return InputError(f"{source.name}: holds text, but {rule}; {_FOR_TEXT}")
    if source.dtype == RAW_BYTE:
        return InputError(f"{source.name}: holds raw bytes, but {rule}; {_FOR_BYTES}")
    return InputError(f"{source.name}: holds {source.dtype} values; {rule}")


def note_on_text(arrays: Sequence[Source]) -> str:
    """A last line for a list of arrays, if it has text and no matrix."""
    has_only_text = any(map(_is_text, arrays)) and all(len(source.shape) == 1 for source in arrays)
    return f"\nNone of them holds vectors; {_FOR_TEXT}" if has_only_text else ""


def warn_of_reading(message: str, *arguments: object) -> None:
    """Say that a file may be meant otherwise than it is read, unless the user has heard that before."""
    if not _is_known.get():
        log.warning(message, *arguments)


def refuse_reading(message: str) -> None:
    """Refuse a file that may be meant otherwise than it is read, unless an index has recorded that reading."""
    if not _is_known.get():
        raise InputError(message)


@contextmanager
def opening_again() -> Iterator[None]:
    """Around the opening of a file whose rows an index holds, and can check. Its reading is not in doubt."""
    token = _is_known.set(True)
    try:
        yield
    finally:
        _is_known.reset(token)


def doubt_about(source: Source) -> str:
    """Why a source may not be the vectors that are meant, with the file's name. Empty if there is no doubt."""
    for file in source.files():
        if doubt := file.doubt or file.doubt_of_width:
            return f"{file.name}: {doubt}"
    return ""


def refuse_doubts(source: Source) -> None:
    """Raise a source's first doubt, or log its first note: once, however many parts it has."""
    if not _is_known.get() and (doubt := doubt_about(source)):
        raise InputError(doubt)
    files = source.files()
    if noted := next((file for file in files if file.note), None):
        warn_of_reading("%s: %s", noted.name, noted.note)
    for file in files:
        file.doubt = file.doubt_of_width = file.note = ""
