"""All use of Numba's and llvmlite's internals: LLVM IR to object code, and custom ops' Python loops to LLVM IR."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import re
import weakref
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from types import CellType, FunctionType, ModuleType
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from llvmlite.binding import ffi
from numba.core import cgutils, config, types
from numba.core.callconv import CPUCallConv
from numba.core.codegen import AOTCodeLibrary, AOTCPUCodegen
from numba.core.compiler import CompilerBase, DefaultPassBuilder, Flags, compile_extra
from numba.core.compiler_lock import global_compiler_lock as lock
from numba.core.compiler_machinery import register_pass
from numba.core.cpu import CPUContext
from numba.core.dispatcher import Dispatcher
from numba.core.errors import TypingError
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typed_passes import NativeLowering
from numba.core.types.misc import Omitted

from ge.codegen.custom.captured import LIBRARIES, names_in
from ge.codegen.custom.code import ENTRY, Argument
from ge.device.host import Target
from ge.device.runtime.loader import ObjectCode
from ge.errors import CustomOpError, GEError, Source, UnsupportedError

_NUMBA_FOLDER = os.path.dirname(numba.__file__) + os.sep


@functools.cache
def _initialize_targets() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()  # for inline assembly


class _Codegen(AOTCPUCodegen):
    """Numba's object-file generator, for any target. Unlike its JIT engine, it keeps no machine code alive."""

    def __init__(self, target: Target) -> None:
        self._target = target
        super().__init__("kernels")

    def _init(self, module: Any) -> None:
        _initialize_targets()
        features = ",".join(f"+{name}" for name in sorted(self._target.features))
        if self._target.is_x86 and "avx512f" not in self._target.features:
            features += ",-avx512f" if "avx" in self._target.features else ",-avx"  # a hypervisor may hide them
        # The loader may map an object's code and constants gigabytes apart, except on Arm, where it keeps them close.
        reloc, code_model = ("static", "large") if self._target.is_x86 else ("pic", "default")
        self._tm = llvm.Target.from_triple(self._target.triple).create_target_machine(
            self._target.cpu, features, opt=2, reloc=reloc, codemodel=code_model
        )
        self._data_layout = str(self._tm.target_data)

    def optimiser(self, has_plain_loops: bool) -> tuple[Any, Any]:
        """Passes, and their builder. Plain loops are those of a custom op, which LLVM must vectorise itself.

        Our own IR is vectorised, unrolled and hoisted already, so more than tidying it up only costs time.
        """
        builder = self._pass_builder(opt=3, loop_vectorize=True, slp_vectorize=False)
        if has_plain_loops:
            return builder.getModulePassManager(), builder
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        return passes, builder


_idle_codegens: defaultdict[Target, list[_Codegen]] = defaultdict(list)

# llvmlite puts every call behind one lock. LLVM asks only that threads share no context and no target machine,
# so the two calls that take the time go without it.
_run_passes = ffi.lib.LLVMPY_RunNewModulePassManager._cfn
_emit_to_memory = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn


class Compilation:
    """Of a module that defines one function, which has the module's name. Several may `run` at once, on any threads.

    `linked` is the bitcode of functions that it calls, which become its own.
    """

    def __init__(self, module: ir.Module, target: Target, linked: bytes = b"") -> None:
        with ExitStack() as owned:
            with lock:
                idle = _idle_codegens[target]
                self._codegen = idle.pop() if idle else _Codegen(target)
            owned.callback(idle.append, self._codegen)
            context = owned.enter_context(llvm.create_context())  # it must be the last of LLVM's objects to go
            self._module = owned.enter_context(llvm.parse_assembly(str(module), context))
            self._module.triple, self._module.data_layout = target.triple, self._codegen._data_layout
            if linked:
                self._link(owned.enter_context(_parse_callees(linked, context)))
                keep_only(module.name, self._module)
            self._module.verify()
            self._name, self._imports = module.name, imports_of(self._module)
            self._passes, self._builder = map(owned.enter_context, self._codegen.optimiser(bool(linked)))
            # llvmlite's class inherits a `_dispose` that frees nothing.
            owned.callback(llvm.newpassmanagers.NewPassManager._dispose, self._passes)
            self._owned = owned.pop_all()
        weakref.finalize(self, self._owned.close).atexit = False  # in the right order, even if it never runs

    def _link(self, callees: llvm.ModuleRef) -> None:
        callees.triple, callees.data_layout = self._module.triple, self._module.data_layout
        self._module.link_in(callees, preserve=True)

    def run(self) -> ObjectCode:
        """Call it once."""
        with self._owned, ffi.OutputString() as error:
            _run_passes(self._passes, self._module, self._builder)
            buffer = _emit_to_memory(self._codegen._tm, self._module, True, error)
            if not buffer:
                raise RuntimeError(str(error))
            self._owned.callback(ffi.lib.LLVMPY_DisposeMemoryBuffer, buffer)
            data = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
            return ObjectCode(self._name, data, self._imports)


