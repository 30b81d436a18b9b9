"""Compiling LLVM IR to object code, with Numba's code generator."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import llvmlite.binding as llvm

from ge.codegen.llvm import ir, numba_internals
from ge.codegen.llvm.numba_internals import CodeGenerator
from ge.device.host import Target
from ge.device.runtime.loader import ObjectCode
from ge.errors import UnsupportedError
from ge.support import llvmlite_internals


def _target_machine(target: Target) -> llvm.TargetMachine:
    features = ",".join(f"+{name}" for name in sorted(target.features))
    if target.is_x86 and "avx512f" not in target.features:
        features += ",-avx512f" if "avx" in target.features else ",-avx"  # a hypervisor may hide them
    if not target.is_x86 and "sve" not in target.features:
        features += ",-sve"  # the core's name may imply it where the system has turned it off
    # The loader may map an object's code and constants gigabytes apart, except on Arm, where it keeps them close.
    reloc, code_model = ("static", "large") if target.is_x86 else ("pic", "default")
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, features, opt=2, reloc=reloc, codemodel=code_model)


class CodeGenerators:
    """Keeps idle code generators for reuse. Each serves one compilation at a time."""

    def __init__(self) -> None:
        self._idle: dict[Target, list[CodeGenerator]] = {}

    @contextmanager
    def borrow(self, target: Target) -> Iterator[CodeGenerator]:
        with numba_internals.lock:
            if not self._idle:
                llvm.initialize_all_targets()
                llvm.initialize_all_asmprinters()
                llvm.initialize_native_asmparser()  # for inline assembly
            idle = self._idle.setdefault(target, [])
            generator = idle.pop() if idle else CodeGenerator(_target_machine(target))
        try:
            yield generator
        finally:
            idle.append(generator)


shared = CodeGenerators()


def _passes(builder: llvm.PassBuilder, has_custom_loops: bool) -> llvm.ModulePassManager:
    """The optimisation passes: all of LLVM's for the loops of a custom op, which it must vectorise itself.

    Our own IR is vectorised, unrolled and hoisted already, so more than tidying it up only costs time.
    """
    if has_custom_loops:
        return builder.getModulePassManager()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


class Compilation:
    """Compiles a module that defines one function, of the module's name. Several may `run` at once, on any threads.

    `linked` is the bitcode of functions that it calls, which become its own.
    """

    def __init__(self, module: ir.Module, target: Target, linked: bytes = b"") -> None:
        with ExitStack() as owned:
            generator = owned.enter_context(shared.borrow(target))
            self._machine = generator.machine
            context = owned.enter_context(llvm.create_context())  # it must be the last of LLVM's objects to go
            self._module = owned.enter_context(llvm.parse_assembly(module.text, context))
            self._module.triple, self._module.data_layout = target.triple, str(self._machine.target_data)
            if linked:
                callees = owned.enter_context(_parse_callees(linked, context))
                callees.triple, callees.data_layout = self._module.triple, self._module.data_layout
                self._module.link_in(callees, preserve=True)
                internalize(self._module, keep=module.name)
            self._module.verify()
            self._name, self._imports = module.name, imports_of(self._module)
            self._builder = numba_internals.pass_builder(generator, opt=3, loop_vectorize=True, slp_vectorize=False)
            self._passes = owned.enter_context(_passes(self._builder, bool(linked)))
            owned.enter_context(self._builder)
            owned.callback(llvmlite_internals.free_passes, self._passes)
            self._owned = owned.pop_all()
        weakref.finalize(self, self._owned.close).atexit = False  # in the right order, even if it never runs

    def run(self) -> ObjectCode:
        """Optimise the module and emit its code. That frees the module, so call it only once."""
        with self._owned:
            llvmlite_internals.run_passes(self._passes, self._module, self._builder)
            return ObjectCode(self._name, llvmlite_internals.emit_object(self._machine, self._module), self._imports)


def _parse_callees(bitcode: bytes, context: llvm.ContextRef) -> llvm.ModuleRef:
    try:
        return llvm.parse_bitcode(bitcode, context)
    except RuntimeError as error:
        cause = f"this release cannot read the code of a custom op: {' '.join(str(error).split())}"
        raise UnsupportedError(cause, "Upgrade ge, or convert the model again.") from None


def internalize(module: llvm.ModuleRef, keep: str) -> None:
    """Make every definition but `keep` internal, so that the optimiser may drop it."""
    for item in (*module.functions, *module.global_variables):
        if not item.is_declaration and item.name != keep:
            item.linkage = "internal"


def imports_of(module: llvm.ModuleRef) -> tuple[str, ...]:
    """The symbols that `module` needs from outside."""
    declared = (item.name for item in (*module.functions, *module.global_variables) if item.is_declaration)
    return tuple(name for name in declared if not name.startswith("llvm."))
