"""From Numba's IR for a user's loops to code that stands alone: it needs no Python, no Numba and no particular CPU."""

from __future__ import annotations

import ctypes
import ctypes.util
import pickle
import re
from collections.abc import Callable, Sequence

import llvmlite.binding as llvm

from ge import errors
from ge.codegen.custom import runtime
from ge.codegen.custom.code import ENTRY, Argument, Portable
from ge.codegen.custom.translation import is_numba_file, translate
from ge.codegen.llvm import jit, numba_internals
from ge.device.runtime.program import Raised, Raises
from ge.errors import GEError, Source, UnsupportedError

# For a builtin exception, the error of ge's that is one too.
_ERRORS: dict[type[BaseException], type[GEError]] = {
    IndexError: errors.BoundsError,
    MemoryError: errors.OutOfMemoryError,
    NotImplementedError: errors.UnsupportedError,
    OverflowError: errors.RangeError,
    TypeError: errors.ArgumentError,
    ValueError: errors.ArgumentError,
}
# What the user wrote, by the symbols that its code needs.
_FEATURES = {
    r"unresolved\.ref": "recursion",
    r"rnd_|random_state": "random numbers",
    r"numba_(xx|ez_|raw_|x)": "BLAS or LAPACK, as np.dot, @ and np.linalg do",
    r"numba_(dict|list|set)_": "a dict or a typed list",
    r"^_?Py|numba_gil|numba_unpickle": "the Python interpreter, as print and objmode do",
}
# Numba describes each exception that code can raise by a pickle.
_PICKLE = re.compile(r'^(@"?\.const\.pickledata\.[\da-f.]+"?) = .*?constant \[\d+ x i8\] c"(.*?)".*$', re.MULTILINE)
# And it has a function for each that makes Python objects of the arguments that are not constants.
_BOXING = re.compile(r'^define [^@\n]*(@"?__excinfo_unwrap_args[\w.]+"?)\(.*?^}', re.MULTILINE | re.DOTALL)


def portable(loops: Callable[..., None], name: str, arguments: Sequence[Argument]) -> Portable:
    """Compile the loops of the op `name` for these arguments."""
    source = Source(loops.__code__.co_filename, loops.__code__.co_firstlineno, loops.__name__)
    with numba_internals.lock:
        text = translate(loops, name, arguments, source)
        text = _BOXING.sub(r"define internal ptr \1(ptr %arguments) {\n  ret ptr null\n}", text)
        text = text.replace("@llvm.powi.f64.i32", "@powi.double").replace("@llvm.powi.f32.i32", "@powi.float")
        module = llvm.parse_assembly(re.sub(r"^target .*$", "", text, flags=re.MULTILINE))
        module.link_in(llvm.parse_assembly(runtime.TEXT))
        module = llvm.parse_assembly(runtime.with_cleanup(str(module)))
        _prune(module)
        _check_imports(jit.imports_of(module), name, source)
        text, cases = _numbered(str(module), source)
        return Portable(_anonymous(llvm.parse_assembly(text)).as_bitcode(), Raises(name, cases))


def _prune(module: llvm.ModuleRef) -> None:
    """Drop all that `ENTRY` does not need."""
    jit.internalize(module, keep=ENTRY)
    passes = llvm.create_new_module_pass_manager()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, numba_internals.pass_builder(opt=0))


def _check_imports(imports: Sequence[str], name: str, source: Source) -> None:
    c_library = ctypes.CDLL(ctypes.util.find_library("m"))
    if foreign := [symbol for symbol in imports if not hasattr(c_library, symbol)]:
        known = (what for pattern, what in _FEATURES.items() if any(re.search(pattern, item) for item in foreign))
        raise UnsupportedError(
            f"custom op {name} (at {source}) uses {next(known, foreign[0])}, which a model's code cannot hold",
            "Write that part as loops, or compute it outside the op and pass it as an input.",
        )


def _numbered(text: str, default: Source) -> tuple[str, tuple[Raised, ...]]:
    """Put a number in place of each pickle. Numba made them in this process, and they go no further."""
    numbers: dict[Raised, int] = {}

    def number(match: re.Match[str]) -> str:
        data = re.sub(rb"\\(\\|..)", lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), match[2].encode())
        kind, arguments, place = pickle.loads(data)
        source = Source(place[1], place[2], place[0]) if place and not is_numba_file(place[1]) else default
        raised = _raised(kind or RuntimeError, arguments, source)
        return f"{match[1]} = internal constant i64 {numbers.setdefault(raised, len(numbers) + 1)}"

    return _PICKLE.sub(number, text), tuple(numbers)


def _raised(kind: type[BaseException], arguments: Sequence[object], source: Source) -> Raised:
    constants = [str(item) if isinstance(item, str | int | float) else "..." for item in arguments]
    ours = (base if base.__module__ == errors.__name__ else _ERRORS.get(base) for base in kind.__mro__)
    error = next(filter(None, ours), errors.CustomOpError)
    return Raised(error, f"{kind.__name__}: {' '.join(constants)}".removesuffix(": "), source)


def _anonymous(module: llvm.ModuleRef) -> llvm.ModuleRef:
    """Replace Numba's names, whose counters and addresses would give equal code another digest in each process."""
    module.name = ENTRY
    own = [item for item in (*module.functions, *module.global_variables) if not item.is_declaration]
    for position, item in enumerate(own):
        if item.name != ENTRY:
            item.name = f"custom.{position}"
    for function in module.functions:
        for block in function.blocks:
            for item in (block, *block.instructions):
                if item.name:
                    item.name = ""
    return module
