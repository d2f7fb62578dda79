"""The experiments of both papers. Writes docs/experiments.md and its figures; an interrupted run resumes."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.svm import LinearSVC

from benchmarks.common import folder_from, hardware, load, recall, texmex
from benchmarks.quality import TABLE_1
from distimvh import Comparison, Index, compare, hamming_search, make_hasher, train, tune
from distimvh.hashers.imh.embeddings import EMBEDDINGS
from distimvh.locations import locate
from distimvh.metrics.relevance import label_counts, mean_average_precision
from distimvh.workflows.plots import Line, draw, plot_comparison
from tests.public_data import load_set

BITS = (24, 48, 64)
RIVALS = ["crh", "cvh", "cmssh", "pdh"]
SINGLE = ["imh", "imh-le", "imh-tsne", "itq", "lsh", "pcah", "sh", "agh", "sth", "sph", "bre"]
CORPORA = {
    "sift-from-photographs": "DISTIMVH_SIFT",
    "gist-from-photographs": "DISTIMVH_GIST",
    "sift1m": "DISTIMVH_SIFT1M",
    "gist1m": "DISTIMVH_GIST1M",
}
PUBLISHED = {
    "crh": (0.1858, 0.1195),
    "cvh": (0.1512, 0.1215),
    "cmssh": (0.1637, 0.1156),
    "pdh": (0.1581, 0.1287),
    "imvh-paper": TABLE_1[64],
}


class Page:
    def __init__(self, docs: Path, work: Path) -> None:
        self.docs, self.work, self.parts = docs, work, []
        self.rest: list[str] = []  # The sections that follow the one being written.

    def reopen_at(self, name: str) -> None:
        """Keep the page but for the section on the corpus `name`, which what is said next replaces."""
        sections = re.split(r"\n\n(?=#)", (self.docs / "experiments.md").read_text().rstrip())
        end = next(i for i, text in enumerate(sections) if text.startswith((f"### {name}:", "## Controls")))
        self.parts = sections[:end]
        self.rest = [text for text in sections[end:] if not text.startswith(f"### {name}:")]

    def say(self, text: str) -> None:
        self.parts.append(text)
        (self.docs / "experiments.md").write_text("\n\n".join(self.parts + self.rest) + "\n")

    def table(self, rows: list[dict[str, Any]]) -> None:
        names = list(dict.fromkeys(name for row in rows for name in row))
        cells = [[f"{v:.3f}" if isinstance(v := row.get(name), float) else v or "" for name in names] for row in rows]
        self.say("\n".join("| " + " | ".join(map(str, line)) + " |" for line in (names, ["---"] * len(names), *cells)))

    def claim(self, text: str, holds: Any) -> None:
        self.say(f"Claim: {text} **{'Holds' if holds else 'Does not hold'}**.")

    def run(self, name: str, source: Any, **options: Any) -> Comparison:
        comparison = compare(source, output=self.work / name, **options)
        assert not comparison.failures, comparison.failures[0]
        return comparison

    def figures(self, name: str, comparison: Comparison, *kinds: str) -> None:
        plot_comparison(comparison, locate(self.work / "plots"))
        for kind in kinds:
            locate(self.docs / f"figures/{name}-{kind}.png").write((self.work / f"plots/{kind}.png").read_bytes())
            self.say(f"![{name}: {kind}](figures/{name}-{kind}.png)")


def across(comparison: Comparison) -> Comparison:
    """Only the directions from one view to the other."""
    runs = [
        run | {"scores": {d: s for d, s in run["scores"].items() if len(set(d.split("→"))) == 2}}
        for run in comparison.runs
    ]
    return Comparison(comparison.protocol, runs)


def values(comparison: Comparison, field: str = "map", **wanted: Any) -> np.ndarray:
    return np.array(
        [g[field] for g in comparison._groups() if all((g | g["params"]).get(k) == v for k, v in wanted.items())]
    )


def joined(scores: Any) -> str:
    return " / ".join(f"{score:.3f}" for score in scores)


def cross_modal(page: Page, name: str, protocol: str, seeds: Any) -> Comparison:
    views, labels = load_set(name)
    methods = ["imvh-paper", *RIVALS]
    result = across(page.run(name, views, labels=labels, methods=methods, n_bits=BITS, seeds=seeds, protocol=protocol))
    page.say(f"### {name}: image→text / text→image, `{protocol}` protocol, seeds {', '.join(map(str, seeds))}")
    page.table(
        [
            {"method": method}
            | {f"{bits} bits": joined(values(result, method=method, bits=bits)) for bits in BITS}
            | ({"Table 1, 64 bits": joined(PUBLISHED.get(method, ()))} if name == "wiki" else {})
            | {"training s, 24 bits": f"{values(result, 'train_seconds', method=method, bits=24)[0]:.1f}"}
            for method in methods
        ]
    )
    best = np.max([values(result, method=method) for method in RIVALS], axis=0)
    page.claim(
        "published IMVH beats the four others at every length, in both directions.",
        all(values(result, method="imvh-paper") > best),
    )
    page.figures(name, result, "precision-recall-64", "recall-64")
    return result


def imvh_experiments(page: Page) -> None:
    page.say(
        "## IMVH\n\nThe paper's Flickr experiments run on Corel5K (GIST and tags), and on NUS-WIDE if it is supplied.\n"
        "Our own `imvh` is [measured apart](performance.md#quality-of-short-codes)."
    )
    wiki, (views, labels) = cross_modal(page, "wiki", "imvh-paper", (0, 1, 2)), load_set("wiki")
    worst = min(s["map"] for run in wiki.runs if run["method"] in RIVALS for s in run["scores"].values())
    page.say(
        f"The lowest score of the four comparison methods, on any seed, is {worst:.3f}. Random codes score "
        f"{chance(labels):.3f}."
    )
    cross_modal(page, "corel5k", "imvh-paper", (0,))
    if (folder_from("DISTIMVH_DATA") / "nuswide.npz").exists():
        cross_modal(page, "nuswide", "imvh-paper-nuswide", (0, 1, 2))

    page.say("### Same-view retrieval: corel5k, image→image / tags→tags, seed 0")
    methods, (corel, classes) = ["imvh-paper", "pdh", "cca-itq", "itq", "sh", "lsh"], load_set("corel5k")
    result = page.run("corel5k", corel, labels=classes, methods=methods, n_bits=BITS, seeds=0, protocol="imvh-paper")
    same = {
        (m, b): np.concatenate([values(result, method=m, bits=b, direction=f"{v}→{v}") for v in corel])
        for m in methods
        for b in BITS
    }
    page.table([{"method": m} | {f"{b} bits": joined(same[m, b]) for b in BITS} for m in methods])
    for method in ("imvh-paper", "pdh"):
        page.claim(
            f"`{method}` beats `lsh`, `sh`, `itq` and `cca-itq` within each view.",
            all((same[method, b] > same[m, b]).all() for m in methods[3:] for b in BITS),
        )

    page.say("### Iterations, α and β: `imvh-paper`, wiki, 24 bits, seed 0")
    sweeps, panels = (
        {"n_inner": [1, 2, 3, 5], "n_outer": [1, 2, 3, 5], "alpha": [0.2, 1, 5, 20], "beta": [0.1, 1, 2, 10]},
        {},
    )
    for name, tried in sweeps.items():
        result = across(
            page.run(
                "wiki",
                views,
                labels=labels,
                methods="imvh-paper",
                n_bits=24,
                seeds=0,
                protocol="imvh-paper",
                sweep={name: tried},
            )
        )
        panels[name] = [
            Line(d, list(map(str, tried)), values(result, direction=d).tolist()) for d in ("image→text", "text→image")
        ]
    draw(locate(page.docs / "figures/imvh-sweeps.png"), "imvh-paper on wiki, 24 bits", "value", "mAP", panels)
    page.say("![mAP against each setting](figures/imvh-sweeps.png)")
    page.claim(
        "three inner and three outer iterations are enough (five gain under 0.01).",
        all(line.y[3] - line.y[2] < 0.01 for name in ("n_inner", "n_outer") for line in panels[name]),
    )
    page.claim(
        "α and β hardly matter (mAP moves by under 0.03).",
        all(np.ptp(line.y) < 0.03 for name in ("alpha", "beta") for line in panels[name]),
    )


def chance(labels: Any) -> float:
    codes = np.random.default_rng(0).integers(0, 256, (len(labels), 8), np.uint8)
    return mean_average_precision(label_counts(codes, labels, codes[::-1], labels))


def retrieval_scores(result: Comparison, method: str, lengths: Any) -> dict[str, Any]:
    """A method's row of a table: its mAP, and its precision within a Hamming radius of 2, at each length."""
    row: dict[str, Any] = {"method": method}
    for bits in lengths:
        row[f"mAP, {bits} bits"] = values(result, method=method, bits=bits)[0]
    for bits in lengths:
        by_radius = values(result, "precision_by_radius", method=method, bits=bits)[0]
        row[f"precision within radius 2, {bits} bits"] = by_radius[2]
    return row


