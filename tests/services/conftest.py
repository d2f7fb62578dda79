"""Tests against real services on loopback. `make test-services` installs them and runs this folder."""

import os
import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("life")


@pytest.fixture(scope="session")
def services_folder():
    """Where programs are installed, outside the checkout."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DISTIMVH_SERVICES") or cache / "distimvh-services")


@pytest.fixture(scope="session")
def program(services_folder):
    """`program(name, remedy)` gives the path of a program that is in that folder or on PATH, or skips the test."""

    def find(name, remedy):
        folders = [*services_folder.glob("*/bin"), *services_folder.glob("*/node_modules/.bin"), *os.get_exec_path()]
        found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
        return found or pytest.skip(f"{name} is not installed; {remedy}")

    return find