def _parse_callees(bitcode: bytes, context: llvm.ContextRef) -> llvm.ModuleRef:
    try:
        return llvm.parse_bitcode(bitcode, context)
    except RuntimeError as error:
        cause = f"this release cannot read the code of a custom op: {' '.join(str(error).split())}"
        raise UnsupportedError(cause, "Upgrade ge, or convert the model again.") from None


def compile_module(module: ir.Module, target: Target) -> ObjectCode:
    return Compilation(module, target).run()


def keep_only(name: str, module: llvm.ModuleRef) -> None:
    """Make every other definition internal, so that the optimiser may drop it."""
    for item in (*module.functions, *module.global_variables):
        if not item.is_declaration and item.name != name:
            item.linkage = "internal"


def imports_of(module: llvm.ModuleRef) -> tuple[str, ...]:
    declared = (item.name for item in (*module.functions, *module.global_variables) if item.is_declaration)
    return tuple(name for name in declared if not name.startswith("llvm."))


# The loops of custom ops


def prune(module: llvm.ModuleRef, entry: str) -> None:
    """Drop all that the function `entry` does not need."""
    keep_only(entry, module)
    passes = llvm.create_new_module_pass_manager()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, cpu_target.target_context.codegen()._pass_builder(opt=0))


class _Unoptimized(AOTCodeLibrary):
    """Optimising waits for the target and the sizes."""

    def _optimize_final_module(self) -> None:
        pass


class _Blaming(CPUCallConv):
    """Gives the exceptions that Numba raises itself, such as a failed bounds check, the line that is being lowered."""

    def set_static_user_exc(self, builder: Any, exc: Any, exc_args: Any = None, loc: Any = None, **rest: Any) -> None:
        lower = self.context.lower
        if loc is None and builder is lower.builder:
            loc, rest = lower.loc, {"func_name": lower.func_ir.func_id.func_name}
        super().set_static_user_exc(builder, exc, exc_args, loc, **rest)


class _BlamingContext(CPUContext):
    call_conv = property(_Blaming)


class _Lower(Lower):
    def init(self) -> None:
        super().init()
        self.context.__class__, self.context.lower = _BlamingContext, self  # the context is this function's own copy
        for site, signature in self.fndesc.calltypes.items():
            is_indexing = "item" in getattr(site, "op", type(site).__name__).lower()
            if is_indexing and signature and isinstance(signature.args[0], types.NumpyFlatType):
                raise TypingError("an index into .flat is not checked, so index .ravel() instead", site.loc)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "ge_lowering"
    lowering_class = _Lower


