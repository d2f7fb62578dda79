"""Compiled kernels on disk: a file for each kernel and signature, in a folder for this source, CPU and numba.

It takes the place of numba's own cache, which misses changes to an intrinsic in another file, can cross entries between
CPUs or racing processes, refuses a folder that it cannot write, and sets up the whole compiler before it loads a file.
"""

import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from distimvh import limits

TARGET = cpu_target.target_context.codegen().magic_tuple()  # Triple, CPU and features, after NUMBA_CPU_*.
_DIGEST_BYTES = hashlib.sha256().digest_size


def _folder() -> Path:
    key = hashlib.sha256(repr((TARGET, numba.__version__, llvmlite.__version__, sys.implementation.cache_tag)).encode())
    for source in [*sorted(Path(__file__).parent.rglob("*.py")), Path(limits.__file__)]:
        key.update(source.read_bytes())
    root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "distimvh", key.hexdigest()[:16]).absolute()


FOLDER = _folder()


class KernelFiles(NullCache):
    """One kernel's files, behind the interface that numba asks of a cache. Each starts with a digest of the rest."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"

    def path(self, signature: Any) -> Path:
        return FOLDER / f"{self._name}-{hashlib.sha256(str(signature).encode()).hexdigest()[:16]}"

    def read(self, signature: Any) -> bytes | None:
        """The pickled kernel; None if its file is absent, unreadable or damaged."""
        try:
            content = self.path(signature).read_bytes()
        except OSError:
            return None
        digest, pickled = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        return pickled if hashlib.sha256(pickled).digest() == digest else None

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        pickled = self.read(signature)
        return None if pickled is None else CompileResult._rebuild(target_context, *pickle.loads(pickled))

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write the file whole or not at all. Where that fails, the kernel lasts as long as the process."""
        assert not result.library.has_dynamic_globals, f"{self._name} holds addresses of this process"
        path, pickled = self.path(signature), dumps(result._reduce())
        staged = path.with_name(f"{path.name}.{secrets.token_hex(8)}.partial")
        try:
            FOLDER.mkdir(parents=True, exist_ok=True)
            staged.write_bytes(hashlib.sha256(pickled).digest() + pickled)
            staged.replace(path)
        except OSError:
            with suppress(OSError):
                staged.unlink()
