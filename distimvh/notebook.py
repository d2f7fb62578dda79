"""Progress bars in a notebook's cell. They are plain output that is replaced, so they need no widgets."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 1.0  # A shorter phase shows nothing.
_REDRAW_SECONDS = 0.25


def is_in_cell() -> bool:
    """Whether this is the thread that runs a notebook's cells."""
    if "ipykernel" not in sys.modules or threading.current_thread() is not threading.main_thread():
        return False
    return hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def bar_columns() -> list[Any]:
    """Return the columns of a rich progress bar, whose task has the field `unit`."""
    from rich import progress

    counts = progress.TaskProgressColumn("{task.completed:,.0f}/{task.total:,} {task.fields[unit]}")
    return ["{task.description}", progress.BarColumn(), counts, progress.TimeElapsedColumn()]


class _Bar:
    """The bar of one phase, which appears in the cell once the phase has lasted for a while."""

    def __init__(self, name: str, total: int | None, unit: str) -> None:
        self._name, self._total, self._unit, self._done = name, total, unit, 0
        self._started = time.monotonic()
        self._due = self._started + _QUIET_SECONDS
        self.output: Any = None

    def advance(self, amount: int) -> None:
        self._done += amount
        if (now := time.monotonic()) >= self._due:
            self._due = now + _REDRAW_SECONDS
            self.draw()

    def draw(self) -> None:
        from IPython.display import display
        from rich.progress import Progress

        bars = Progress(*bar_columns(), get_time=time.monotonic)
        bars.add_task(self._name, total=self._total, completed=self._done, unit=self._unit)
        bars.tasks[0].start_time = self._started
        table = bars.make_tasks_table(bars.tasks)
        if self.output is None:
            self.output = display(table, display_id=True)
        else:
            self.output.update(table)


@contextmanager
def cell_bar(name: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Show one phase in the running cell, and yield a function to call with each amount done."""
    bar = _Bar(name, total, unit)
    yield bar.advance
    if bar.output is not None:
        bar.draw()
