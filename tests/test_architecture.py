import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from helpers import python

import distimvh
from distimvh.hashers.methods import METHODS

# In each table, a part may import only those on later lines.
LAYERS = {
    "distimvh": """
        __init__ __main__
        cli
        demo cleaning neighbors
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
        errors version notebook
    """,
    "distimvh.index": """
        __init__ upkeep
        write search pickling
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
    "job_records": "results",
    "manifests": "storage",
    "readings": "storage",
    "text_layouts": "storage",
    "proof": "index.originals",
    "parts": "index.originals",
    "originals": "index.originals",
    "folders": "index.write",
    "baseline": "index.write",
}
MIGRATE_ENTRY_POINTS = {
    "manifests": {"upgraded_manifest", "warn_of_upgrade", "lacks_digests", "with_all_digests"},
    "readings": {"upgraded_batch", "with_older_layout"},
    "parts": {"parts_in_folder"},
    "originals": {"Recovery"},
    "folders": {"BatchSplitter"},
    "baseline": {"baseline_of"},
    "job_records": {"old_markers"},
}
OLD_FORMAT_WORDS = re.compile(
    r"formats?[ _-][12]\b|(first|earlier|last)[ _]release|older[ _]?(format|batch|folder|part|reading)"
    r"|\.digests_from|digests_from=|batch\.stamp|(manifest|base|self)\.format *[<>=!]=? *[\dN]|_of_curve",
    re.IGNORECASE,
)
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


# The kinds themselves, what upgrades their files, and the training, encoding and kernels that serve each of them.
MAY_KNOW_A_KIND = tuple(f"distimvh.{name}." for name in ("index.kinds", "migrate", "hashers", "encoding", "kernels"))
KIND_MODULES = re.compile(
    r"distimvh\.(index\.kinds\.(ivf|cells|hamming|partitioned)|kernels\.(ivf|cells)"
    r"|encoding\.(quantiser|centroids|probing)|hashers\.(nearest|imh\.cells))\b"
)
KIND_IDENTIFIERS = re.compile(
    r"(?i:layer|by_cell|(cell|list)_?file|record_bytes)|(coder|quantiser)\W+(n_cells|features)|\wKind$"
)
KIND_FILES = re.compile(r"cells/|layer\.json|^records$")
KIND_NAMES = {*METHODS, "ivf", "cells", "offsets"}


def knowledge_of_kinds(file):
    """What a file imports from a kind, the names that it has for a kind's storage, and its tests of a method's name."""
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Import() | ast.ImportFrom():
                package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from filter(KIND_MODULES.match, (package + name.name for name in node.names))
            case ast.Constant(value=str(text)) if KIND_FILES.search(text):
                yield text
            case ast.Compare() | ast.MatchValue() if any(map(is_kind_name, compared_values(node))):
                yield ast.unparse(node)
            case ast.Attribute() if KIND_IDENTIFIERS.search(ast.unparse(node)):
                yield node.attr
        for name in (getattr(node, field, None) for field in ("id", "name", "arg")):
            if isinstance(name, str) and KIND_IDENTIFIERS.search(name):
                yield name


def compared_values(node):
    if isinstance(node, ast.MatchValue):
        return [node.value]
    is_lookup = isinstance(node.ops[0], ast.In | ast.NotIn) and not hasattr(node.comparators[0], "elts")
    operands = [] if is_lookup else [node.left, *node.comparators]  # Such as a column's name among a shard's files.
    return [value for operand in operands for value in getattr(operand, "elts", [operand])]


def is_kind_name(node):
    if isinstance(node, ast.Constant):
        return node.value in KIND_NAMES
    return ast.unparse(node).rpartition(".")[2] in ("DEFAULT_METHOD", "NEAREST")


def test_only_the_kinds_know_how_a_kind_is_stored():
    outside = {module: file for module, file in FILES.items() if not module.startswith(MAY_KNOW_A_KIND)}
    knowing = {module: found for module, file in outside.items() if (found := set(knowledge_of_kinds(file)))}
    assert not knowing, f"{len(knowing)} files: {knowing}"


@pytest.mark.parametrize(
    "code",
    [
        "from distimvh.index.kinds.ivf.storage import layers",
        "from distimvh.index.kinds import cells",
        "isinstance(kind, IvfKind)",
        "snapshot.layers",
        "kind.encoder().n_cells",
        "root / f'cells/{name}'",
        "columns.pop('records')",
        "model.method != DEFAULT_METHOD",
        "method in ('itq', 'imh-cells')",
        "match method:\n case 'nearest': pass",
    ],
)
def test_knowledge_of_a_kind_is_noticed(code, tmp_path):
    (tmp_path / "module.py").write_text(code)
    assert list(knowledge_of_kinds(tmp_path / "module.py"))


def knowledge_of_old_formats(file):
    """The words by which a file speaks of an old format, and what it imports from migrate/ beyond the entry points."""
    text = file.read_text()
    found = [match[0] for match in OLD_FORMAT_WORDS.finditer(text)]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            found += [name.name for name in node.names if name.name.startswith("distimvh.migrate")]
        elif isinstance(node, ast.ImportFrom):
            for name in node.names:
                if f"{node.module}.{name.name}".startswith("distimvh.migrate"):
                    allowed = MIGRATE_ENTRY_POINTS.get(node.module.removeprefix("distimvh.migrate."), ())
                    found += [] if name.name in allowed else [name.name]
    return found


def test_only_migrate_knows_an_older_format():
    outside = {module: file for module, file in FILES.items() if not module.startswith("distimvh.migrate.")}
    knowing = {module: found for module, file in outside.items() if (found := knowledge_of_old_formats(file))}
    assert not knowing, f"{len(knowing)} files: {knowing}"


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
