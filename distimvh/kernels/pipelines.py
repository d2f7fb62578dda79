"""numba's compiler, less the work that makes no kernel faster."""

from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_WRAPPER_PREFIX = "_ZN7cpython"
# LLVM would unroll these further, until the sums spill from the registers.
_UNROLLED_BY_HAND = (
    "distimvh.kernels.ivf.",
    "distimvh.kernels.encode.integer_signs",
    "distimvh.kernels.encode.shortlist",
)


class _Library(JITCodeLibrary):
    may_unroll = True

    def _optimize_final_module(self) -> None:
        if self.may_unroll:
            return super()._optimize_final_module()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_interleaving = options.loop_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        return builder.getModulePassManager().run(self._final_module, builder)


class _KernelLibrary(_Library):
    def _optimize_final_module(self) -> None:
        """Make the steps private, so that a call passes only those of their many arguments that are used."""
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        super()._optimize_final_module()

    def add_ir_module(self, module: Any) -> None:
        """Leave the wrapper that unpacks Python's arguments unoptimised. It is long, and runs once a call."""
        for function in module.functions:
            if function.name.startswith(_WRAPPER_PREFIX):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)


class _StepLibrary(_Library):
    def _finalize_final_module(self) -> None:
        """Keep the step's LLVM code for kernels to link, and make no machine code of it."""
        self._finalized = True
        self._get_module_for_linking()  # Takes and keeps a copy.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class KernelCompiler(Compiler):
    """A `pipeline_class` for functions that Python calls."""

    library_class: type = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.may_unroll = not function.__module__.startswith(_UNROLLED_BY_HAND)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class StepCompiler(KernelCompiler):
    """A `pipeline_class` for functions that only kernels call."""

    library_class = _StepLibrary
