"""What this process keeps between tasks: mapped or fetched shards, source chunks and decoded columns.

Dask counts mapped pages against a worker's memory limit, and each map holds a file descriptor, so both are capped.
"""

import resource
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import psutil

from distimvh.locations.local import MAP_FROM

T = TypeVar("T")
_ENTRY_BYTES = 1024  # Charged to every entry, so that tiny ones cannot pile up.


class Cache:
    """Drops the least recently used. Values give their size as `nbytes`."""

    def __init__(self) -> None:
        self.max_bytes = psutil.virtual_memory().total // 4
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.max_maps = 4096 if open_files < 0 else min(4096, open_files // 4)
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = self._maps = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
        value = load()
        size = getattr(value, "nbytes", 0) + _ENTRY_BYTES
        with self._lock:
            if key not in self._entries:
                self._entries[key] = value, size
                self._count(size, 1)
            while len(self._entries) > 1 and (self._bytes > self.max_bytes or self._maps > self.max_maps):
                self._count(self._entries.popitem(last=False)[1][1], -1)
        return value

    def _count(self, size: int, sign: int) -> None:
        self._bytes += sign * size
        self._maps += sign * (size >= MAP_FROM)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._bytes = self._maps = 0


CACHE = Cache()
