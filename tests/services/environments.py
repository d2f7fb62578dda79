"""Python environments beside the one that runs the tests, made from the dependencies in pyproject.toml."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import distributed
import pytest
from debian import output_of, unpacked
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
DEPENDENCIES = [Requirement(line) for line in PROJECT["dependencies"]]
_UV = sys.executable, "-m", "uv", "--no-python-downloads"


def minimum_of(requirement):
    (version,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
    return version


def oldest_python(folder):
    """The interpreter of an environment in which Python and every dependency have their declared minimum."""
    version = PROJECT["requires-python"].removeprefix(">=")
    pins = [f"{requirement},=={minimum_of(requirement)}" for requirement in DEPENDENCIES]
    return _environment(folder, f"=={version}.*", pins)


def other_python(folder):
    """The interpreter of an environment with this one's Dask, on another minor release of Python."""
    versions = f"{PROJECT['requires-python']},!={sys.version_info.major}.{sys.version_info.minor}.*"
    return _environment(folder, versions, [f"distributed=={distributed.__version__}"])


def _environment(folder, python_versions, requirements):
    installed = os.pathsep.join([os.environ["PATH"], *map(str, Path.home().glob(".pyenv/versions/*/bin"))])
    command = [*_UV, "python", "find", "--no-project", "--system", python_versions]
    found = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": installed})
    if found.returncode:
        pytest.skip(f"no Python {python_versions} is installed; put one on PATH")
    output_of(*_UV, "venv", "--allow-existing", "--python", found.stdout.strip(), folder)
    output_of(*_UV, "pip", "install", "--exact", "--only-binary", ":all:", "--python", folder, *requirements)
    return folder / "bin/python"


def aarch64_python(folder):
    """The command that starts Debian's Python for aarch64 under qemu, with pytest and the dependencies."""
    qemu = unpacked(folder / "qemu", ["qemu-user-static"]) / "usr/bin/qemu-aarch64-static"
    root = unpacked(folder / "root", ["python3", "libstdc++6"], "arm64")
    python = (root / "usr/bin/python3").resolve()
    target = "--python-platform", "aarch64-manylinux_2_36", "--python-version", python.name.removeprefix("python")
    wheels = [requirement for requirement in DEPENDENCIES if requirement.name != "PyMaxflow"]  # It has none for Arm.
    wanted = "--only-binary", ":all:", *wheels, "pytest", "hypothesis"
    output_of(*_UV, "pip", "install", "--python", sys.executable, "--target", folder / "packages", *target, *wanted)
    return [qemu, "-cpu", "neoverse-n1", "-L", root, "-E", f"PYTHONPATH={folder / 'packages'}", python]


def seeing_the_checkout():
    """The variables with which any interpreter imports the package and the tests' modules."""
    folders = CHECKOUT, CHECKOUT / "tests", CHECKOUT / "tests/services"
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
