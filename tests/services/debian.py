"""Debian's packages, unpacked into a folder. Nothing is installed on the system, and no service is started."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


def output_of(*command, **options):
    """Run a command that must succeed, and return what it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def unpacked(root, packages, architecture=None):
    """`root`, holding `packages` and what they need: all of it for another `architecture`, else what the system lacks.

    A folder that is already there is kept.
    """
    if root.exists():
        return root
    if not shutil.which("apt-get"):
        pytest.skip(f"apt-get is not installed; it fetches Debian's {', '.join(packages)}")
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        for archive in _download(Path(scratch), packages, architecture):
            output_of("dpkg-deb", "--extract", archive, f"{scratch}/root")
        Path(scratch, "root").rename(root)
    return root


def _download(folder, packages, architecture):
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "archives/partial").mkdir(parents=True)
    settings = {"Dir::State::lists": folder / "lists", "Dir::Cache": folder, "Debug::NoLocking": "true"}
    if architecture:
        (folder / "status").touch()
        settings["Dir::State::status"] = folder / "status"
        settings["APT::Architecture"] = settings["APT::Architectures"] = architecture
    apt = ["apt-get", "--yes", *(f"--option={name}={value}" for name, value in settings.items())]
    output_of(*apt, "update")
    output_of(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages)
    return sorted(folder.glob("archives/*.deb"))
