"""Every `python` and `console` block in the docs runs, page by page, in a folder that holds the files they name."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, run

import distimvh
from distimvh.cli import cli
from distimvh.hashers.methods import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "deploy/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NEEDS_AN_ENCODER = ROOT / "docs/from-text.md"  # test_from_text.py runs it.
EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text()) and page != NEEDS_AN_ENCODER]


def write_examples():
    (X, labels), (text, _) = blobs(700, 32), blobs(600, 10, seed=1)
    for name, rows in {"vectors": X[:600], "queries": X[600:620], "today": X[620:]}.items():
        np.save(name, rows)
    for name, rows in {"labels": labels[:600], "query-labels": labels[600:620]}.items():
        pd.DataFrame({"label": rows}).to_csv(f"{name}.csv", index=False)
    for name, rows in {"items": np.arange(600), "today": np.arange(590, 670)}.items():
        pd.DataFrame({"id": [f"{n:03}" for n in rows], "year": 2000 + rows % 26}).to_csv(f"{name}.csv", index=False)
    Path("gone.txt").write_text("001\n002\n")
    np.savez("pairs.npz", image=X[:600], text=text, labels=labels[:600])


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    write_examples()
    names = {}
    for kind, block in BLOCK.findall(page.read_text()):
        block = block.replace("tcp://scheduler:8786", client.scheduler.address)
        if kind == "python":
            exec(block, names)
        for line in block.replace("\\\n", "").splitlines() if kind == "console" else ():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "distimvh"
            run(*arguments)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    sections = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text())
    assert [(name, part) for name, part in sections if part not in anchors(page.parent / (name or page.name))] == []


def names_in_code_spans(text):
    prose = re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)
    return {name for span in re.findall(r"`([^`]+)`", prose) for name in re.findall(r"[\w-]+", span)}


def test_only_a_whole_name_in_a_code_span_counts():
    text = "To add, `hash(x)` or `--max-rerank`.\n```python\nsearch()\n```\nThen `Index.open`."
    assert names_in_code_spans(text) == {"hash", "x", "--max-rerank", "Index", "open"}


def test_the_reference_names_everything_public():
    named = names_in_code_spans((ROOT / "docs/reference.md").read_text() + (ROOT / "docs/methods.md").read_text())
    flags = {
        option.opts[-1] for command in cli.commands.values() for option in command.params if option.opts[0][0] == "-"
    }
    members = [name for name in vars(distimvh.Index) if name[0] != "_"]
    assert {*distimvh.__all__, *cli.commands, *METHODS, *flags, *members} - named == set()