def single_view(page: Page, name: str, source: Any, labels: Any) -> None:
    result = page.run(name, source, labels=labels, methods=SINGLE, n_bits=(32, 64), seeds=0)
    page.say(f"### {name}: {result.protocol}")
    rows = [
        retrieval_scores(result, m, (32, 64))
        | {"training s": f"{values(result, 'train_seconds', method=m, bits=64)[0]:.1f}"}
        | {"encoding µs": f"{1e6 / values(result, 'encoded_per_second', method=m, bits=64)[0]:.1f}"}
        for m in SINGLE
    ]
    page.table([*rows, {"method": "exact scan", "mAP, 64 bits": (exact := values(result, method="exact")[0])}])
    ours = values(result, method="imh-tsne")
    page.claim(
        "`imh-tsne` has a higher mAP than every comparison method.",
        all((ours > values(result, method=m)).all() for m in SINGLE[3:]),
    )
    page.claim("`imh-tsne` beats the exact L2 scan.", ours.min() > exact)
    page.figures(name, result, "precision-recall-64")


def large_corpus(page: Page, name: str, methods: list[str], lengths: list[int]) -> None:
    """The poster's retrieval on a million unlabelled rows."""
    source = texmex("base", CORPORA[name])
    result = page.run(name, source, methods=methods, n_bits=lengths, seeds=0, n_neighbors=1000)
    page.say(f"### {name}: {result.protocol}")
    page.table([retrieval_scores(result, method, lengths) for method in methods])
    rivals = [values(result, method=method) for method in methods if not method.startswith("imh")]
    for method in ("imh-le", "imh-tsne"):
        if method in methods and rivals:
            wins = values(result, method=method) > np.max(rivals, axis=0)
            page.claim(f"`{method}` has a higher mAP than every comparison method above.", wins.all())
    if 64 in lengths:
        page.figures(name, result, "precision-recall-64")


