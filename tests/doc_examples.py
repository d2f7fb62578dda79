"""The `python` and `console` blocks of the docs, and the copy of those that the last release had.

At a release, `python tests/doc_examples.py` renews the copy.
"""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import blobs, run

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests/released_examples"
NEEDS_AN_ENCODER = "from-text.md"
_BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def pages(root):
    """The pages of the manual in a checkout, or in the copy."""
    return [*root.glob("README.md"), *root.glob("deploy/README.md"), *sorted(root.glob("docs/*.md"))]


def blocks(page):
    """The language and the text of each example of a page."""
    return _BLOCK.findall(page.read_text())


def pages_to_run():
    """Today's pages that have examples, and the released pages whose examples today's pages do not repeat.

    A block needs what the blocks before it made, so a page is repeated only by a page that starts with all its blocks.
    """
    today = [page for page in pages(ROOT) if blocks(page)]
    return today + [page for page in pages(RELEASED) if not any(_starts_with(other, page) for other in today)]


def _starts_with(page, other):
    return blocks(page)[: len(blocks(other))] == blocks(other)


def page_name(page):
    return f"released {page.name}" if RELEASED in page.parents else page.name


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


def run_examples(page, client=None):
    """Run a page's blocks in order, in the current folder. Returns the names that its Python defined."""
    names = {}
    for language, block in blocks(page):
        if client:
            block = block.replace("tcp://scheduler:8786", client.scheduler.address)
        if language == "python":
            exec(block, names)
            continue
        for line in block.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "distimvh"
            run(*arguments)
    return names


def copy_examples(root):
    """Replace the copy by the examples of the checkout at `root`."""
    shutil.rmtree(RELEASED, ignore_errors=True)
    for page in filter(blocks, pages(root)):
        copy = RELEASED / page.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text("\n".join(f"```{language}\n{block}```\n" for language, block in blocks(page)))


if __name__ == "__main__":
    copy_examples(ROOT)
