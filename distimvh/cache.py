"""What this process keeps between tasks: mapped or fetched shards, source chunks and decoded columns.

Dask counts mapped pages against a worker's memory limit, and each map holds a file descriptor, so both are capped.
"""

import resource
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from distimvh.locations.local import MAP_FROM
from distimvh.resources import allowed_memory

T = TypeVar("T")
_ENTRY_BYTES = 1024  # Charged to every entry, so that tiny entries cannot pile up.
_REMEMBERED_LOADS = 1 << 16


@dataclass(slots=True)
class _Entry:
    value: Any
    version: Any
    size: int
    last_used: int
    is_mapped: bool


class Cache:
    """A cache that is limited in bytes and in mapped files. Each value gives its size as `nbytes`.

    A search passes over all the shards again and again. If the shards do not fit, plain LRU evicts each shard just
    before it is needed. So the least recently used entry is evicted only if it has been idle since the incoming key was
    last loaded. Otherwise a recent arrival is evicted, and the earlier entries stay to be reused.
    """

    def __init__(self) -> None:
        self.max_bytes = allowed_memory() // 4
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.max_maps = 4096 if open_files < 0 else min(4096, open_files // 4)
        self._by_arrival: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._by_use: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._last_loaded: OrderedDict[int, int] = OrderedDict()  # By the hash of the key.
        self._bytes = self._maps = self._clock = 0
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return self._bytes

    def __contains__(self, key: Hashable) -> bool:
        return key in self._by_use

    def get(self, key: Hashable, load: Callable[[], T], version: Any = None, *, may_be_mapped: bool = True) -> T:
        """Return the value cached under `key`, or else call `load` and cache the result.

        `key` and `version` together must name all that the value depends on. A new version replaces the old.
        """
        with self._lock:
            self._clock += 1
            if (entry := self._by_use.get(key)) and entry.version == version:
                self._by_use.move_to_end(key)
                entry.last_used = self._clock
                return entry.value
        value = load()
        with self._lock:
            size = getattr(value, "nbytes", 0) + _ENTRY_BYTES
            self._admit(key, _Entry(value, version, size, self._clock, may_be_mapped and size >= MAP_FROM))
        return value

    def find(self, key: Hashable) -> Any:
        """Return the value cached under `key`, of whatever version, or None."""
        with self._lock:
            self._clock += 1
            if entry := self._by_use.get(key):
                self._by_use.move_to_end(key)
                entry.last_used = self._clock
            return entry.value if entry else None

    def forget(self, key: Hashable) -> None:
        with self._lock:
            if key in self._by_use:
                self._drop(key)

    def _admit(self, key: Hashable, entry: _Entry) -> None:
        if key in self._by_use:
            self._drop(key)
        loaded_before = self._last_loaded.pop(hash(key), 0)
        self._last_loaded[hash(key)] = self._clock
        if len(self._last_loaded) > _REMEMBERED_LOADS:
            self._last_loaded.popitem(last=False)
        self._count(entry, 1)
        while self._by_use and (self._bytes > self.max_bytes or self._maps > self.max_maps):
            self._drop(self._victim(loaded_before, entry.size))
        self._by_arrival[key] = self._by_use[key] = entry

    def _victim(self, idle_since: int, size: int) -> Hashable:
        """Return the key to evict for an entry of `size` bytes, whose key was last loaded at `idle_since`."""
        oldest, entry = next(iter(self._by_use.items()))
        if entry.last_used < idle_since:
            return oldest
        # Dropping much smaller entries, such as the model, would free little and cost much.
        worthwhile = (key for key, entry in reversed(self._by_arrival.items()) if 4 * entry.size >= size)
        return next(worthwhile, oldest)

    def _drop(self, key: Hashable) -> None:
        del self._by_arrival[key]
        self._count(self._by_use.pop(key), -1)

    def _count(self, entry: _Entry, sign: int) -> None:
        self._bytes += sign * entry.size
        self._maps += sign * entry.is_mapped

    def clear(self) -> None:
        with self._lock:
            self._by_arrival.clear()
            self._by_use.clear()
            self._last_loaded.clear()
            self._bytes = self._maps = 0


CACHE = Cache()
