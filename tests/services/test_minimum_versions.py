"""The package works with Python and every dependency at the minimum that pyproject.toml declares."""

import json
from pathlib import Path

import pytest
from debian import output_of
from environments import DEPENDENCIES, minimum_of, oldest_python, seeing_the_checkout
from packaging.version import Version

VERSIONS = "import json, sys, importlib.metadata as m; print(json.dumps([m.version(name) for name in sys.argv[1:]]))"


@pytest.fixture(scope="module")
def python(services_folder):
    return oldest_python(services_folder / "minimum")


def test_every_dependency_is_at_its_minimum(python):
    found = json.loads(output_of(python, "-c", VERSIONS, *(requirement.name for requirement in DEPENDENCIES)))
    assert list(map(Version, found)) == [Version(minimum_of(requirement)) for requirement in DEPENDENCIES]


def test_checksums_are_not_computed_in_pure_python(python):
    assert output_of(python, "-c", "import google_crc32c; print(google_crc32c.implementation)") == "c\n"


@pytest.mark.parametrize("job", ["life on a local cluster", "commands"])
def test_with_the_minimum_versions(python, job, tmp_path):
    driver = Path(__file__).with_name("drivers.py")
    assert output_of(python, driver, job, cwd=tmp_path, env=seeing_the_checkout()).endswith(f"{job}: done\n")
