"""LLVM IR to object code, through Numba's optimiser and code generator. Numba's internal API is used only here."""

from __future__ import annotations

import functools
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core.codegen import AOTCodeLibrary, AOTCPUCodegen
from numba.core.compiler_lock import global_compiler_lock

from ge.device.host import Target
from ge.device.loader import ObjectCode


class _Library(AOTCodeLibrary):
    """Our IR is vectorised and has no reference counts, so one round of optimisation does, instead of three."""

    is_hot = True
    has_plain_loops = False  # those of a custom op, which LLVM must vectorise itself

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        plain = self.has_plain_loops
        builder = self._codegen._pass_builder(opt=3 if plain else 1, loop_vectorize=plain, slp_vectorize=False)
        passes = builder.getModulePassManager() if self.is_hot else llvm.create_new_module_pass_manager()
        if not self.is_hot:
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
        passes.run(self._final_module, builder)


class _Codegen(AOTCPUCodegen):
    """Numba's object-file generator, for any target. Unlike its JIT engine, it keeps no machine code alive."""

    _library_class = _Library

    def __init__(self, target: Target) -> None:
        self._target = target
        super().__init__("kernels")

    def _init(self, module: Any) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        features = ",".join(f"+{name}" for name in sorted(self._target.features))
        if self._target.is_x86 and "avx512f" not in self._target.features:
            features += ",-avx512f" if "avx" in self._target.features else ",-avx"  # a hypervisor may hide them
        # The loader may map an object's code and constants gigabytes apart, except on Arm, where it keeps them close.
        reloc, code_model = ("static", "large") if self._target.is_x86 else ("pic", "default")
        self._tm = llvm.Target.from_triple(self._target.triple).create_target_machine(
            self._target.cpu, features, opt=2, reloc=reloc, codemodel=code_model
        )
        self._data_layout = str(self._tm.target_data)

    def _create_empty_module(self, name: str) -> ir.Module:
        module = super()._create_empty_module(name)
        module.triple = self._target.triple
        return module


_codegen = functools.cache(_Codegen)


def compile_module(module: ir.Module, target: Target, is_hot: bool = True, linked: bytes = b"") -> ObjectCode:
    """The object code of a module that defines one function, which has the module's name.

    One that is not hot, because its time goes to a function that it calls or to memory, is only tidied up.
    `linked` is the bitcode of functions that it calls, which become its own.
    """
    with global_compiler_lock:
        library = _codegen(target).create_library(module.name)
        library.is_hot, library.has_plain_loops = is_hot, bool(linked)
        library.add_ir_module(module)
        if linked:
            callees = llvm.parse_bitcode(linked)
            callees.triple = target.triple
            library.add_llvm_module(callees)
            keep_only(module.name, library._final_module)
        imports = imports_of(library._final_module)
        return ObjectCode(module.name, bytes(library.emit_native_object()), imports)


def keep_only(name: str, module: llvm.ModuleRef) -> None:
    """Make every other definition internal, so that the optimiser may drop it."""
    for item in (*module.functions, *module.global_variables):
        if not item.is_declaration and item.name != name:
            item.linkage = "internal"


def imports_of(module: llvm.ModuleRef) -> tuple[str, ...]:
    declared = (item.name for item in (*module.functions, *module.global_variables) if item.is_declaration)
    return tuple(name for name in declared if not name.startswith("llvm."))
