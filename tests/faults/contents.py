"""What a folder of outputs holds, and the rules for what a stopped command may leave in it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from distimvh import Index, NotFoundError, SourceChangedError

Contents = dict[str, Any]
Rule = Callable[[Contents, Contents, Contents], bool]


def files(folder: Path) -> Contents:
    """The bytes of each file that readers see. They skip hidden names, and the work of an unfinished job."""
    found = {}
    for file in folder.rglob("*"):
        name = file.relative_to(folder)
        if file.is_file() and not any(part.startswith(".") or part == "_work" for part in name.parts):
            found[str(name)] = _without_times(file)
    return found


def _without_times(file: Path) -> Any:
    if file.name != "zarr.json":
        return file.read_bytes()
    metadata = json.loads(file.read_bytes())
    metadata.get("attributes", {}).get("distimvh", {}).pop("stamp", None)
    return metadata


def _answers(index: Index) -> Contents:
    """Every live row, and some searches, of an index that passes `verify`."""
    index.verify()
    rows = index.get(where="n>=0")
    assert len(rows) == len(index)
    answers = {"rows": rows.to_table().to_pydict()}
    if index.model is None:
        return answers | {"hits": index.search_codes(rows.codes[:5]).to_table().to_pydict()}
    queries = np.eye(5, 8)
    answers["hits"] = index.search(queries).to_table().to_pydict()
    try:
        answers["re-ranked"] = index.search(queries, rerank=len(index)).to_table().to_pydict()
    except SourceChangedError:
        answers["re-ranked"] = {}
    return answers


def outputs(folder: Path) -> Contents:
    """The version and answers of `folder/index` as one entry, if it has been built, and the files beside it."""
    found = {name: data for name, data in files(folder).items() if not name.startswith("index/")}
    try:
        index = Index.open(folder / "index", n_threads=1)
    except NotFoundError:
        return found
    return found | {"index": (index.version, _answers(index))}


def stored_data(folder: Path) -> Contents:
    """The answers of `folder/index` and its files, but not its versions: a vacuum that is resumed commits again."""
    found = files(folder / "index")
    data = {name: found[name] for name in found if not name.startswith(("manifests/", "latest"))}
    data = {name: data[name] for name in data if "/receipts/" not in name}  # On a full disk they go too.
    return data | {"index": _answers(Index.open(folder / "index", n_threads=1))}


def all_or_nothing(before: Contents, now: Contents, after: Contents) -> bool:
    """The whole is as it was, or as the clean run leaves it."""
    return now in (before, after)


def each_by_itself(before: Contents, now: Contents, after: Contents) -> bool:
    """Each entry is as it was, or as the clean run leaves it."""
    return all(now.get(name) in (before.get(name), after.get(name)) for name in before | now | after)


def finished_by(marker: str) -> Rule:
    """For an output of several files: all or nothing while `marker` is there, and only whole files while it is not."""

    def rule(before: Contents, now: Contents, after: Contents) -> bool:
        assert marker in after
        if marker in now:
            return all_or_nothing(before, now, after)
        return all(now[name] in (before.get(name), after.get(name)) for name in now)

    return rule
