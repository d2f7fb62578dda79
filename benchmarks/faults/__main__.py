"""Run the cases that are named, or all, with real processes, and print a table of the faults that they injected.

    python -m benchmarks.faults [CASE ...]

A case is named by its function. Those that mount or make namespaces need root.
"""

import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common import show
from benchmarks.faults import network
from tests.faults import crashes, damage, each_write, sources, stores, workers
from tests.faults.outcome import Outcome


def kills_of_hamming(folder: Path) -> Outcome:
    return crashes.seeded_kills(folder, 100, "itq")


def damage_to_hamming(folder: Path) -> Outcome:
    return damage.every_file(folder, "itq")


def kills_of_fine_codes(folder: Path) -> Outcome:
    return crashes.seeded_kills(folder, 30, "imh")


def damage_to_fine_codes(folder: Path) -> Outcome:
    return damage.every_file(folder, "imh")


def damage_to_cells(folder: Path) -> Outcome:
    return damage.every_file(folder, "imh-cells")


def lost_worker_of_hamming(folder: Path) -> Outcome:
    return workers.lost_worker(folder, "itq")


CASES: dict[str, Callable[[Path], Outcome]] = {
    "changes to an index: a crash at each write": each_write.crashes_in_changes,
    "changes: a full disk from every fifth write": each_write.full_disks_in_changes,
    "changes: an I/O error at every fifth write": each_write.io_errors_in_changes,
    "output files and folders: a crash at each write": each_write.crashes_in_outputs,
    "outputs: a full disk from each write": each_write.full_disks_in_outputs,
    "outputs: an I/O error at each write": each_write.io_errors_in_outputs,
    "namespaces, TLS and S3; a worker cut off": network.separate_hosts,
    "kill -9 of driver, worker or scheduler": crashes.seeded_kills,
    "Ctrl-C and SIGTERM": crashes.interrupts,
    "a worker killed or frozen in a search": workers.lost_worker,
    "a full disk, a read-only folder": stores.unwritable_disk,
    "each S3 request failed in turn": stores.flaky_s3,
    "S3 down under a compressed Zarr": stores.s3_outage,
    "stale handles and I/O errors under it": stores.disk_outage,
    "a commit answered with 409": stores.conflicting_commits,
    "no create-only puts, no hard links": stores.no_atomic_create,
    "an object replaced while open": stores.replaced_object,
    "a fork after S3 was used": stores.forked_child,
    "a commit whose reply is lost": stores.lost_reply,
    "each file deleted, cut, flipped, swapped": damage.every_file,
    "sources rewritten, renamed, swapped, cut": sources.changing_sources,
    "1,000 searches": workers.flat_memory,
    "Hamming codes: kill -9": kills_of_hamming,
    "Hamming codes: each file harmed": damage_to_hamming,
    "Hamming codes: a worker killed or frozen": lost_worker_of_hamming,
    "Fine codes: kill -9": kills_of_fine_codes,
    "Fine codes: each file harmed": damage_to_fine_codes,
    "imh-cells: each file harmed": damage_to_cells,
}


def run(title: str, case: Callable[[Path], Outcome]) -> dict[str, Any]:
    """A case's row of the table. The faults of a case that fails are not counted."""
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        try:
            held, outcome = "yes", case(Path(folder))
        except Exception as error:
            traceback.print_exc()
            held, outcome = "NO", Outcome(0, repr(error)[:100])
    seconds = round(time.perf_counter() - started)
    print(f"{case.__name__}: {outcome.n_faults:,} faults in {seconds} s; held: {held}", file=sys.stderr, flush=True)
    return {"case": title, "faults": outcome.n_faults, "held": held, "seconds": seconds, "outcome": outcome.summary}


def main(names: list[str]) -> None:
    known = [case.__name__ for case in CASES.values()]
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"unknown case {unknown[0]!r}; use any of {', '.join(known)}")
    rows = [run(title, case) for title, case in CASES.items() if case.__name__ in (names or known)]
    n_failed = sum(row["held"] == "NO" for row in rows)
    show("Faults", rows)
    print(f"Total: {sum(row['faults'] for row in rows):,} faults injected; {n_failed} of {len(rows)} cases failed")
    sys.exit(bool(n_failed))


if __name__ == "__main__":
    main(sys.argv[1:])
