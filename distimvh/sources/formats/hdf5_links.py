"""Opening HDF5 files, and following their soft and external links.

Given a Python file object, the library takes that same object for the file that an external link names. So links are
followed here, a step at a time, which also works on an object store.
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import h5py

from distimvh.errors import InputError
from distimvh.locations import Location, locate
from distimvh.sources.base import parsing

_MAX_HOPS = 16  # The library's own limit.


class Node(NamedTuple):
    """A group or a dataset, and the file that holds it."""

    location: Location
    value: Any


@contextmanager
def opened(location: Location) -> Iterator[h5py.File]:
    with location.open() as file, parsing(location, "an HDF5 file"), h5py.File(file, "r") as root:
        yield root


def _candidates(holder: Location, name: str) -> list[Location]:
    """Where a linked file may be, in the library's order. A file on an object store links only into its own bucket."""
    relative = os.path.basename(name) if os.path.isabs(name) else name
    if not holder.is_local:
        scheme, _, rest = holder.parent.url.partition("://")
        bucket, _, folder = rest.partition("/")
        return [type(holder)(f"{scheme}://{bucket}{posixpath.normpath(posixpath.join('/', folder, relative))}")]
    prefixes = [folder for folder in os.environ.get("HDF5_EXT_PREFIX", "").split(":") if folder]
    folders = [*prefixes, holder.parent.url, os.getcwd(), os.path.dirname(os.path.realpath(holder.url))]
    paths = [os.path.join(folder, relative) for folder in folders]
    return [locate(path) for path in ([name, *paths] if os.path.isabs(name) else paths)]


def _linked_file(holder: Location, name: str) -> Location:
    for candidate in _candidates(holder, name):
        if candidate.is_file():
            return candidate.pinned()
    raise InputError(f"the file {name} is missing; restore it, or correct the link")


def _follow(node: Node, steps: list[str], files: ExitStack) -> Node:
    n_hops = 0
    while steps:
        step = steps.pop(0)
        if step in ("", "."):
            continue
        link = node.value.get(step, getlink=True) if isinstance(node.value, h5py.Group) else None
        if link is None:
            path = posixpath.join(node.value.name, step)
            raise InputError(f"{node.location} has no {path}; restore it, or correct the link")
        if isinstance(link, h5py.HardLink):
            node = Node(node.location, node.value[step])
            continue
        if (n_hops := n_hops + 1) > _MAX_HOPS:
            raise InputError("its links go round in a circle; correct them")
        if isinstance(link, h5py.ExternalLink):
            location = _linked_file(node.location, link.filename)
            node = Node(location, files.enter_context(opened(location)))
        elif link.path.startswith("/"):
            node = Node(node.location, node.value.file)
        steps[:0] = link.path.split("/")
    return node


@contextmanager
def followed(group: Node, name: str) -> Iterator[Node]:
    """What a link in a group leads to. The other files on the way stay open for the block."""
    with ExitStack() as files:
        yield _follow(group, [name], files)
