import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from helpers import python

import distimvh

# In each table, a part may import only those on later lines.
LAYERS = {
    "distimvh": """
        __init__ __main__
        cli
        demo
        api
        workflows
        jobs
        index hashers
        storage
        results runners encoding metrics
        sources
        kernels cache
        locations
        resources limits progress digests ranges
        errors version
    """,
    "distimvh.index": """
        __init__ upkeep
        write search
        handle
        originals
        kinds
        rows candidates
        rounds
    """,
}
# Each module of migrate/ lies at the height of the part that it serves.
MIGRATE = {
    "__init__": "storage",
    "manifests": "storage",
    "readings": "storage",
    "proof": "index.originals",
    "parts": "index.originals",
    "originals": "index.originals",
    "folders": "index.write",
    "baseline": "index.write",
}
ROOT = Path(distimvh.__file__).parent
FILES = {".".join(file.relative_to(ROOT.parent).with_suffix("").parts): file for file in ROOT.rglob("*.py")}


def imports(module):
    """Late imports and those for type checking count too."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("distimvh."):
            for name in node.names:
                candidates = f"{node.module}.{name.name}", node.module, f"{node.module}.__init__"
                yield next(candidate for candidate in candidates if candidate in FILES)


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_down(package):
    depth = {name: number for number, line in enumerate(LAYERS[package].split("\n")) for name in line.split()}
    places = {name: name for name in FILES}
    places |= {f"distimvh.migrate.{name}": f"distimvh.{served}" for name, served in MIGRATE.items()}
    inside = {name: place for name, place in places.items() if place.startswith(f"{package}.")}
    part = {name: place.removeprefix(f"{package}.").split(".")[0] for name, place in inside.items()}
    for module, own in part.items():
        for other in imports(module):
            assert part.get(other, own) == own or depth[part[other]] > depth[own], f"{module} imports {other}"


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(imports(module)) - {module} for module in FILES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


def test_only_the_spaces_ask_which_kind_an_index_is():
    users = ("distimvh.index.", "distimvh.api", "distimvh.cli.", "distimvh.storage.", "distimvh.workflows.")
    for module, file in FILES.items():
        if module.startswith(users) and not module.startswith("distimvh.index.kinds."):
            assert not re.search(r'\bn_cells|CellsKind|HammingKind|== "(imh-)?cells"', file.read_text()), module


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
