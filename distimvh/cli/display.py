"""Progress and logs on standard error; summaries on standard output."""

import json
import logging
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from distimvh.notebook import bar_columns
from distimvh.progress import COMPILE, Advance, listening, listening_for_compiles, log

_LOG_SECONDS = 5.0


class _Lines(logging.Handler):
    """Writes each log record to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), err=True)


class Report:
    """Shows and times the phases of one command, and prints its summary."""

    def __init__(self, as_json: bool) -> None:
        self.as_json, self.seconds, self._started = as_json, dict[str, float](), time.perf_counter()
        self._open: list[str] = []
        self._bars = _Bars()

    @contextmanager
    def active(self) -> Iterator["Report"]:
        handler, level = _Lines(), log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            with listening(self._phase), listening_for_compiles(self._phase), warnings.catch_warnings():
                warnings.showwarning = lambda message, *where: log.warning("%s", message)  # type: ignore[misc]
                yield self
        finally:
            log.removeHandler(handler)
            log.setLevel(level)

    @contextmanager
    def _phase(self, name: str, total: int | None, unit: str) -> Iterator[Advance]:
        started, nested = time.perf_counter(), name in self._open
        if name == COMPILE and not nested and name not in self.seconds:
            log.info("compile: kernels for this CPU, which later runs reuse")
        self._open.append(name)
        try:
            with (self._bars.bar if sys.stderr.isatty() else _log_lines)(name, total, unit) as advance:
                yield advance
        finally:
            self._open.remove(name)
            if not nested:
                self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started

    def finish(self, summary: dict[str, Any], text: str, err: bool = False) -> None:
        if self.as_json:
            seconds = self.seconds | {"total": time.perf_counter() - self._started}
            click.echo(json.dumps(summary | {"seconds": {name: round(t, 4) for name, t in seconds.items()}}))
        else:
            click.echo(text, err=err)


class _Bars:
    """A progress bar for each open phase, all in one display. Any thread may open a bar, when a kernel compiles."""

    def __init__(self) -> None:
        self._display: Any = None
        self._lock = threading.Lock()

    @contextmanager
    def bar(self, name: str, total: int | None, unit: str) -> Iterator[Advance]:
        with self._lock:
            display = self._display = self._display or _started_display()
            task = display.add_task(name, total=total, unit=unit)
        try:
            yield lambda amount: display.advance(task, amount)
        finally:
            with self._lock:
                display.remove_task(task)
                if not display.tasks:
                    self._display = None
                    display.stop()


def _started_display() -> Any:
    from rich import progress
    from rich.console import Console

    display = progress.Progress(*bar_columns(), console=Console(stderr=True), transient=True, redirect_stdout=False)
    display.start()
    return display


@contextmanager
def _log_lines(name: str, total: int | None, unit: str) -> Iterator[Advance]:
    started = shown = time.perf_counter()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, shown
        done += amount
        if (now := time.perf_counter()) - shown > _LOG_SECONDS or done == total:
            log.info("%s: %s/%s %s in %.1f s", name, f"{done:,}", f"{total or 0:,}", unit, now - started)
            shown = now

    yield advance


def _formatted(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.4f}" if abs(value) < 100 else f"{value:,.0f}"
    if isinstance(value, tuple):
        return " × ".join(map(_formatted, value))
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def table(rows: list[dict[str, Any]], indent: str = "") -> str:
    """Format rows as aligned columns. No line is wrapped, so that a name can be copied whole."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [
        [name.replace("_", " ") for name in names],
        *([_formatted(row.get(name)) for name in names] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def outline(facts: dict[str, Any], indent: str = "") -> str:
    """Format nested facts as indented `name: value` lines, with a table for each list of dicts."""
    lines = []
    for name, value in facts.items():
        label = f"{indent}{name.replace('_', ' ')}:"
        if value and isinstance(value, dict):
            lines += [label, outline(value, indent + "  ")]
        elif value and isinstance(value, list) and isinstance(value[0], dict):
            lines += [label, table(value, indent + "  ")]
        elif isinstance(value, list | dict):
            lines.append(f"{label} {', '.join(map(_formatted, value)) or '-'}")
        else:
            lines.append(f"{label} {_formatted(value)}")
    return "\n".join(lines)
