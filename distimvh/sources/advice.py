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


@contextmanager
def opening_again() -> Iterator[None]:
    """Around the opening of a file whose doubts were told when the user chose it."""
    token = _is_known.set(True)
    try:
        yield
    finally:
        _is_known.reset(token)


def warn_of_doubt(source: Source) -> None:
    """Once for a source, however many parts it has and however often it is checked."""
    if doubtful := [file for file in source.files() if file.doubt]:
        warn_of_reading("%s: %s", doubtful[0].name, doubtful[0].doubt)
    for file in doubtful:
        file.doubt = ""
