"""Run every case with real processes, and print a table. The cases that mount or make namespaces need root."""

import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.common import show
from benchmarks.faults import crashes, damage, nearest, network, sources, stores, workers

CASES = {
    "namespaces, TLS and S3; a worker cut off": network.separate_hosts,
    "kill -9 of driver, worker or scheduler": crashes.seeded_kills,
    "a crash at each write": crashes.crash_at_each_write,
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
    "nearest: kill -9": nearest.kills_of_nearest,
    "nearest: a crash at each write": nearest.crashes_of_nearest,
    "nearest: each file harmed": nearest.damage_to_nearest,
}

if __name__ == "__main__":
    rows = []
    for name, case in CASES.items():
        if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
            started = time.perf_counter()
            with tempfile.TemporaryDirectory() as folder:
                try:
                    held, outcome = "yes", case(Path(folder))
                except Exception as error:
                    traceback.print_exc()
                    held, outcome = "NO", repr(error)[:100]
            rows.append(
                {"case": name, "held": held, "seconds": round(time.perf_counter() - started), "outcome": outcome}
            )
    show("Faults", rows)
    sys.exit(any(row["held"] == "NO" for row in rows))
