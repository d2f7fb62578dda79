"""The one JIT policy: how kernels are compiled, for which CPU, and that their compiling is announced."""

import ctypes
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import event
from numba.extending import overload

from distimvh.kernels.compiled import TARGET, KernelFiles
from distimvh.kernels.pipelines import KernelCompiler, StepCompiler
from distimvh.progress import compiling

_DOT_PRODUCT = """
define i32 @dot(<16 x i8> %a, <16 x i8> %b) {
  %wide_a = sext <16 x i8> %a to <16 x i32>
  %wide_b = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %wide_a, %wide_b
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
"""


def has_arm_dot(triple: str, cpu: str, features: str) -> bool:
    """Whether LLVM may use Arm's `sdot`. It infers that from the CPU's name, and leaves it out of a host's features."""
    if not triple.startswith(("aarch64", "arm64")):
        return False
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features)
    return "sdot" in machine.emit_assembly(llvm.parse_assembly(_DOT_PRODUCT))


AVX512 = "+avx512f" in TARGET[2]
AVX2 = "+avx2" in TARGET[2]
VNNI = "+avx512vnni" in TARGET[2]
AVX_VNNI = "+avxvnni" in TARGET[2].split(",")
ARM_DOT = has_arm_dot(*TARGET)
VECTOR_POPCOUNT = "+avx512vpopcntdq" in TARGET[2]

KERNELS: dict[Any, KernelFiles] = {}  # Those of the modules that have been imported.
_ENTRY_POINTS: dict[Any, Any] = {}
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_STEP_OPTIONS = {"no_cpython_wrapper": True, "pipeline_class": StepCompiler, **_OPTIONS}


class _Announcer(event.Listener):
    """Makes the compiling of a kernel a phase. numba compiles under one lock, and sends no event for a cached one."""

    def __init__(self) -> None:
        self._outermost, self._phase = None, ExitStack()

    def on_start(self, started: Any) -> None:
        if self._outermost is None and started.data["dispatcher"] in KERNELS:
            self._phase.enter_context(compiling())
            self._outermost = started.data["dispatcher"]

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"] is self._outermost:
            self._outermost = None
            self._phase.close()


event.register("numba:compile", _Announcer())


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on first use, and cache it."""
    dispatcher: Any = numba.njit(pipeline_class=KernelCompiler, **_OPTIONS)(function)
    dispatcher._cache = KERNELS[dispatcher] = KernelFiles(function)
    return dispatcher


def settled(dispatcher: Any) -> Any:
    """A kernel without numba's look at the arguments' types, which takes microseconds for large NamedTuples.

    Nothing then checks them, so the caller must have given each array its one type and layout.
    """
    if entry_point := _ENTRY_POINTS.get(dispatcher):
        return entry_point
    if dispatcher.overloads:
        _ENTRY_POINTS[dispatcher] = dispatcher.overloads[dispatcher.signatures[0]].entry_point
    return dispatcher


def step(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(forceinline=True, **_STEP_OPTIONS)(function)


def large_step(function: Callable[..., Any]) -> Any:
    """A step that is long and seldom taken, so LLVM need not copy it into its callers."""
    return numba.njit(**_STEP_OPTIONS)(function)


def step_by_state(steps: dict[type, Any]) -> Any:
    """A step that is one of `steps`, chosen by the NamedTuple class of its first argument when a kernel is compiled."""

    def chosen(*arguments: Any) -> Any:
        raise TypeError("only kernels call a step")

    @overload(chosen, jit_options={"forceinline": True, **_STEP_OPTIONS}, strict=False)
    def choose(*arguments: Any) -> Any:
        function = steps[arguments[0].instance_class]
        return lambda *arguments: function(*arguments)

    return chosen


def frozen(array: Any, dtype: Any) -> np.ndarray:
    """A contiguous, read-only view: any other layout of an argument would compile the kernel again."""
    view = np.ascontiguousarray(array, dtype)
    if view.flags.writeable:
        view = view.view()
        view.setflags(False)  # type: ignore[call-arg]  # The keyword takes twice as long.
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64)


def zero_rows(n: int, width: int) -> np.ndarray:
    """float32 rows of zeros. They are aligned, but for a single row, for which that takes longer than it saves."""
    return np.zeros((n, width), np.float32) if n == 1 else aligned_zeros((n, width), np.float32)


def round_up(value: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple


def unsaved_kernels() -> int:
    """How many of the kernels that this process holds would have to be compiled again by the next."""
    return sum(files.read(signature) is None for held, files in KERNELS.items() for signature in held.signatures)
