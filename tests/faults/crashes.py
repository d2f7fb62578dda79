"""Processes that die at any moment of a change."""

import itertools
import logging
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from distimvh import IMH, DistimvhError, Index
from tests.faults.outcome import Outcome
from tests.faults.processes import CONTEXT, Cluster, start, wait_for
from tests.faults.scenario import ALL_STEPS, Scenario, X, perform

CLEAR_ERROR = 3
_INTERRUPTS = tuple(itertools.product((signal.SIGINT, signal.SIGTERM), ("--workers", "--threads")))


def _drive(step: str, folder: Path, path: Path, address: str, began: Any) -> None:
    from distimvh.runners.connect import connect

    logging.disable()
    with connect(address, 10) as client:
        began.set()
        try:
            perform(step, folder, path, client=client, deadline=20)
        except DistimvhError:
            os._exit(CLEAR_ERROR)
        os._exit(0)


def _start_driver(scenario: Scenario, step: str, cluster: Cluster) -> Any:
    began = CONTEXT.Event()
    driver = start(_drive, step, scenario.folder, scenario.path, cluster.address, began)
    assert began.wait(60)
    return driver


def seeded_kills(
    folder: Path, n_kills: int = 200, method: str = "nearest", steps: Sequence[str] = ALL_STEPS
) -> Outcome:
    """Kill the driver, a worker and the scheduler in turn, at a random moment of each of the `steps`."""
    scenario = Scenario(folder, steps=ALL_STEPS[: max(map(ALL_STEPS.index, steps)) + 1], method=method)
    rng, kills, cluster = np.random.default_rng(0), Counter[str](), Cluster()
    trials = [
        (step, victim)
        for step in steps
        for victim in ("driver", "worker", "scheduler")
        if victim == "driver" or step in ("build", "add", "compact", "retrain")
    ]
    seconds = dict.fromkeys(ALL_STEPS, 0.2)
    try:
        for step, victim in itertools.cycle(trials):
            scenario.rewind(step)
            driver = _start_driver(scenario, step, cluster)
            time.sleep(rng.random() * seconds[step])
            target = {"driver": driver, "worker": cluster.workers[0], "scheduler": cluster.scheduler}[victim]
            if hit := driver.is_alive():  # A kill after the job's end would prove nothing.
                target.kill()
                target.join()
            driver.join(60)
            assert driver.exitcode in {"driver": (0, -9), "worker": (0,), "scheduler": (0, CLEAR_ERROR)}[victim], (
                step,
                victim,
            )
            scenario.check_whole(step) if driver.exitcode else scenario.check_done(step)
            hit = hit and (victim != "driver" or driver.exitcode)
            kills[victim] += bool(hit)
            seconds[step] *= 1.2 if hit else 0.5  # So that the moments spread over the whole job.
            if not cluster.scheduler.is_alive():
                cluster.__exit__()
                cluster = Cluster()
            cluster.grow_to(2)
            perform(step, folder, scenario.path, client=cluster.client)
            scenario.check_done(step)
            if kills.total() == n_kills:
                break
    finally:
        cluster.__exit__()
    victims = ", ".join(f"{count} {victim}" for victim, count in kills.items())
    return Outcome(kills.total(), f"{victims}; nothing lost")


def _hear_ctrl_c() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background job inherits it ignored.


def interrupts(folder: Path, cases: Sequence[tuple[signal.Signals, str]] = _INTERRUPTS) -> Outcome:
    np.save(folder / "x.npy", corpus := np.tile(X, (100, 1)))
    (hasher := IMH(32, n_anchors=200, embedding="le", random_state=0).fit(X)).save(folder / "m.npz")
    slowest = 0.0
    for number, (sign, where) in enumerate(cases):
        path = folder / f"{number}.idx"
        command = [sys.executable, "-m", "distimvh", "build", folder / "x.npy", path, "--model", folder / "m.npz"]
        job = subprocess.Popen(
            [*command, "--shard-rows", "500", where, "2"],
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=_hear_ctrl_c,
        )
        wait_for(lambda path=path: len(list(path.glob("segments/*/receipts/*.json"))) > 2)
        children, sent = psutil.Process(job.pid).children(recursive=True), time.monotonic()
        os.killpg(job.pid, sign) if sign == signal.SIGINT else job.send_signal(sign)  # A terminal signals the group.
        errors = job.communicate(timeout=20)[1]
        slowest = max(slowest, time.monotonic() - sent)
        assert job.returncode == 130 and "Traceback" not in errors, errors
        wait_for(
            lambda children=children: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children),
            5,
        )
    resumed = Index.build(folder / "x.npy", path, hasher, shard_rows=500)
    assert np.array_equal(resumed.get(rows=range(len(corpus))).codes, hasher.encode(corpus))
    return Outcome(number + 1, f"exit 130 within {slowest:.1f} s; no process left")
