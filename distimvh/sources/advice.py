"""Refusing a file that can be read in two ways, unless an index has recorded one of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from distimvh.errors import InputError
from distimvh.progress import log
from distimvh.sources.base import Source

_is_known = ContextVar("is_known", default=False)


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
    """Raise a source's first doubt, or log its first warning: once, however many parts it has."""
    if not _is_known.get() and (doubt := doubt_about(source)):
        raise InputError(doubt)
    files = source.files()
    if warned := next((file for file in files if file.warning), None):
        warn_of_reading("%s: %s", warned.name, warned.warning)
    for file in files:
        file.doubt = file.doubt_of_width = file.warning = ""
