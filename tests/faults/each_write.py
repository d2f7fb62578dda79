"""A fault at each write of each command, in turn.

A clean run in this process gives the expected result and loads the kernels. Each faulty run is then a fork of this
process. What it leaves must pass the command's rule, and a rerun must leave what the clean run did.
"""

import errno
import multiprocessing
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from click.testing import CliRunner

from distimvh.cache import CACHE
from distimvh.cli import cli
from distimvh.locations.base import _can_commit
from tests.faults.commands import CHANGES, OUT, OUTPUTS, Command, write_inputs
from tests.faults.contents import Contents
from tests.faults.outcome import Outcome

_FORKS = multiprocessing.get_context("fork")
_DONE, _CLEAR_ERROR, _CRASHED = 0, 3, 9
_START, _TEMPORARY = Path("start"), Path("temporary")
_ADDITIONS, _REMOVALS = ("open", "os.mkdir", "os.rename", "os.link"), ("os.remove", "os.rmdir")


@dataclass(frozen=True)
class Fault:
    """It strikes one of these `calls` with an error number, or else ends the process. If it `lasts`, all later ones."""

    name: str
    calls: tuple[str, ...]
    error: int | None = None
    lasts: bool = False

    def strike(self) -> None:
        if self.error is None:
            os._exit(_CRASHED)
        raise OSError(self.error, os.strerror(self.error))


CRASH = Fault("a crash", (*_ADDITIONS, *_REMOVALS))
FULL_DISK = Fault("a full disk", (*_ADDITIONS, "os.fsync"), errno.ENOSPC, lasts=True)
IO_ERROR = Fault("an I/O error", (*_ADDITIONS, *_REMOVALS, "os.fsync"), errno.EIO)


def _run(line: str) -> str | None:
    """Run a command on one thread, with nothing remembered from the last. Returns its error, if it reports one."""
    CACHE.clear()
    _can_commit.clear()
    words = line.split()
    if any("--threads" in option.opts for option in cli.commands[words[0]].params):
        words += ["--threads", "1"]
    result = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert result.exit_code in (0, 1), result.output
    return result.output if result.exit_code else None


def _finish(line: str) -> None:
    error = _run(line)
    assert error is None, error


def _is_write(call: str, args: Any, folder: str) -> bool:
    """Whether an audited call changes something in `folder`. A relative path lies in a folder that is being removed."""
    if call == "os.fsync":
        return True
    if call == "open" and args[1] in (None, "r"):
        return False
    path = str(args[0])
    if not os.path.isabs(path):
        return True
    has_no_effect = os.path.lexists(path) if call == "os.mkdir" else call in _REMOVALS and not os.path.lexists(path)
    return path.startswith(folder) and not has_no_effect


def _run_with_fault(line: str, fault: Fault, n_spared: int, n_writes: Any) -> None:
    """In a fork: run the command, count its writes in `n_writes`, and strike after the first `n_spared`."""
    folder, fsync = os.getcwd(), os.fsync

    def watch(call: str, args: Any) -> None:
        if call in fault.calls and _is_write(call, args, folder):
            n_writes.value += 1
            if n_writes.value == n_spared + 1 or (fault.lasts and n_writes.value > n_spared):
                fault.strike()

    def audited_fsync(descriptor: int) -> None:
        sys.audit("os.fsync", descriptor)
        fsync(descriptor)

    tempfile.tempdir = str(_TEMPORARY.absolute())
    sys.addaudithook(watch)
    with patch.object(os, "fsync", audited_fsync):
        os._exit(_DONE if _run(line) is None else _CLEAR_ERROR)


def _fork(line: str, fault: Fault, n_spared: int) -> tuple[int | None, bool]:
    """Returns the exit code of a faulty run, and whether it wrote enough to meet the fault."""
    n_writes = _FORKS.RawValue("i")
    process = _FORKS.Process(target=_run_with_fault, args=(line, fault, n_spared, n_writes))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    process.join(60)
    process.kill()
    return process.exitcode, n_writes.value > n_spared


def _observe(command: Command) -> Contents:
    CACHE.clear()
    return command.observe(OUT.absolute())


def _clean_run(command: Command) -> tuple[Contents, Contents]:
    """Make what the command needs, and keep a copy of it. Returns the contents before and after the command."""
    write_inputs()
    OUT.mkdir()
    for step in command.given:
        _finish(step) if isinstance(step, str) else step()
    shutil.copytree(OUT, _START)
    before = _observe(command)
    _finish(command.line)
    after = _observe(command)
    assert before != after, "it changes nothing"
    return before, after


def _inject(command: Command, fault: Fault, stride: int) -> int:
    """Try the fault at every `stride`-th write of one command. Returns how many times it struck."""
    (before, after), n_faults = _clean_run(command), 0
    while True:
        for folder in (OUT, _TEMPORARY):  # Clearing what earlier crashes left would add to the command's writes.
            shutil.rmtree(folder, ignore_errors=True)
        _TEMPORARY.mkdir()
        shutil.copytree(_START, OUT)
        exit_code, has_struck = _fork(command.line, fault, n_faults * stride)
        now, when = _observe(command), f"after {fault.name} at write {n_faults * stride}"
        if not has_struck:
            assert n_faults and exit_code == _DONE and now == after, "the run without a fault went otherwise"
            return n_faults
        n_faults += 1
        assert exit_code in (_DONE, _CLEAR_ERROR, _CRASHED), f"exit {exit_code} {when}"
        assert exit_code != _DONE or now == after, f"it reported a success that it did not have, {when}"
        assert command.rule(before, now, after), f"it left neither the old nor the new {when}"
        if command.is_repeatable or now != after:
            error = _run(command.line)
            assert error is None, f"the rerun failed {when}: {error}"
            assert _observe(command) == after, f"the rerun did not end as the clean run does {when}"


def at_each_write(folder: Path, commands: Sequence[Command], fault: Fault, stride: int = 1) -> Outcome:
    """Inject `fault` at every `stride`-th write of each command."""
    n_faults = 0
    for command in commands:
        with tempfile.TemporaryDirectory(dir=folder) as own, chdir(own):
            try:
                n_faults += _inject(command, fault, stride)
            except Exception as error:
                error.add_note(f"in: distimvh {command.line}")
                raise
    names = {command.line.split()[0] for command in commands}
    return Outcome(n_faults, f"{len(commands)} forms of {len(names)} commands; each rerun ended as the clean run")


def crashes_in_changes(folder: Path) -> Outcome:
    return at_each_write(folder, CHANGES, CRASH)


def crashes_in_outputs(folder: Path) -> Outcome:
    return at_each_write(folder, OUTPUTS, CRASH)


def full_disks_in_changes(folder: Path) -> Outcome:
    return at_each_write(folder, CHANGES, FULL_DISK, 5)


def full_disks_in_outputs(folder: Path) -> Outcome:
    return at_each_write(folder, OUTPUTS, FULL_DISK)


def io_errors_in_changes(folder: Path) -> Outcome:
    return at_each_write(folder, CHANGES, IO_ERROR, 5)


def io_errors_in_outputs(folder: Path) -> Outcome:
    return at_each_write(folder, OUTPUTS, IO_ERROR)
