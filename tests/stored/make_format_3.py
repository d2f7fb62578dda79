"""Write `format-3`: the models and indexes of `make_format_2` in today's format, and a sample of all that it adds.

    PYTHONPATH=tests python tests/stored/make_format_3.py

A folder that a release has shipped is never regenerated. Each archive in `features` holds `index` and its sources,
which are recorded under /proc/self/cwd, and `queries.npy`.
"""

import base64
import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from stored import make_format_2 as format_2

from distimvh import Index, load_model, make_hasher, open_vectors
from distimvh.encoding.model import ONLY_VIEW, Model
from distimvh.encoding.quantiser import Quantiser
from distimvh.kernels.ivf.rotate import n_rounds

FOLDER, HERE, K = Path(__file__).parent / "format-3", format_2.HERE, 5


def rows(n_rows, dim):
    """Bytes that spread mostly along four directions. Also writes ten more as the queries."""
    rng = np.random.default_rng(0)
    values = rng.normal(0, 12, (n_rows + 10, 4)) @ rng.standard_normal((4, dim)) + rng.normal(
        128, 2, (n_rows + 10, dim)
    )
    values = values.clip(0, 255).astype(np.uint8)
    np.save("queries.npy", values[n_rows:])
    return values[:n_rows]


def saved(n_rows, dim):
    np.save("vectors.npy", rows(n_rows, dim))
    return HERE / "vectors.npy"


def leading_axes():
    source, hasher = saved(700, 40), make_hasher("nearest", None, random_state=0)
    hasher._n_axes = 16
    return Index.build(source, "index", hasher.fit(source))


def two_levels():
    index = Index.build(saved(4000, 6), "index", n_anchors=1500)
    assert index.model._encoder(None).parent_sizes is not None
    return index


def many_lists():
    """The centroids form a grid, so that they compress."""
    centroids = np.indices((17,) * 4, np.int8).reshape(4, -1).T[::-1] - 8
    steps, signs = np.full(len(centroids), 1 / 16), np.ones((n_rounds(4), 4))
    quantiser = Quantiser("l2", 32, 1 / 64, np.full(4, 2.0), signs, np.ascontiguousarray(centroids), steps)
    index = Index.build(saved(60, 4), "index", Model({ONLY_VIEW: quantiser}, "nearest", {}))
    assert index.get(rows=range(60)).cells.max() > 65_535
    return index


def named_dimensions_in_utf_16():
    lines = [f"é{n},{','.join(map(str, row))}" for n, row in enumerate(rows(60, 4))]
    Path("table.csv").write_text("\n".join(["id,red,green,blue,grey", *lines]), "utf-16")
    return Index.build(HERE / "table.csv", "index", encoding="utf-16")


def nested_base64():
    cells = [base64.b64encode(row.tobytes()).decode() for row in rows(60, 8).astype("<f4")]
    replies = [{"custom_id": f"r{n}", "body": {"data": [{"embedding": cell}]}} for n, cell in enumerate(cells)]
    Path("replies.jsonl").write_text("\n".join(map(json.dumps, replies)))
    return Index.build(open_vectors(f"{HERE}/replies.jsonl:body.data.0.embedding", format="float32"), "index")


def items_without_ids():
    return Index.build(saved(60, 8), "index", items={"kind": ["cat", "dog"] * 30, "tags": [["a"], ["a", "b"]] * 30})


def restored():
    index = Index.build(saved(60, 8), "index", items=format_2.items(0, 60))
    index.delete(ids=["003"])
    index.add(np.load("queries.npy"), items=format_2.items(55, 65), upsert=True)
    index.restore(2)
    return index


def ip_of_one_length():
    directions = rows(60, 8) - 128.0
    np.save("vectors.npy", (3 * directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.float32))
    return Index.build(HERE / "vectors.npy", "index", method="itq", n_bits=16, metric="ip")


FEATURES = (
    leading_axes,
    two_levels,
    many_lists,
    named_dimensions_in_utf_16,
    nested_base64,
    items_without_ids,
    restored,
    ip_of_one_length,
)


def ask(index):
    """What an index in the current folder holds, and its hits. The exact ones need the sources that it recorded."""
    exact = index.search("queries.npy", K, rerank=len(index))
    answers = {"size": len(index), "exact": exact.rows.tolist(), "hits": index.search("queries.npy", K).rows.tolist()}
    answers["rows"] = index.get(rows=[0, 1, 59]).to_table().to_pydict()
    return json.loads(json.dumps(answers, default=bytes.hex))


def write_feature(folder, build):
    """Returns its answers."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        answers = ask(build())
        format_2.check_no_local_path(Path(scratch, "index"))
        shutil.make_archive(folder / "features" / build.__name__, "gztar", ".")
    return answers


def write_folder(folder):
    format_2.write_folder(folder)
    answers, data = json.loads((folder / "answers.json").read_text()), format_2.make_data()
    answers["indexes"]["imh"] = format_2.write_index(folder, "imh", load_model(folder / "imh.npz"), data)
    answers["features"] = {build.__name__: write_feature(folder, build) for build in FEATURES}
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    format_2.make_once(FOLDER, write_folder)
