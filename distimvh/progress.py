"""Long work announces its phases here. The command line listens, and otherwise only a notebook shows them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from distimvh.notebook import cell_bar, is_in_cell

log = logging.getLogger("distimvh")
COMPILE = "compile"

Advance = Callable[[int], None]
Listener = Callable[[str, int | None, str], AbstractContextManager[Advance]]


def _in_a_notebook(name: str, total: int | None, unit: str) -> AbstractContextManager[Advance]:
    """Show a bar in a notebook's cell, unless the user has set our logger to warnings or above."""
    return cell_bar(name, total, unit) if is_in_cell() and log.level <= logging.INFO else _SILENCE


_SILENCE: AbstractContextManager[Advance] = nullcontext(lambda amount: None)
_listener: ContextVar[Listener | None] = ContextVar("listener", default=_in_a_notebook)
_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
_compile_listeners: list[Listener] = []  # Not by context: any thread may be the first to call a kernel.


def phase(name: str, total: int | None = None, unit: str = "rows") -> AbstractContextManager[Advance]:
    """Announce a phase of work. The context yields a function to call with each amount done."""
    listener = _listener.get()
    return listener(name, total, unit) if listener else _SILENCE


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the phases that begin inside the block to `listener`. None silences them."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def warn(message: str) -> None:
    """Log a warning or, inside `collecting_warnings`, collect the warning for the driver."""
    if (collected := _warnings.get()) is None:
        log.warning(message)
    else:
        collected.append(message)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the messages of `warn`. Tasks use this, since a worker's log may go unread."""
    token = _warnings.set(collected := list[str]())
    try:
        yield collected
    finally:
        _warnings.reset(token)


def compiling() -> AbstractContextManager[object]:
    """The phase of compiling one kernel, which may begin on any thread and inside any other phase."""
    return _compile_listeners[-1](COMPILE, None, "kernels") if _compile_listeners else nullcontext()


@contextmanager
def listening_for_compiles(listener: Listener) -> Iterator[None]:
    _compile_listeners.append(listener)
    try:
        yield
    finally:
        _compile_listeners.remove(listener)
