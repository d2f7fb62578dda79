"""Finding one batch's candidates: route, scan, merge and refine."""

from collections.abc import Sequence

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.scanner import Route, Scanner
from distimvh.index.search.refiners import Refiner
from distimvh.runners import Runner, ThreadRunner

_IN_THIS_TASK = ThreadRunner(1)


def find(scanner: Scanner, refiners: Sequence[Refiner], queries: Queries, runner: Runner) -> Candidates:
    """Route, scan, merge and refine; and do so again for any queries that the scanner has a wider search for."""
    route = scanner.route(queries, runner)
    in_tasks, after_merge = _place_refiners(refiners, route, runner)
    scanning = _IN_THIS_TASK if route.on_driver else runner
    scanned = scanning.run(scan, scan_tasks(route, queries, in_tasks), sticky=True)
    found = merge(scanner, route, scanned)
    found = _refine(after_merge, found, queries, runner)
    if retry := scanner.retry(found):
        return found.replaced(retry.numbers, find(retry.scanner, refiners, queries.chosen(retry.numbers), runner))
    return found


def scan(scanner: Scanner, queries: Queries, refiners: Sequence[Refiner]) -> Candidates:
    """What one task does: scan its parts for its queries, and apply the refiners that were placed with it."""
    return _refine(refiners, scanner.scan(queries), queries, _IN_THIS_TASK)


def _place_refiners(
    refiners: Sequence[Refiner], route: Route, runner: Runner
) -> tuple[Sequence[Refiner], Sequence[Refiner]]:
    """A task that scans the whole index can refine its own candidates, which then never travel."""
    is_whole = len(route.scanners) == 1 and not route.on_driver
    if is_whole and all(refiner.fits_in_tasks(runner) for refiner in refiners):
        return refiners, ()
    return (), refiners


def scan_tasks(route: Route, queries: Queries, refiners: Sequence[Refiner]) -> list[tuple[Scanner, Queries, object]]:
    """The arguments of `scan`. Vectors travel only to tasks that read them."""
    if not refiners and not route.scanners[0].reads_vectors and queries.vectors is not None:
        queries = queries.without_vectors()
    return [(scanner, queries.between(*span), refiners) for span in route.ranges for scanner in route.scanners]


def merge(scanner: Scanner, route: Route, scanned: list[Candidates]) -> Candidates:
    """One batch's candidates, from the results of its `scan_tasks`."""
    if (n := len(route.scanners)) > 1:
        scanned = [scanner.merge(scanned[start : start + n]) for start in range(0, len(scanned), n)]
    return Candidates.stacked(scanned)


def _refine(refiners: Sequence[Refiner], found: Candidates, queries: Queries, runner: Runner) -> Candidates:
    for refiner in refiners:
        found = refiner.refine(found, queries, runner)
    return found
