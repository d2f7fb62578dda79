"""The `python` and `console` blocks of the docs, and the copy of those that the last release had.

A `text` block straight after an example shows what that prints, or the start of it if its last line is "…".
`python tests/doc_examples.py outputs [PAGE ...]` renews those. After a release, its argument `copy` renews the copy.
"""

import io
import os
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from helpers import blobs, run

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests/released_examples"
NEEDS_AN_ENCODER = "from-text.md"
DIGITS_PAGE = ROOT / "docs/guides/neighbours.md"  # Its first example writes the files that the other guides read.
_BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
_MORE = "…\n"


class Example(NamedTuple):
    language: str
    code: str
    shown: str


def pages(root):
    """The pages of the manual in a checkout, or in the copy."""
    return [*root.glob("README.md"), *root.glob("deploy/README.md"), *sorted(root.glob("docs/**/*.md"))]


def blocks(page):
    return [Example(*found) for found in _BLOCK.findall(page.read_text())]


def pages_to_run():
    """Today's pages that have examples, and the released pages whose examples today's pages do not repeat.

    A block needs what the blocks before it made, so a page is repeated only by a page that starts with all its blocks.
    """
    today = [page for page in pages(ROOT) if blocks(page)]
    return today + [page for page in pages(RELEASED) if not any(_starts_with(other, page) for other in today)]


def _starts_with(page, other):
    code, start = ([example.code for example in blocks(each)] for each in (page, other))
    return code[: len(start)] == start


def page_name(page):
    return f"released {page.name}" if RELEASED in page.parents else str(page.relative_to(ROOT))


def write_inputs():
    """Fill the current folder with the files that the examples name."""
    (X, labels), (text, _) = blobs(700, 32), blobs(600, 10, seed=1)
    for name, rows in {"vectors": X[:600], "queries": X[600:620], "today": X[620:]}.items():
        np.save(name, rows)
    for name, rows in {"labels": labels[:600], "query-labels": labels[600:620]}.items():
        pd.DataFrame({"label": rows}).to_csv(f"{name}.csv", index=False)
    for name, rows in {"items": np.arange(600), "today": np.arange(590, 670)}.items():
        pd.DataFrame({"id": [f"{n:03}" for n in rows], "year": 2000 + rows % 26}).to_csv(f"{name}.csv", index=False)
    Path("gone.txt").write_text("001\n002\n")
    np.savez("pairs.npz", image=X[:600], text=text, labels=labels[:600])
    exec(blocks(DIGITS_PAGE)[0].code, {})


def _run(example, names, client):
    """Run one example, and return its standard output, without the name of the current folder."""
    code = example.code.replace("tcp://scheduler:8786", client.scheduler.address) if client else example.code
    printed = io.StringIO()
    if example.language == "python":
        with redirect_stdout(printed):
            exec(code, names)
    else:
        for line in code.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "distimvh"
            printed.write(run(*arguments).stdout)
    return printed.getvalue().replace(os.getcwd() + "/", "")


def _cut_like(shown, printed):
    """As much of an output as the page shows."""
    if not shown.endswith(_MORE):
        return printed
    return "".join(printed.splitlines(keepends=True)[: shown.count("\n") - 1]) + _MORE


def _wording(text):
    """Numbers, bars and the widths of columns may differ between machines, since training does."""
    return re.sub(r"\d[\d,.]*", "0", text.replace("#", "")).split()


def run_examples(page, client=None):
    """Run a page's blocks in order, in the current folder. Returns the names that its Python defined."""
    names = {}
    for example in blocks(page):
        printed = _run(example, names, client)
        if example.shown:
            assert _wording(_cut_like(example.shown, printed)) == _wording(example.shown), printed
    return names


def renew_outputs(page, client):
    """Run a page's examples, and write what they print into its `text` blocks."""
    names = {}

    def renewed(match):
        printed = _run(Example(*match.groups("")), names, client)
        if match[3] is None:
            return match[0]
        return f"```{match[1]}\n{match[2]}```\n```text\n{_cut_like(match[3], printed)}```\n"

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        page.write_text(_BLOCK.sub(renewed, page.read_text()))


def copy_examples(root):
    """Replace the copy by the examples of the checkout at `root`."""
    shutil.rmtree(RELEASED, ignore_errors=True)
    for page in filter(blocks, pages(root)):
        copy = RELEASED / page.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text("\n".join(f"```{example.language}\n{example.code}```\n" for example in blocks(page)))


if __name__ == "__main__":
    if sys.argv[1:] == ["copy"]:
        copy_examples(ROOT)
    elif sys.argv[1:2] == ["outputs"]:
        from distimvh.runners.connect import local_cluster

        guides = [page for page in ROOT.glob("docs/guides/*.md") if page.name != NEEDS_AN_ENCODER]
        with local_cluster(1) as client:
            for page in [Path(name).resolve() for name in sys.argv[2:]] or guides:
                renew_outputs(page, client)
    else:
        sys.exit(__doc__)
