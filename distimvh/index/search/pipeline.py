"""The one pipeline that every search runs through, with the stages that `plan.py` has chosen.

batches → prepare → [ probe → scan (tasks) → merge ]* → refine → settle close calls → finish → attach items → result

The part in brackets and the refiners run in `finding.find`.
"""

from collections.abc import Iterator
from dataclasses import replace

from distimvh.index.candidates import Queries
from distimvh.index.rounds import run_rounds
from distimvh.index.search.finding import find
from distimvh.index.search.forms import HitsForm
from distimvh.index.search.plan import Plan
from distimvh.limits import check_result_size, too_many_matches
from distimvh.progress import phase
from distimvh.results.hits import Hits, Matches, Result, ids_in, join, other_columns

_SAMPLED_QUERIES, _COUNTED_AT_ONCE = 64, 2048


def run(plan: Plan[Result]) -> Iterator[Result]:
    """Yield the results of a plan, a batch of queries at a time. Even no queries give one result."""
    searcher, runner = plan.searcher, plan.runner
    with plan.snapshot.reading(), phase("search", len(plan.batches), "queries") as advance:
        for number, batch in enumerate(plan.batches):
            queries = searcher.prepare(batch)
            if plan.pairs:
                found = plan.pairs.find(queries, plan.query_items, runner, plan.warn)
            else:
                found = find(searcher, plan.refiners, queries, runner)
            if number == 0 and not len(found.rows):
                _explain_no_hits(plan)
            if plan.close_calls:
                found = plan.close_calls.settle(found, queries, runner, plan.warn)
            if plan.finisher:
                items = plan.query_items and plan.query_items.of(queries.first, len(queries))
                found = plan.finisher.finish(found, queries, items, runner, plan.warn)
            found = searcher.estimated(plan.form.trim(found), queries)
            hamming = run_rounds(searcher.hamming(found, queries, runner), runner)
            for piece in plan.items.attach(found):
                result = plan.form.result(piece, hamming, queries, plan.snapshot.manifest.next_row)
                yield _with_query_items(plan, result)
            advance(len(queries))


def gather(plan: Plan[Hits]) -> Hits:
    """Return the hits of all batches as one result. Fails first if the result would be too large for memory."""
    if isinstance(plan.form, HitsForm):
        check_result_size(len(plan.batches), plan.form.k)
    elif plan.pairs and plan.pairs.k:
        check_result_size(len(plan.batches), min(plan.pairs.k, plan.snapshot.manifest.n_rows))
    return join(list(run(plan)))


def gather_matches(plan: Plan[Matches], max_matches: int) -> Matches:
    """Return the matches of all batches as one result. More than `max_matches` in all is an error."""
    if len(plan.batches) > plan.batches.size and not plan.pairs:
        with plan.snapshot.reading():
            _refuse_early(plan, max_matches)
    found, n_matches = [], 0
    for matches in run(plan):
        found.append(matches)
        n_matches += len(matches.rows)
        if n_matches > max_matches:
            raise too_many_matches(max_matches)
    return join(found)


def _refuse_early(plan: Plan[Matches], max_matches: int) -> None:
    """If a sample of the queries suggests too many matches, count all matches, and fail before collecting any."""

    def count(queries: Queries) -> int:
        seats = plan.searcher.route(queries, plan.runner).seats
        n_sure = run_rounds(plan.searcher.count(queries, seats), plan.runner)
        return max(0, n_sure - (queries.own_rows is not None) * len(queries))

    n_matches = 0
    for number, batch in enumerate(plan.batches):
        if number == 0:
            sample = batch.between(0, min(len(batch), _SAMPLED_QUERIES))
            if count(sample) * len(plan.batches) <= max_matches * len(sample) // 2:
                return
        for span in batch.spans(_COUNTED_AT_ONCE):
            if (n_matches := n_matches + count(batch.between(*span))) > max_matches:
                raise too_many_matches(max_matches)


def _with_query_items(plan: Plan[Result], result: Result) -> Result:
    """Give a result its queries' ids and columns: the query items, or in a graph the rows' own."""
    table = None
    if plan.query_items:
        table = plan.query_items.of(result._first_query, len(result)).shown
    elif result._is_graph and result.query_rows is not None:
        table = plan.items.of_rows(result.query_rows)
    if table is None:
        return result
    if "id" in table.column_names and table["id"].type == "null":
        table = table.drop_columns("id")
    return replace(result, query_ids=ids_in(table), query_items=table if other_columns(table) else None)


def _explain_no_hits(plan: Plan[Result]) -> None:
    if plan.where is not None:
        from distimvh.index.rows.unmatched_filter import warn_if_unmatched

        warn_if_unmatched(plan.snapshot, plan.where, plan.runner)
