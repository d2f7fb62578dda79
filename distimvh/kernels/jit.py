"""The one JIT policy: how kernels are compiled, for which CPU, and where they are cached."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.extending import overload

_TARGET = cpu_target.target_context.codegen().magic_tuple()  # Triple, CPU and features, after NUMBA_CPU_*.
AVX512 = "+avx512f" in _TARGET[2]
AVX2 = "+avx2" in _TARGET[2]
VNNI = "+avx512vnni" in _TARGET[2]
VECTOR_POPCOUNT = "+avx512vpopcntdq" in _TARGET[2]


def _cache_folder() -> str | None:
    """A writable folder for this user, kernel source and CPU.

    numba's own cache misses changes to an intrinsic in another file, and can cross entries between CPUs.
    """
    key = hashlib.sha256(repr((_TARGET, numba.__version__)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        key.update(source.read_bytes())
    root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.path.join(root, "distimvh", key.hexdigest()[:16])
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


_FOLDER = _cache_folder()
_CONFIG_LOCK = threading.Lock()
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on first use, and cache it."""
    with _CONFIG_LOCK:  # numba takes the folder from its global settings, at decoration.
        theirs = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = _FOLDER or theirs
        try:
            return numba.njit(cache=_FOLDER is not None, **_OPTIONS)(function)
        finally:
            numba.config.CACHE_DIR = theirs


def step(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def step_by_state(steps: dict[type, Any]) -> Any:
    """A step that is one of `steps`, chosen by the NamedTuple class of its first argument when a kernel is compiled."""

    def chosen(*arguments: Any) -> Any:
        raise TypeError("only kernels call a step")

    @overload(chosen, jit_options={"forceinline": True, **_OPTIONS}, strict=False)
    def choose(*arguments: Any) -> Any:
        function = steps[arguments[0].instance_class]
        return lambda *arguments: function(*arguments)

    return chosen


def frozen(array: Any, dtype: Any) -> np.ndarray:
    """A contiguous, read-only view: any other layout of an argument would compile the kernel again."""
    view = np.ascontiguousarray(array, dtype)
    if view.flags.writeable:
        view = view.view()
        view.setflags(write=False)
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = int(np.dtype(dtype).itemsize)
    for length in shape:
        size *= length
    raw = np.zeros(size + 64, np.uint8)
    skip = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def round_up(value: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple
