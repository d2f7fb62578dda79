"""The kernel cache: shared by processes that start together, and optional."""

import os
from concurrent.futures import ThreadPoolExecutor

from helpers import python, run

import distimvh

SEARCH = """
import numpy as np, distimvh
from distimvh.kernels.hamming.topk import sort_hits
codes = np.arange(9, dtype=np.uint8)[:, None]
print(distimvh.hamming_search(codes, codes[7], 1).rows.item(), sum(sort_hits.stats.cache_misses.values()))
"""


def test_processes_that_start_together_leave_a_cache_that_works(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with ThreadPoolExecutor(3) as pool:
        assert {output[0] for output in pool.map(lambda _: python(SEARCH, env=env), range(3))} == {"7"}
    assert python(SEARCH, env=env) == "7 0\n"


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert python(SEARCH, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file/cache")}) == "7 1\n"


def test_version():
    assert distimvh.__version__ in run("--version").stdout
