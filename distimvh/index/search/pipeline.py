"""The one pipeline that every search runs through."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.search.forms import HitsForm
from distimvh.index.search.plan import Plan
from distimvh.index.search.refiners import Refiner
from distimvh.index.spaces.scanner import Route, Scanner
from distimvh.limits import check_result_size, too_many_matches
from distimvh.progress import phase
from distimvh.results.hits import Hits, Matches, Result, join
from distimvh.runners import Runner, ThreadRunner

_IN_THIS_TASK = ThreadRunner(1)


def run(plan: Plan[Result]) -> Iterator[Result]:
    """Answer a batch of queries at a time. There is always one result, even for no queries."""
    scanner, runner = plan.scanner, plan.runner
    with plan.snapshot.reading(), phase("search", len(plan.batches), "queries") as advance:
        for number, batch in enumerate(plan.batches):
            queries = scanner.prepare(batch)
            found = _find(scanner, plan.refiners, queries, runner)
            if number == 0 and not len(found.rows):
                _explain_no_hits(plan)
            found = scanner.estimated(plan.form.trim(found), queries)
            hamming = scanner.hamming(found, queries, runner)
            for piece in plan.items.attach(found):
                yield _with_query_ids(plan, plan.form.result(piece, hamming, queries))
            advance(len(queries))


def _find(scanner: Scanner, refiners: Sequence[Refiner], queries: Queries, runner: Runner) -> Candidates:
    """Route, scan, merge and refine; and do so again for any queries that the scanner has a wider search for."""
    route = scanner.route(queries, runner)
    in_tasks, after_merge = _place_refiners(refiners, route, runner)
    scanning = _IN_THIS_TASK if route.on_driver else runner
    scanned = scanning.run(scan, scan_tasks(route, queries, in_tasks), sticky=True)
    found = merge(scanner, route, scanned)
    found = _refine(after_merge, found, queries, runner)
    if retry := scanner.retry(found):
        return found.replaced(retry.numbers, _find(retry.scanner, refiners, queries.chosen(retry.numbers), runner))
    return found


def gather(plan: Plan[Hits]) -> Hits:
    """The hits of all batches as one result, if that is within the limit for memory."""
    assert isinstance(plan.form, HitsForm)
    check_result_size(len(plan.batches), plan.form.k)
    return join(list(run(plan)))


def gather_matches(plan: Plan[Matches], max_matches: int) -> Matches:
    found, n_matches = [], 0
    for matches in run(plan):
        found.append(matches)
        n_matches += len(matches.rows)
        if n_matches > max_matches:
            raise too_many_matches(max_matches)
    return join(found)


def scan(scanner: Scanner, queries: Queries, refiners: Sequence[Refiner]) -> Candidates:
    """What one task does: scan its parts for its queries, and apply the refiners that were placed with it."""
    return _refine(refiners, scanner.scan(queries), queries, _IN_THIS_TASK)


def _with_query_ids(plan: Plan[Result], result: Result) -> Result:
    if plan.query_ids:
        return replace(result, query_ids=plan.query_ids.of(result._first_query, len(result)))
    if result._n_numbers is not None and result.query_rows is not None:  # A graph, whose queries are its rows.
        return replace(result, query_ids=plan.items.ids_of(result.query_rows))
    return result


def _explain_no_hits(plan: Plan[Result]) -> None:
    if plan.where is not None:
        from distimvh.index.rows.filter_hints import warn_if_unmatched

        warn_if_unmatched(plan.snapshot, plan.where, plan.runner)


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
