"""Finding one batch's candidates: the searcher's rounds, run where its `Route` says, and then the refiners."""

from collections.abc import Sequence

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.searcher import Searcher
from distimvh.index.rounds import run_rounds
from distimvh.index.search.refiners import Refiner
from distimvh.runners import IN_THIS_THREAD, Runner


def find(searcher: Searcher, refiners: Sequence[Refiner], queries: Queries, runner: Runner) -> Candidates:
    """Return the refined candidates of prepared queries. Queries that the searcher asks to retry go round again."""
    route = searcher.route(queries, runner)
    if route.seats:  # Each worker scans its own share of the index, for all the queries.
        found = run_rounds(searcher.search(queries, route.seats), runner)
        in_tasks: Sequence[Refiner] = ()
    else:  # A task that scans the whole index can refine its own candidates, which then never travel.
        in_tasks = refiners if refiners and all(refiner.fits_in_tasks(runner) for refiner in refiners) else ()
        sent = queries if in_tasks or searcher.reads_vectors else queries.without_vectors()
        if len(queries) <= route.queries_per_task:
            found = runner.run_one(_find_in_task, searcher, in_tasks, sent)
        else:
            tasks = [(searcher, in_tasks, sent.between(*span)) for span in queries.spans(route.queries_per_task)]
            found = Candidates.stacked(runner.run(_find_in_task, tasks, sticky=True))
    for refiner in () if in_tasks else refiners:
        found = refiner.refine(found, queries, runner)
    if retry := searcher.retry(found):
        return found.replaced(retry.numbers, find(retry.searcher, refiners, queries.chosen(retry.numbers), runner))
    return found


def _find_in_task(searcher: Searcher, refiners: Sequence[Refiner], queries: Queries) -> Candidates:
    found = run_rounds(searcher.search(queries, seats=0))
    for refiner in refiners:
        found = refiner.refine(found, queries, IN_THIS_THREAD)
    return found
