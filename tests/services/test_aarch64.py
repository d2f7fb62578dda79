"""The kernels and the stored files on an emulated Arm CPU."""

import os

import first_stage_twins
import pytest
from debian import output_of
from environments import CHECKOUT, aarch64_python

FILES = "tests/storage/test_stored_files.py", "tests/kernels/test_scan.py", "tests/kernels/test_nearest_kernels.py"
LEFT_OUT = "ties_go_to_the_lower_row or threads_split or 4096 or on_every_cpu or own_instruction"  # Large, or for x86.
# LLVM reads the CPU from /proc/cpuinfo, which under qemu is the host's. These are what it finds on a real one.
NEOVERSE = os.environ | {"NUMBA_CPU_NAME": "neoverse-n1", "NUMBA_CPU_FEATURES": "+neon,+fp-armv8,+crc,+lse"}
FIRST_STAGE = """
from tests import first_stage_twins as twins
print(twins.checked_digest(), twins.first_stage_assembly().count("sdot"))
"""


@pytest.fixture(scope="module")
def python(services_folder):
    return aarch64_python(services_folder / "aarch64")


def test_the_emulated_python_is_for_arm(python):
    assert output_of(*python, "-c", "import platform; print(platform.machine())") == "aarch64\n"


def test_the_first_stage_uses_the_dot_product_and_gives_this_cpus_ranks(python):
    digest, n_instructions = output_of(*python, "-c", FIRST_STAGE, cwd=CHECKOUT, env=NEOVERSE).split()
    assert digest == first_stage_twins.checked_digest() and int(n_instructions) > 0


def test_the_kernels_and_the_stored_files(python, tmp_path):
    options = "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path, "-k", f"not ({LEFT_OUT})"
    summary = output_of(*python, "-m", "pytest", *options, *FILES, cwd=CHECKOUT, env=NEOVERSE).splitlines()[-1]
    print(summary)
    assert " passed" in summary and "skipped" not in summary