def imh_experiments(page: Page) -> None:
    (cifar, kinds), (mnist, digits) = (
        (views["X"], labels) for views, labels in map(load_set, ("cifar10_gist", "mnist"))
    )
    page.say(
        "## IMH\n\nSeed 0. Times are at 64 bits, on one thread.\n\n### Embeddings, anchors, m and k: "
        "cifar10_gist, 64 bits"
    )

    def swept(method: str, **sweep: Any) -> Comparison:
        return page.run("cifar10_gist", cifar, labels=kinds, methods=method, n_bits=64, seeds=0, sweep=sweep)

    embeddings = swept("imh", embedding=list(EMBEDDINGS))
    page.table([{name: values(embeddings, embedding=name)[0] for name in EMBEDDINGS}])
    page.claim(
        "t-SNE is the best of the nine published embeddings.",
        values(embeddings, embedding="tsne") == values(embeddings, method="imh")[1:].max(),
    )
    panels: dict[str, list[Line]] = {}
    for name, tried in {
        "anchors": ["random", "kmeans"],
        "n_anchors": [100, 200, 400, 800],
        "n_neighbors": [2, 5, 10],
    }.items():
        panels[name] = [
            Line(m, list(map(str, tried)), values(swept(m, **{name: tried}), method=m).tolist())
            for m in ("imh-le", "imh-tsne")
        ]
    draw(locate(page.docs / "figures/imh-sweeps.png"), "cifar10_gist, 64 bits", "value", "mAP", panels)
    page.say("![mAP against each setting](figures/imh-sweeps.png)")
    page.claim("k-means anchors beat random ones.", all(line.y[1] > line.y[0] for line in panels["anchors"]))
    single_view(page, "cifar10_gist", cifar, kinds)
    single_view(page, "mnist", mnist, digits)

    page.say("### Linear-SVM accuracy on 64-bit codes: mnist, 10,000 rows to train on and 10,000 to test")
    bits = {
        m: make_hasher(m, 64, random_state=0).fit(mnist[:10_000]).transform(mnist[:20_000])
        for m in SINGLE
        if m != "sth"
    }
    bits["sth"] = train(mnist[:10_000], "sth", 64, sample=2000).transform(mnist[:20_000])
    y = digits.classes[:20_000]
    page.table(
        [{m: LinearSVC(dual=False).fit(B[:10_000], y[:10_000]).score(B[10_000:], y[10_000:]) for m, B in bits.items()}]
    )


