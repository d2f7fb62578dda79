import ast
from pathlib import Path

from helpers import python

import distimvh

# A part may import only those on later lines.
LAYERS = """
__init__ __main__
cli
workflows
index hashers
storage
results runners encoding metrics
sources
kernels cache
locations
limits progress digests
errors version
"""
DEPTH = {name: depth for depth, line in enumerate(LAYERS.split("\n")) for name in line.split()}
ROOT = Path(distimvh.__file__).parent


def test_imports_point_down():
    for file in ROOT.rglob("*.py"):
        own = file.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("distimvh."):
                other = node.module.split(".")[1]
                assert other == own or DEPTH[other] > DEPTH[own], f"{file} imports {node.module}"


def test_every_public_name_resolves():
    assert all(getattr(distimvh, name) is not None for name in distimvh.__all__)


def loaded(code, *args):
    return set(python(f"import sys\n{code}\nprint(*sys.modules)", *args).split())


def test_help_imports_nothing_heavy():
    modules = loaded("from distimvh.cli import cli\ncli(['--help'], standalone_mode=False)")
    assert not modules & {"numpy", "numba", "dask", "distributed", "sklearn"}


def test_building_and_searching_import_no_training_code(tmp_path, base, path, hasher):
    hasher.save(tmp_path / "m.npz")
    code = "from distimvh import Index\nIndex.build(*sys.argv[1:]).search(sys.argv[1], rerank=20)"
    assert not loaded(code, base, path, tmp_path / "m.npz") & {"sklearn", "maxflow", "distimvh.hashers", "dask"}
