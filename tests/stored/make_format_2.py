"""Write `format-2`: a small model of every kind, an index of every kind that has lived, and their answers.

    python tests/stored/make_format_2.py

A folder that a release has shipped is never regenerated: it proves that later releases read what that one wrote.
The test makes its sources and asks its questions with the functions here, so those must keep their meaning too.

An index records its sources by absolute path. Here they are named through /proc/self/cwd, so no stored file holds a
path of the machine that wrote it. Each index is an archive, since it has many small files.
"""

import json
import logging
import shutil
import sys
import tempfile
import warnings
import zlib
from contextlib import chdir
from pathlib import Path

import numpy as np

from distimvh import DistimvhWarning, Index, load_model, train
from distimvh.hashers.methods import METHODS

FOLDER = Path(__file__).parent / "format-2"
HERE = Path("/proc/self/cwd")
N_BUILT, N_IN_PARTS, N_INDEXED = 120, 160, 200  # Where the rows of the build, of the folder and of the adds end.
_INDEXES = ("itq", "packed", "imvh-linear", "imh-cells", "imh-cells-cosine", "nearest", "nearest-cosine", "nearest-ip")
_TWO_VIEWS = ("imvh", "imvh-paper", "cca-itq", "cvh", "cmssh", "crh", "pdh")


def make_data():
    """Rows of four classes in two views: 8 values of either sign, and 56 skewed counts. Ten serve as queries."""
    rng = np.random.default_rng(0)
    labels = np.arange(N_INDEXED + 10) % 4
    image = 2 * rng.standard_normal((4, 8))[labels] + rng.standard_normal((len(labels), 8))
    text = rng.poisson(np.exp(image @ rng.standard_normal((8, 56)) / 8)) ** 2
    image[30:33], text[30:33] = image[2], text[2]
    return {"image": image.astype(np.float32), "text": text.astype(np.float32), "labels": labels}


def train_models(data):
    """By name: a model of each method, and one for each stage of an encoder that those leave out."""
    image, text, labels = (data[name][:N_BUILT] for name in ("image", "text", "labels"))
    views = {"image": image, "text": text}
    models = {}
    for method in METHODS:
        if method in _TWO_VIEWS:
            models[method] = train(views, method, 12, labels=None if method in ("pdh", "cca-itq") else labels)
        elif method in ("agh", "imh", "imh-le", "imh-tsne"):
            models[method] = train(image, method, 12, n_anchors=24)
        else:
            models[method] = train(image, method, {"nearest": None, "pcah": 7}.get(method, 12))
    return models | {
        "nearest-cosine": train(image, "nearest", 32, metric="cosine"),
        "nearest-ip": train(image, "nearest", 20, metric="ip"),
        "imh-cells-cosine": train(image, "imh-cells", 16, metric="cosine"),
        "imh-projected": train(text, "imh", 12, n_anchors=24),
        "itq-cosine": train(image, "itq", 12, metric="cosine"),
        "imvh-linear": train(views, "imvh", 12, labels=labels, features="linear"),
        "imvh-one-view": train(image, "imvh", 12, labels=labels),
        "imvh-pairs": train(views, "imvh", 12, features="kernel"),
        "imvh-pairs-linear": train(views, "imvh", 12, features="linear"),
    }


def recorded_codes(name, model, data):
    """By view: the codes of 40 rows, in hexadecimal."""
    only_view = data["text" if name == "imh-projected" else "image"]
    return {view: model.encode(data.get(view, only_view)[100:140], view).tobytes().hex() for view in model.views}


def rows_for(name, data):
    """What the index of this name holds: vectors, or for `packed` three of their bytes as codes."""
    return data["image"].view(np.uint8)[:, :3].copy() if name == "packed" else data["image"]


def write_sources(folder, rows):
    """The file of the build, and a folder of so many parts that their record fills a page of a ledger."""
    np.save(folder / "built.npy", rows[:N_BUILT])
    (folder / "parts").mkdir()
    for start in range(N_BUILT, N_IN_PARTS, 2):
        np.save(folder / f"parts/{start}.npy", rows[start : start + 2])


def items(start, stop):
    return {"id": [f"{n:03}" for n in range(start, stop)], "year": [2000 + n % 25 for n in range(start, stop)]}


