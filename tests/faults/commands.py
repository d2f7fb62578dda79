"""Every command that writes, in each of its forms, with the small inputs and the earlier steps that it needs.

The inputs lie in the current folder, and all that a command writes lies in `out`.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.faults.contents import (
    Contents,
    Rule,
    all_or_nothing,
    each_by_itself,
    files,
    finished_by,
    outputs,
    stored_data,
)

OUT = Path("out")


@dataclass(frozen=True)
class Command:
    """A command line, after the lines and functions in `given`. What `observe` sees after a fault must pass `rule`."""

    line: str
    given: tuple[str | Callable[[], object], ...] = ()
    rule: Rule = all_or_nothing
    observe: Callable[[Path], Contents] = outputs
    is_repeatable: bool = True  # Whether it may be run again once it has done all its work.


def _write_items(name: str, start: int, stop: int, *, with_color: bool = False) -> None:
    header, color = ("id,n,color", ",red") if with_color else ("id,n", "")
    Path(name).write_text("\n".join([header, *(f"item {n},{n}{color}" for n in range(start, stop))]))


def write_inputs() -> None:
    """400 vectors and codes, of which the last 20 copy the first, and 100 more to add."""
    vectors = np.random.default_rng(0).standard_normal((650, 8), np.float32)
    vectors[380:400] = vectors[:20]
    Path("inbox").mkdir()
    arrays = {
        "a": vectors[:400],
        "b": vectors[400:500],
        "codes": vectors[:400].view(np.uint8)[:, :8],
        "more-codes": vectors[400:500].view(np.uint8)[:, :8],
        "inbox/1": vectors[500:550],
        "inbox/2": vectors[550:600],
        "arriving": vectors[600:],
    }
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    _write_items("a.csv", 0, 400)
    _write_items("b.csv", 400, 500)
    _write_items("overlapping.csv", 350, 450)
    _write_items("colored.csv", 400, 500, with_color=True)
    _write_items("inbox.csv", 500, 600)
    _write_items("later-inbox.csv", 550, 650)
    Path("gone.txt").write_text("item 7\nitem 300\n")
    np.save("gone.npy", [7, 300])


def _change_inbox() -> None:
    Path("inbox/1.npy").unlink()
    shutil.copy("arriving.npy", "inbox/3.npy")


def _move_source() -> None:
    Path("a.npy").rename("moved.npy")


def _damage() -> None:
    """Empty the first file of codes or cells, and remove the others."""
    patterns = "segments/*/codes/c/*/0", "segments/*/cells/c/*", "cells/*/0"
    first, *others = (file for pattern in patterns for file in sorted((OUT / "index").glob(pattern)))
    first.write_bytes(b"")
    for file in others:
        file.unlink()


_ITQ = "build a.npy out/index --method itq --bits 16 --items a.csv --shard-rows 200"
_CELLS = "build a.npy out/index --method imh-cells --bits 16 --items a.csv --shard-rows 200"
_FINE = "build a.npy out/index --method imh --bits 16 --set n_anchors=40 --items a.csv --shard-rows 200"
_NEAREST = "build a.npy out/index --items a.csv --shard-rows 200"
_PACKED = "build codes.npy out/index --packed --items a.csv --shard-rows 200"
_ADD = "add out/index b.npy --items b.csv"
_ADD_FOLDER = "add out/index inbox --items inbox.csv"
_DELETE = "delete out/index --ids gone.txt --missing-ok"
_COMPACT = "compact out/index"
_TRAIN = "train a.npy --method itq --bits 24 -o out/model.npz"
_FOLDER = finished_by("parts/_SUCCESS")


def life(method: str) -> list[Command]:
    """The changes whose files depend on the kind of index."""
    build = {"itq": _ITQ, "imh": _FINE, "imh-cells": _CELLS, "nearest": _NEAREST}[method]
    return [
        Command(build),
        Command(_ADD, (build,)),
        Command("add out/index b.npy --items overlapping.csv --upsert", (build,)),
        Command("add out/index inbox --items later-inbox.csv --sync", (build, _ADD_FOLDER, _change_inbox)),
        Command(_DELETE, (build,)),
        Command("retrain out/index --bits 32", (build, _DELETE)),
        Command(_COMPACT, (build, _ADD, _DELETE)),
        Command("vacuum out/index --older-than 0s", (build, _DELETE, _COMPACT), each_by_itself, stored_data),
        Command("verify out/index --repair", (build, _damage), each_by_itself, files),
    ]


CHANGES = [
    *life("itq"),
    *life("imh"),
    *life("imh-cells"),
    *life("nearest"),
    Command(_PACKED),
    Command("build a.npy out/index --model out/model.npz --items a.csv --overwrite", (_ITQ, _TRAIN)),
    Command("add out/index more-codes.npy --packed --items b.csv", (_PACKED,)),
    Command("add out/index b.npy --items colored.csv", (_ITQ,)),
    Command("delete out/index --where n<50 --missing-ok", (_ITQ,)),
    Command("delete out/index --rows gone.npy --missing-ok", (_PACKED,)),
    Command("restore out/index 2", (_NEAREST, _DELETE, _ADD, _COMPACT)),
    Command("relink out/index moved.npy", (_ITQ, _move_source)),
    Command("duplicates out/index --radius 0 --delete", (_PACKED,)),
    Command(
        "duplicates out/index --max-distance 0.01 --delete -o out/dropped.csv",
        (_NEAREST,),
        each_by_itself,
        is_repeatable=False,
    ),
]

OUTPUTS = [
    Command("convert a.npy out/a.zarr"),
    Command(
        "convert b.npy out/a.zarr --compress --overwrite",
        ("convert a.npy out/a.zarr",),
        finished_by("a.zarr/zarr.json"),
    ),
    Command(_TRAIN),
    Command(f"{_TRAIN} --seed 1 --overwrite", (_TRAIN,)),
    Command("export out/index out/codes.parquet", (_NEAREST,)),
    Command("export out/index out/codes.npy", (_ITQ, _DELETE), finished_by("codes.npy")),
    Command(
        "export out/index out/codes.npy --overwrite",
        (_ITQ, "export out/index out/codes.npy", _DELETE),
        finished_by("codes.npy"),
    ),
    *(Command(f"search out/index b.npy -o out/hits.{kind}", (_ITQ,)) for kind in ("csv", "jsonl", "npz", "ivecs")),
    Command(
        "search out/index b.npy -o out/hits.parquet --overwrite",
        (_NEAREST, "search out/index a.npy -o out/hits.parquet"),
    ),
    Command("search out/index codes.npy --packed --radius 1 -o out/hits.csv", (_PACKED,)),
    Command("search out/index b.npy -o out/parts/", (_NEAREST,), _FOLDER),
    Command("search out/index b.npy -o out/parts/ --overwrite", (_ITQ, "graph out/index -o out/parts/"), _FOLDER),
    Command("graph out/index -k 3 -o out/graph.parquet", (_NEAREST,)),
    Command("graph out/index -k 3 -o out/parts/", (_NEAREST,), _FOLDER),
    Command("duplicates out/index --max-distance 0.01 -o out/dropped.parquet", (_NEAREST,)),
    Command("duplicates out/index --max-distance 0.01 -o out/parts/", (_NEAREST,), _FOLDER),
    Command("duplicates out/index --radius 0 -o out/parts/", (_PACKED,), _FOLDER),
    Command("export out/index out/parts/ --vectors", (_NEAREST,), _FOLDER),
    Command("clean a.npy out/parts/ --max-distance 0.01 --items a.csv --keep-highest n", (), _FOLDER),
    Command("outliers out/index -o out/parts/", (_NEAREST,), _FOLDER),
    Command("classify out/index --label n -o out/parts/", (_NEAREST,), _FOLDER),
    Command("cluster out/index -k 5 -o out/parts/", (_NEAREST,), _FOLDER),
    Command("sample out/index -n 20 -o out/parts/", (_NEAREST,), _FOLDER),
]
