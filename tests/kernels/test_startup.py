"""The kernel cache: shared by processes that start together, and optional. And what a first query imports."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import flip_bit, python, run

import distimvh
from distimvh.kernels.compiled import FOLDER

DECIDE = """
from distimvh.kernels.duplicates import _decide, decide
import numpy as np
states = decide(np.arange(2), np.array([-1, 0]), np.zeros(2, bool))
print(states.astype(bool).tolist(), _decide.stats.cache_misses.total())
"""
WRITING_FAILS = """
import sys
def refuse(event, arguments):
    is_write = event == "os.mkdir" or (event == "open" and arguments[2] & 3)
    if is_write and str(arguments[0]).startswith(sys.argv[1]):
        raise PermissionError(arguments[0])
sys.addaudithook(refuse)
"""


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    """A cache that two processes have filled at once."""
    folder = tmp_path_factory.mktemp("cache")
    env = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda _: python("import os; os.umask(0o022)" + DECIDE, env=env), range(2)))
    assert all(output.startswith("[True, False]") for output in outputs)
    return folder


def test_processes_that_start_together_leave_a_cache_that_any_user_reads_without_writing(raced):
    """Permissions would not stop root, so the process refuses its own writes."""
    env = os.environ | {"NUMBA_CACHE_DIR": str(raced)}
    assert python(WRITING_FAILS + DECIDE, raced, env=env) == "[True, False] 0\n"
    assert [path.stat().st_mode & 0o777 for path in sorted(raced.rglob("*"))] == [0o755, 0o755, 0o644]


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert python(DECIDE, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file/cache")}) == "[True, False] 1\n"


def test_a_damaged_kernel_is_compiled_again_as_a_phase_on_any_thread(tmp_path, raced):
    shutil.copytree(raced, tmp_path / "cache")
    flip_bit(next((tmp_path / "cache/distimvh" / FOLDER.name).iterdir()))
    code = f"""
from concurrent.futures import ThreadPoolExecutor
from distimvh.cli.display import Report
with Report(as_json=True).active() as report, ThreadPoolExecutor() as pool:
    pool.submit(exec, {DECIDE!r}).result()
    report.finish({{}}, "")
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (json.loads(python(code, env=env).splitlines()[-1])["seconds"] for _ in range(2))
    assert (list(first), list(second)) == (["compile", "total"], ["total"])


@pytest.mark.parametrize("method", ["itq", "nearest"])
def test_a_query_imports_neither_the_compiler_nor_other_slow_modules(tmp_path, base, path, Q, method):
    np.save(tmp_path / "query.npy", Q[:1])
    distimvh.Index.build(base, path, method=method, n_bits=24, items={"id": np.arange(1500)}).search(Q[:1])
    code = "import sys\nfrom distimvh.cli import cli\ncli(sys.argv[1:], standalone_mode=False)\nprint(*sys.modules)"
    modules = set(python(code, "search", path, tmp_path / "query.npy").splitlines()[-1].split())
    assert "numba" in modules
    assert not modules & {"numba.np.arraymath", "scipy.special", "scipy.linalg", "pandas", "sklearn", "zarr", "dask"}


def test_version():
    assert distimvh.__version__ in run("--version").stdout
