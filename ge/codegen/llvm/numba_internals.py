"""The only module that uses Numba's private interfaces: its code generator, and its compiler of Python functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir

from ge.support import versions

versions.require_series(numba, "0.68")  # before the imports that another version may lack

from numba.core import callconv, cgutils, codegen, compiler, config, cpu, errors, lowering, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import register_pass
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typed_passes import NativeLowering

lock = global_compiler_lock
memset = cgutils.memset


class CodeGenerator(codegen.AOTCPUCodegen):
    """Numba's object-file generator, for any target machine. Unlike its JIT engine, it keeps no machine code alive."""

    def __init__(self, machine: llvm.TargetMachine) -> None:
        self.machine = machine
        super().__init__("kernels")

    def _init(self, module: llvm.ModuleRef) -> None:
        self._tm, self._data_layout = self.machine, str(self.machine.target_data)


def pass_builder(generator: CodeGenerator | None = None, **options: Any) -> llvm.PassBuilder:
    """The builder of optimisation passes of `generator`, or by default of Numba's own generator for this CPU."""
    return (generator or cpu_target.target_context.codegen())._pass_builder(**options)


class _UnoptimizedLibrary(codegen.AOTCodeLibrary):
    """Leaves its code unoptimised, since the target and the sizes are not known yet."""

    def _optimize_final_module(self) -> None:
        pass


class _LocatingCallConv(callconv.CPUCallConv):
    """Gives the exceptions that Numba raises itself, such as a failed bounds check, the line that is being lowered."""

    def set_static_user_exc(self, builder: Any, exc: Any, exc_args: Any = None, loc: Any = None, **rest: Any) -> None:
        lower = self.context.lower
        if loc is None and builder is lower.builder:
            loc, rest = lower.loc, {"func_name": lower.func_ir.func_id.func_name}
        super().set_static_user_exc(builder, exc, exc_args, loc, **rest)


class _LocatingContext(cpu.CPUContext):
    call_conv = property(_LocatingCallConv)


class _Lower(lowering.Lower):
    def init(self) -> None:
        super().init()
        self.context.__class__, self.context.lower = _LocatingContext, self  # the context is this function's own copy
        for site, signature in self.fndesc.calltypes.items():
            is_indexing = "item" in getattr(site, "op", type(site).__name__).lower()
            if is_indexing and signature and isinstance(signature.args[0], types.NumpyFlatType):
                raise errors.TypingError("an index into .flat is not checked, so index .ravel() instead", site.loc)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "ge_lowering"
    lowering_class = _Lower


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [(_Lowering if step is NativeLowering else step, title) for step, title in manager.passes]
        manager.finalize()
        return [manager]


def has_overload(function: Callable[..., Any]) -> bool:
    """Whether Numba has been given an implementation of its own for a Python function."""
    return function in cpu_target.typing_context._globals


def checked_helper(function: Callable[..., Any]) -> Any:
    """`function`, in a form that a `CheckedFunction` can call, and that is compiled in the same way."""
    options = {"nopython": True, "boundscheck": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return CPUDispatcher(function, targetoptions=options, pipeline_class=_Pipeline)


class CheckedFunction:
    """A Python function compiled to LLVM IR with every index checked, and the means to emit a call of it."""

    def __init__(self, function: Callable[..., Any], name: str, parameter_types: Sequence[Any]) -> None:
        self._context = context = cpu_target.target_context
        self._library = library = _UnoptimizedLibrary(context.codegen(), name)
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.nrt = flags.boundscheck = True
        flags.error_model = "numpy"
        config.reload_config()
        setting, config.BOUNDSCHECK = config.BOUNDSCHECK, None  # NUMBA_BOUNDSCHECK=0 would override the flag
        try:
            context.refresh()
            compiled = compiler.compile_extra(
                cpu_target.typing_context, context, function, parameter_types, None, flags, {}, library, _Pipeline
            )
        finally:
            config.BOUNDSCHECK = setting
        self.signature, self._descriptor = compiled.signature, compiled.fndesc
        self.caller: ir.Module = library.create_ir_module(name)  # for the code that calls it

    def omitted(self, kind: Any) -> ir.Value:
        """The argument for a parameter whose value is part of its type."""
        return self._context.get_constant_null(kind)

    def pointer(self, b: ir.IRBuilder, element: Any, address: ir.Value) -> ir.Value:
        return b.inttoptr(address, self._context.get_data_type(element).as_pointer())

    def number(self, b: ir.IRBuilder, kind: Any, pointer: ir.Value) -> ir.Value:
        return self._context.unpack_value(b, kind, pointer)

    def array(self, b: ir.IRBuilder, kind: Any, **fields: Any) -> ir.Value:
        """The argument for an array in borrowed memory, from its `data`, `shape`, `strides` and `itemsize`."""
        array = self._context.make_array(kind)(self._context, b)
        return self._context.populate_array(array, **fields, meminfo=None)._getvalue()

    def call(self, b: ir.IRBuilder, arguments: Sequence[ir.Value], result: ir.IntType) -> None:
        """Emit the call. If it raises, the caller returns the `result` that the exception's pickle starts with."""
        callee = self._context.declare_function(self.caller, self._descriptor)
        status, _ = self._context.call_conv.call_function(b, callee, types.none, self.signature.args, arguments)
        with b.if_then(status.is_user_exc, likely=False):
            b.ret(b.load(b.bitcast(b.extract_value(b.load(status.excinfoptr), 0), result.as_pointer())))

    def link(self) -> llvm.ModuleRef:
        """One module of `caller`, the function, and all of Numba's code that it uses."""
        self._library.add_ir_module(self.caller)
        module = self._library._final_module
        for library in dict.fromkeys(self._library._linking_libraries):
            module.link_in(library._get_module_for_linking(), preserve=True)
        return module
