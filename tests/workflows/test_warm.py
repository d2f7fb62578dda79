"""After `warm`, nothing compiles. It is checked in a fresh process, which holds no kernel that another test loaded."""

import json
import sys
from pathlib import Path

import numpy as np
from helpers import blobs, python, random_codes, run

from distimvh.kernels import compiled, jit

COMMANDS = """
build f4.npy itq --method itq --bits 16 --items items.csv --shard-rows 200
build u1.npy long --method lsh --bits 1100 --metric cosine
build f8.npy imh --method imh-le --bits 8 --set n_anchors=40
build f2.npy cells --method imh-cells --metric cosine --items items.csv
build f4.npy near --items items.csv --shard-rows 200
build u1.npy near-ip --metric ip --bits 40
build codes.npy codes --packed --items items.csv
train --view a=f4.npy --view b=f8.npy --method imvh-paper --bits 4 --labels labels.csv --sample 60 -o views.npz
build f4.npy views --model views.npz --view a
search views few.npy --view b --rerank 20
search itq few.npy --rerank 300 -k 300
search itq f8.npy --per year --rerank 20
search itq few.npy --radius 2 --where year=3
search long u1.npy --rerank 20
search imh --like-row 3
search codes --like 3 --per year
search codes codes.npy --packed --radius 1
search cells few.npy --per year --where year>1
search cells --like 3 --rerank 20
search near f2.npy --where year=3
search near few.npy --per year --rerank 20
search near --like 3 -k 300 --probes 2
search near-ip few.npy --recall 0.99
search near few.npy --max-distance 3
graph near -k 3 -o graph.npz
duplicates near --max-distance 3 -o near.csv
duplicates codes --radius 2 -o codes.csv
evaluate itq f4.npy --labels labels.csv --query-labels labels.csv
evaluate near few.npy
delete near --where year=2
add near-ip few.npy
compact near
search near few.npy
verify near
"""


def signatures():
    return {
        f"{kernel.__module__}.{kernel.__name__}": sorted(map(str, kernel.signatures)) for kernel in list(jit.KERNELS)
    }


def warm_and_work():
    """Print the signatures of every kernel in the package after `warm`, and after the commands."""
    for file in Path(jit.__file__).parent.rglob("[!_]*.py"):
        __import__(".".join(file.relative_to(Path(jit.__file__).parents[2]).with_suffix("").parts))
    X, labels = blobs(400, 20)
    for kind in ("f2", "f4", "f8", "u1"):
        np.save(kind, (np.abs(X) * (20 if kind == "u1" else 1)).astype(kind))
    np.save("few", X[:3])
    np.save("codes", random_codes(400, 64))
    Path("labels.csv").write_text("label\n" + "".join(f"{label}\n" for label in labels))
    Path("items.csv").write_text("id,year\n" + "".join(f"{row},{row % 7}\n" for row in range(400)))
    run("warm")
    warmed = signatures()
    for command in COMMANDS.strip().splitlines():
        run(*command.split())
    print(json.dumps([warmed, signatures()]))


def test_warm_compiles_every_kernel_and_commands_add_no_signature(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = f"import sys; sys.path[:0] = {sys.path!r}; import {__name__} as test; test.warm_and_work()"
    warmed, after = json.loads(python(code))
    is_unused_on_this_cpu = {
        "distimvh.kernels.hamming.slices.scan_slices": jit.VECTOR_POPCOUNT,
        "distimvh.kernels.encode.integer_signs._estimate": not jit.AVX2,
        "distimvh.kernels.encode.shortlist._encode": not (jit.AVX2 or jit.ARM_DOT),
    }
    assert len(warmed) > 30
    assert [name for name, found in warmed.items() if not found and not is_unused_on_this_cpu.get(name)] == []
    assert after == warmed


def test_warm_fails_if_the_kernels_are_not_saved(tmp_path, monkeypatch):
    assert "holds all" in run("warm").stdout
    monkeypatch.setattr(compiled, "FOLDER", tmp_path)
    assert "kernels could not be saved; set NUMBA_CACHE_DIR" in run("warm", code=1).stderr
