"""Benchmarks may import from the tests, and never the other way. What the suite does not run still finds its names."""

import ast
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imports(folder):
    """The file, the module and the name, or None, of each import in a folder's code, at any depth."""
    for file in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file, node.module or "", alias.name) for alias in node.names)


def exists(module, name):
    try:
        found = import_module(module)
        if name and not hasattr(found, name):
            import_module(f"{module}.{name}")
    except ModuleNotFoundError:
        return False
    return True


def test_no_test_imports_a_benchmark():
    assert [file for file, module, _ in imports("tests") if module.split(".")[0] == "benchmarks"] == []


def test_the_benchmarks_and_the_tests_of_services_import_only_what_exists():
    found = [*imports("benchmarks"), *imports("tests/services")]
    ours = [(file, module, name) for file, module, name in found if module.split(".")[0] in ("distimvh", "tests")]
    assert ours and [(file, module, name) for file, module, name in ours if not exists(module, name)] == []
