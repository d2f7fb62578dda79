"""The commands that measure quality."""

from dataclasses import asdict
from typing import Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report, outline, table
from distimvh.cli.options import POSITIVE, Compute, Reading

_neighbors = click.option(
    "--neighbors", "n_neighbors", type=POSITIVE, metavar="N", help="True neighbours per query.  [default: 10]"
)
_plots = click.option("--plots", metavar="DIR", help="Draw the curves here.")
_trials = options.together(
    click.option(
        "--method",
        "--methods",
        "methods",
        multiple=True,
        metavar="NAME,...",
        callback=options.values,
        help="Methods to try.",
    ),
    click.option(
        "--bits", "n_bits", multiple=True, metavar="N,...", callback=options.values, help="Code lengths to try."
    ),
)


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return only the arguments that the user gave, so that the library's defaults apply to the rest."""
    return {name: value for name, value in arguments.items() if value not in (None, [], {})}


@click.command()
@click.argument("index")
@click.argument("queries")
@options.labels
@click.option("--query-labels", metavar="FILE", callback=options.in_encoding, help="The labels of each query.")
@click.option(
    "--truth",
    metavar="FILE",
    callback=options.in_encoding,
    help="Each query's nearest rows, or its partner in another view.",
)
@_neighbors
@click.option("-k", type=POSITIVE, multiple=True, help="Report precision and recall at these depths.")
@options.together(options.query_view, options.rerank, _plots, options.reading, options.compute, options.reported)
def evaluate(
    index: str, queries: str, k: tuple[int, ...], reading: Reading, compute: Compute, report: Report, **arguments: Any
) -> None:
    """Measure the recall or the precision of an index.

    Hits are judged by true neighbours, by labels, or by partners in another view.
    """
    from distimvh.workflows.evaluate import evaluate

    with compute.opened(index) as opened:
        scores = evaluate(opened, reading.rows_for(opened, queries), k=k or None, **arguments)
    summary = scores.to_dict()
    curves = zip(*(summary[f"{name}_by_radius"] or [] for name in ("precision", "recall", "retrieved")), strict=True)
    at_k = [{"k": k, "precision": scores.precision_at[k], "recall": scores.recall_at[k]} for k in scores.recall_at]
    if scores.recall_with_ties_at:
        at_k = [row | {"recall with ties": scores.recall_with_ties_at[int(row["k"])]} for row in at_k]
    facts = {  # The headline comes last, where a terminal leaves it in sight.
        "by radius": [{"radius": r, "precision": p, "recall": c, "retrieved": n} for r, (p, c, n) in enumerate(curves)],
        "protocol": scores.protocol,
        "queries": scores.n_queries,
        "queries with nothing relevant": scores.n_without_relevant,
        "at k": at_k,
        "precision of a search for 10": scores.search_precision_at_10,
        "partner recall of a search for 10": scores.search_partner_recall_at_10,
        "mAP": scores.map,
        "mAP, re-ranked": scores.reranked_map,
    }
    for depth, share in (scores.partner_recall_at or {}).items():
        facts[f"partner recall at {depth}"] = share
    report.finish(summary, outline({name: value for name, value in facts.items() if value not in (None, [])}))


@click.command()
@click.argument("source", required=False)
@options.together(options.views, options.labels, _trials)
@click.option("--seeds", multiple=True, metavar="N,...", callback=options.values, help="[default: 0,1,2]")
@click.option(
    "--protocol",
    metavar="NAME",
    help="imh, held-out, supervised, imvh-paper or imvh-paper-nuswide.  [default: by views]",
)
@click.option(
    "--sweep",
    "--set",
    "sweep",
    multiple=True,
    metavar="KEY=VALUE,...",
    callback=options.settings_of,
    help="Values of a setting to try.",
)
@click.option("--sample", type=click.IntRange(2), metavar="N", help="The most rows to train on.  [default: 100,000]")
@click.option("--rerank", type=POSITIVE, metavar="N", help="Across views, order the top N by their real values.")
@click.option("-o", "--output", metavar="DIR", help="Write JSON and CSV here, and resume from it.")
@options.together(_neighbors, options.metric, _plots, options.reading, options.compute, options.reported)
def compare(
    source: str | None, views: dict[str, str], reading: Reading, compute: Compute, report: Report, **arguments: Any
) -> None:
    """Score methods and bit lengths on your data. Exits 1, after the table, if any run failed."""
    from distimvh.workflows.compare import compare

    data = options.source_or_views(source, views, reading)
    with compute.arguments() as runner:
        comparison = compare(data, **_given(arguments), **runner)
    rows = comparison.summary()
    shown = [{name: value for name, value in row.items() if any(other[name] for other in rows)} for row in rows]
    report.finish(
        {"protocol": comparison.protocol, "summary": rows, "failures": comparison.failures},
        f"{comparison.protocol}\n{table(shown)}",
    )
    if comparison.failures:
        raise click.ClickException(f"{len(comparison.failures)} of {len(comparison.runs)} runs failed, as said above")


@click.command()
@click.argument("source")
@click.option(
    "--recall",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.9,
    show_default=True,
    help="The share of the true k nearest to find.",
)
@click.option("-k", type=POSITIVE, default=10, show_default=True, help="Hits per query.")
@click.option("--queries", metavar="FILE", help="Real queries.  [default: rows held out of SOURCE]")
@click.option("--max-rerank", type=POSITIVE, metavar="N", help="The deepest re-ranking to consider.  [default: 10,000]")
@click.option("--scratch", metavar="DIR", help="Where trial indexes are built.  [default: a temporary folder]")
@options.together(_trials, options.metric, options.seed, options.reading, options.compute, options.reported)
def tune(
    source: str,
    recall: float,
    queries: str | None,
    reading: Reading,
    compute: Compute,
    report: Report,
    **arguments: Any,
) -> None:
    """Find the fastest settings that reach a recall target. Exits 1, after the best, if none does."""
    from distimvh.workflows.tune import tune

    corpus, asked = reading.open(source), reading.open(queries) if queries else None
    with compute.arguments() as runner:
        tuning = tune(corpus, recall, queries=asked, **_given(arguments), **runner)
    verdict = f"The fastest that reaches {recall:g}" if tuning.best.met else f"Nothing reaches {recall:g}. The best"
    lines = [
        table([asdict(c) for c in tuning.candidates]),
        f"\n{verdict} has recall {tuning.best.recall:.3f}:",
        *tuning.commands,
    ]
    if tuning.caveat:
        lines.insert(1, f"\n{tuning.caveat}")
    report.finish(asdict(tuning), "\n".join(lines))
    if not tuning.best.met:
        raise click.ClickException("the target was not met; try more --bits, or a higher --max-rerank")
