"""Long work announces its phases here. The library shows nothing; the command line listens."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

log = logging.getLogger("distimvh")

Advance = Callable[[int], None]
Listener = Callable[[str, int | None, str], AbstractContextManager[Advance]]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def phase(name: str, total: int | None = None, unit: str = "rows") -> AbstractContextManager[Advance]:
    """A context that yields a function to call with each amount done."""
    listener = _listener.get()
    return listener(name, total, unit) if listener else nullcontext(lambda amount: None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
