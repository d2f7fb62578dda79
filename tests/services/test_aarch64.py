"""The kernels and the stored files on an emulated Arm CPU."""

import pytest
from debian import output_of
from environments import CHECKOUT, aarch64_python

FILES = "tests/storage/test_stored_files.py", "tests/kernels/test_scan.py", "tests/kernels/test_nearest_kernels.py"
LEFT_OUT = "ties_go_to_the_lower_row or threads_split or 4096 or on_every_cpu"  # The largest, and that of x86 CPUs.


@pytest.fixture(scope="module")
def python(services_folder):
    return aarch64_python(services_folder / "aarch64")


def test_the_emulated_python_is_for_arm(python):
    assert output_of(*python, "-c", "import platform; print(platform.machine())") == "aarch64\n"


def test_the_kernels_and_the_stored_files(python, tmp_path):
    options = "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path, "-k", f"not ({LEFT_OUT})"
    summary = output_of(*python, "-m", "pytest", *options, *FILES, cwd=CHECKOUT).splitlines()[-1]
    print(summary)
    assert " passed" in summary and "skipped" not in summary