def live(name, model, rows, metric):
    """Build an index in the current folder, and change it in each way that leaves a trace in its files."""
    write_sources(HERE, rows)
    options = {"items": items(0, N_BUILT), "shard_rows": 40}
    if model is None:
        index = Index.from_codes(HERE / "built.npy", "index", **options)
    else:
        view = "image" if len(model.views) > 1 else None
        index = Index.build(HERE / "built.npy", "index", model, view=view, metric=metric, **options)
    index.add(HERE / "parts", items=items(N_BUILT, N_IN_PARTS))
    index.delete(ids=items(44, 64)["id"])
    index.delete(rows=[100])
    index.compact(min_deleted=0.1)
    index.vacuum(0)
    step = 1 if name == "nearest" else 20  # Forty adds fill a page of the ledgers of segments and of layers too.
    for start in range(N_IN_PARTS, N_INDEXED, step):
        colored = items(start, start + step) | {"color": ["red"] * step}
        index.add(rows[start : start + step], items=colored, batch=f"from {start}")
    index.delete(where="year=2007")
    return index


def added_arrays(name, rows):
    """The rows that came from memory, as each add took them."""
    return np.split(rows[N_IN_PARTS:N_INDEXED], 40 if name == "nearest" else 2)


def ask(name, index, data):
    """The answers of an index to each kind of question that it takes, as columns."""
    queries = rows_for(name, data)[N_INDEXED : N_INDEXED + 3]
    search = index.search_codes if name == "packed" else index.search
    found = {
        "rows": index.get(rows=[0, 43, 64, 101, 130, 199]),
        "nearest": search(queries, 4, columns=["year", "color"]),
        "filtered": search(queries, 4, where="year>2010"),
        "filtered by the later column": search(queries, 4, where="color=red"),
    }
    if name != "packed":
        found["reranked"] = index.search(queries, 4, rerank=30)
    if name == "imvh-linear":
        found["across views"] = index.search(data["text"][-3:], 4, view="text", rerank=30)
    if name == "itq":
        found["within"] = index.within(queries, 1)
    answers = {question: answer.to_table().to_pydict() for question, answer in found.items()}
    if name == "nearest":
        answers["duplicates"] = index.duplicates(0.001).to_pydict()
    return json.loads(json.dumps(answers, default=bytes.hex))


def check_no_local_path(index_folder):
    """Refuse an index that names the folder in which it was made, even in a compressed page."""
    for file in index_folder.rglob("*"):
        if file.is_file():
            content = zlib.decompress(file.read_bytes()) if file.parent.name == "ledgers" else file.read_bytes()
            assert index_folder.parent.name.encode() not in content, f"{file} holds a path of this machine"


def write_index(folder, name, model, data):
    """Returns its answers."""
    metric = next((metric for metric in ("cosine", "ip") if name.endswith(f"-{metric}")), "l2")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        index = live(name, model, rows_for(name, data), metric)
        answers = ask(name, index, data)
        check_no_local_path(Path(scratch, "index"))
        shutil.make_archive(folder / f"{name}.idx", "gztar", "index")
    return answers


def write_folder(folder):
    data, answers = make_data(), {"models": {}, "indexes": {}}
    np.savez_compressed(folder / "data.npz", **data)
    models = train_models(data)
    for name, model in models.items():
        model.save(folder / f"{name}.npz")
        answers["models"][name] = recorded_codes(name, load_model(folder / f"{name}.npz"), data)
    for name in _INDEXES:
        answers["indexes"][name] = write_index(folder, name, models.get(name), data)
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")


def make_once(folder, write):
    """Have `write` fill a new folder, which appears whole or not at all."""
    if folder.exists():
        sys.exit(f"{folder} exists. A released folder is never regenerated; add another for a new format.")
    logging.disable()
    warnings.simplefilter("ignore", DistimvhWarning)  # So few rows train some methods badly, which does no harm here.
    with tempfile.TemporaryDirectory() as staging:
        (made := Path(staging, folder.name)).mkdir()
        write(made)
        shutil.move(made, folder)


if __name__ == "__main__":
    make_once(FOLDER, write_folder)
