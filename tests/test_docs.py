"""The examples of today's docs and of the last release's run, links lead somewhere, and the reference is whole."""

import re

import pytest
from doc_examples import NEEDS_AN_ENCODER, ROOT, page_name, pages, pages_to_run, run_examples, write_inputs

import distimvh
from distimvh.cli import cli
from distimvh.hashers.methods import METHODS

PAGES = pages(ROOT)


@pytest.mark.parametrize("page", [page for page in pages_to_run() if page.name != NEEDS_AN_ENCODER], ids=page_name)
def test_examples_run(page, tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    run_examples(page, client)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_no_example_is_in_a_language_that_is_not_run():
    fences = {language for page in ROOT.glob("docs/**/*.md") for language in re.findall(r"```(\w+)", page.read_text())}
    assert fences == {"python", "console", "text"}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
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