def large_corpora(page: Page, methods: list[str], lengths: list[int]) -> None:
    page.say(
        "## IMH on a million rows\n\nThe poster uses TEXMEX's SIFT1M and GIST1M. **The corpora from photographs are "
        "not those**, but\n[our own](benchmarks.md#data) of the same size and dimension, so their scores do not "
        "compare with the poster's.\nSeed 0. Each table lists the methods and lengths that were run. `--only CORPUS` "
        "runs one corpus and rewrites its section alone;\n`--methods` and `--bits` choose the grid."
    )
    for name, variable in CORPORA.items():
        if variable in os.environ:
            large_corpus(page, name, methods, lengths)


def controls(page: Page) -> None:
    import faiss

    page.say("## Controls\n\n`itq` against FAISS's ITQ on the SIFT corpus: the true top 10 within 1,000 candidates.")
    base, queries, truth, rows = *(load(texmex(part)) for part in ("base", "query", "groundtruth")), []
    for n_bits in (64, 128):
        peer, model = faiss.index_factory(base.shape[1], f"ITQ{n_bits},LSH"), train(base, "itq", n_bits)
        peer.train(base[::10].copy())
        found = [hamming_search(encode(base), encode(queries), 1000).rows for encode in (model.encode, peer.sa_encode)]
        rows.append({"bits": n_bits, "itq": recall(found[0], truth), "FAISS": recall(found[1], truth)})
    page.table(rows)

    best = tune(texmex("base"), 0.9, methods=("itq", "imh-cells")).best
    index = Index.build(
        texmex("base"), page.work / "tuned", train(texmex("base"), best.method, best.n_bits), overwrite=True
    )
    fresh = recall(index.search(queries, 10, rerank=best.rerank, probes=best.probes).rows, truth)
    settings = f"`{best.method}`, {best.n_bits} bits, probes={best.probes}, rerank={best.rerank}"
    page.say(
        f"`tune` for a recall@10 of 0.9 on the SIFT corpus, among `itq` and `imh-cells`, chose {settings}.\n"
        f"On fresh queries that gave {fresh:.3f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder in which to keep finished runs")
    parser.add_argument("--only", choices=CORPORA, help="run this large corpus alone, and keep the rest of the page")
    parser.add_argument("--methods", nargs="+", choices=SINGLE, default=SINGLE, help="for the large corpora")
    parser.add_argument("--bits", nargs="+", type=int, default=[32, 64], help="for the large corpora")
    options = parser.parse_args()
    page = Page(Path(__file__).parents[1] / "docs", options.work)
    if options.only:
        page.reopen_at(options.only)
        large_corpus(page, options.only, options.methods, options.bits)
        return
    page.say(
        "# The papers' experiments\n\n`python -m benchmarks.experiments FOLDER` writes this page. Scores are "
        "tie-aware mAP under the\n"
        f"[protocols](reference/evaluation.md#compare). Hardware: {hardware()}."
    )
    imvh_experiments(page)
    imh_experiments(page)
    large_corpora(page, options.methods, options.bits)
    controls(page)


if __name__ == "__main__":
    main()