class _Pipeline(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [(_Lowering if step is NativeLowering else step, title) for step, title in manager.passes]
        manager.finalize()
        return [manager]


class _Recursion:
    """Stands for a helper within itself. Numba cannot type it, and so says where it is called."""


def _with_checked_helpers(function: Any, helpers: dict[Any, Any]) -> Any:
    """A copy of `function`, in which each of the user's functions that it names is compiled as it is itself."""

    def checked(x: Any) -> Any:
        if isinstance(x, ModuleType) and x.__name__.partition(".")[0] not in LIBRARIES:
            if (x, function) not in helpers:
                helpers[x, function] = copy = ModuleType(x.__name__)
                vars(copy).update({name: checked(vars(x)[name]) for name in names if name in vars(x)})
            return helpers[x, function]
        plain = x.py_func if isinstance(x, Dispatcher) else x
        if not isinstance(plain, FunctionType) or str(plain.__module__).partition(".")[0] in LIBRARIES:
            return x
        if x is plain and x in cpu_target.typing_context._globals:  # it has an overload
            return x
        if plain not in helpers:
            helpers[plain] = _Recursion()
            options = {"nopython": True, "boundscheck": True, "error_model": "numpy", "no_cfunc_wrapper": True}
            copied = _with_checked_helpers(plain, helpers)
            helpers[plain] = CPUDispatcher(copied, targetoptions=options, pipeline_class=_Pipeline)
        return helpers[plain]

    names = names_in(function.__code__)
    used = {name: checked(x) for name, x in function.__globals__.items() if name in names}
    cells = tuple(CellType(checked(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, function.__globals__ | used, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _numba_type(argument: Argument) -> Any:
    if argument.role == "constant":
        return Omitted(argument.value)
    element = numba.from_dtype(argument.dtype)
    if argument.role == "number":
        return element
    return types.Array(element, argument.rank, "C", readonly=argument.role == "input")


def _emit_entry(compiled: Any, arguments: Sequence[Argument]) -> ir.Module:
    """The function that `ENTRY` describes. It returns the word that an exception's pickle starts with."""
    context, kinds, word = cpu_target.target_context, compiled.signature.args, ir.IntType(64)
    module = compiled.library.create_ir_module(ENTRY)
    function = ir.Function(module, ir.FunctionType(word, [word.as_pointer()]), ENTRY)
    b = ir.IRBuilder(function.append_basic_block())
    words = (b.load(b.gep(function.args[0], [word(position)])) for position in itertools.count())
    values = {}
    for position, argument in sorted(enumerate(arguments), key=lambda item: item[1].role == "output"):
        kind = kinds[position]
        if argument.role == "constant":
            values[position] = context.get_constant_null(kind)
            continue
        element = getattr(kind, "dtype", kind)
        data = b.inttoptr(next(words), context.get_data_type(element).as_pointer())
        if argument.role == "number":
            values[position] = context.unpack_value(b, element, data)
            continue
        shape, itemsize = [next(words) for _ in range(argument.rank)], word(argument.dtype.itemsize)
        nbytes, *strides = reversed(list(itertools.accumulate(reversed(shape), b.mul, initial=itemsize)))
        if argument.role == "output":
            cgutils.memset(b, data, nbytes, 0)
        array = context.make_array(kind)(context, b)
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
        values[position] = array._getvalue()
    callee = context.declare_function(module, compiled.fndesc)
    status, _ = context.call_conv.call_function(b, callee, types.none, kinds, [values[k] for k in sorted(values)])
    with b.if_then(status.is_user_exc, likely=False):
        b.ret(b.load(b.bitcast(b.extract_value(b.load(status.excinfoptr), 0), word.as_pointer())))
    b.ret(word(0))
    return module


def is_numbas(file: str) -> bool:
    return os.path.abspath(file).startswith(_NUMBA_FOLDER) or file == "<string>"  # it generates some functions


def _refusal(error: Exception, name: str, kinds: Sequence[Any], source: Source) -> GEError:
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    places = [(file, int(line)) for file, line in re.findall(r'File "(.*?)", line (\d+)', text)]
    own = (place for place in places if not is_numbas(place[0]))
    file, line = next(own, source[:2])
    lines = (
        line.strip() for line in re.split(r'\n\s*File "|\nDuring: |\nThere are \d+ candidate', text)[0].split("\n")
    )
    reason = " ".join(line for line in lines if line and not line.startswith("Failed in nopython mode"))
    if _Recursion.__name__ in reason:
        reason = "recursion could overflow the stack, so write it as a loop"
    listed = ", ".join(map(str, kinds))
    remedy = "Inputs are read-only." if "setitem(readonly" in reason else "Keep to what Numba's nopython mode supports."
    cause = f"Numba cannot compile custom op {name}({listed}) in {os.path.abspath(file)}, line {line}: {reason}"
    return CustomOpError(cause, remedy)


def translate(loops: Any, name: str, arguments: Sequence[Argument], source: Source) -> str:
    """LLVM IR for the loops of the op `name`, with every index checked, and the `ENTRY` that calls them."""
    typing, context, kinds = cpu_target.typing_context, cpu_target.target_context, tuple(map(_numba_type, arguments))
    flags = Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.nrt = flags.boundscheck = True
    flags.error_model = "numpy"
    library = _Unoptimized(context.codegen(), name)
    config.reload_config()
    setting, config.BOUNDSCHECK = config.BOUNDSCHECK, None  # NUMBA_BOUNDSCHECK=0 would override the flag
    try:
        context.refresh()
        compiled = compile_extra(
            typing, context, _with_checked_helpers(loops, {}), kinds, None, flags, {}, library, _Pipeline
        )
    except Exception as error:  # not all that Numba raises is a NumbaError
        raise _refusal(error, name, kinds, source) from None
    finally:
        config.BOUNDSCHECK = setting
    if compiled.signature.return_type != types.none:
        cause = f"custom op {name} (at {source}) returns {compiled.signature.return_type}"
        raise CustomOpError(cause, "Write its results into its output parameters, as in y[:] = result.")
    library.add_ir_module(_emit_entry(compiled, arguments))
    module = library._final_module
    for linked in dict.fromkeys(library._linking_libraries):
        module.link_in(linked._get_module_for_linking(), preserve=True)
    for variable in module.global_variables:
        if variable.name.startswith("numba.dynamic.globals"):  # an address in this process
            cause = f"custom op {name} (at {source}) uses a large or strided global array, or a foreign function"
            raise UnsupportedError(cause, "Pass arrays as inputs.")
    return str(module)
