"""Translating a user's Python loops to LLVM IR, with Numba's compiler."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
from llvmlite import ir

from ge.codegen.custom.captured import is_library, names_in
from ge.codegen.custom.code import ENTRY, Argument
from ge.codegen.llvm import numba_internals
from ge.codegen.llvm.numba_internals import CheckedFunction
from ge.errors import CustomOpError, GEError, Source, UnsupportedError

_NUMBA_FOLDER = os.path.dirname(numba.__file__) + os.sep
_WORD = ir.IntType(64)


def translate(loops: Any, name: str, arguments: Sequence[Argument], source: Source) -> str:
    """LLVM IR for the loops of the op `name`, with every index checked, and the `ENTRY` that calls them."""
    kinds = tuple(map(_numba_type, arguments))
    try:
        function = CheckedFunction(_with_checked_helpers(loops, {}), name, kinds)
    except Exception as error:  # not all that Numba raises is a NumbaError
        raise _compile_error(error, name, kinds, source) from None
    if function.signature.return_type != numba.none:
        cause = f"custom op {name} (at {source}) returns {function.signature.return_type}"
        raise CustomOpError(cause, "Write its results into its output parameters, as in y[:] = result.")
    _emit_entry(function, arguments)
    module = function.link()
    for variable in module.global_variables:
        if variable.name.startswith("numba.dynamic.globals"):  # an address in this process
            cause = f"custom op {name} (at {source}) uses a large or strided global array, or a foreign function"
            raise UnsupportedError(cause, "Pass arrays as inputs.")
    return str(module)


def _numba_type(argument: Argument) -> Any:
    if argument.role == "constant":
        return numba.types.Omitted(argument.value)
    element = numba.from_dtype(argument.dtype)
    if argument.role == "number":
        return element
    return numba.types.Array(element, argument.rank, "C", readonly=argument.role == "input")


class _Recursion:
    """Stands for a helper within itself. Numba cannot type it, and so says where it is called."""


def _with_checked_helpers(function: Any, helpers: dict[Any, Any]) -> Any:
    """A copy of `function`, in which each of the user's functions that it names is compiled as it is itself."""

    def checked(x: Any) -> Any:
        if isinstance(x, ModuleType) and not is_library(x.__name__):
            if (x, function) not in helpers:
                helpers[x, function] = copy = ModuleType(x.__name__)
                vars(copy).update({name: checked(vars(x)[name]) for name in names if name in vars(x)})
            return helpers[x, function]
        plain = x.py_func if numba.extending.is_jitted(x) else x
        if not isinstance(plain, FunctionType) or is_library(plain.__module__):
            return x
        if x is plain and numba_internals.has_overload(x):
            return x
        if plain not in helpers:
            helpers[plain] = _Recursion()
            helpers[plain] = numba_internals.checked_helper(_with_checked_helpers(plain, helpers))
        return helpers[plain]

    names = names_in(function.__code__)
    used = {name: checked(x) for name, x in function.__globals__.items() if name in names}
    cells = tuple(CellType(checked(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, function.__globals__ | used, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _emit_entry(function: CheckedFunction, arguments: Sequence[Argument]) -> None:
    """Define `ENTRY`, which unpacks its words into the arguments of `function`, zeroes the outputs and calls it."""
    entry = ir.Function(function.caller, ir.FunctionType(_WORD, [_WORD.as_pointer()]), ENTRY)
    b = ir.IRBuilder(entry.append_basic_block())
    words = (b.load(b.gep(entry.args[0], [_WORD(position)])) for position in itertools.count())

    def unpack(argument: Argument, kind: Any) -> ir.Value:
        if argument.role == "constant":
            return function.omitted(kind)
        if argument.role == "number":
            return function.number(b, kind, function.pointer(b, kind, next(words)))
        data = function.pointer(b, kind.dtype, next(words))
        shape, itemsize = [next(words) for _ in range(argument.rank)], _WORD(argument.dtype.itemsize)
        nbytes, *strides = reversed(list(itertools.accumulate(reversed(shape), b.mul, initial=itemsize)))
        if argument.role == "output":
            numba_internals.memset(b, data, nbytes, 0)
        return function.array(b, kind, data=data, shape=shape, strides=strides, itemsize=itemsize)

    outputs_last = sorted(range(len(arguments)), key=lambda k: arguments[k].role == "output")
    values = {k: unpack(arguments[k], function.signature.args[k]) for k in outputs_last}
    function.call(b, [values[k] for k in sorted(values)], _WORD)
    b.ret(_WORD(0))


def is_numba_file(file: str) -> bool:
    return os.path.abspath(file).startswith(_NUMBA_FOLDER) or file == "<string>"  # it generates some functions


def _compile_error(error: Exception, name: str, kinds: Sequence[Any], source: Source) -> GEError:
    """Shorten Numba's report to its first reason, and the first line of the user's code that it names."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))  # its colours
    places = [(file, int(line)) for file, line in re.findall(r'File "(.*?)", line (\d+)', text)]
    file, line = next((place for place in places if not is_numba_file(place[0])), source[:2])
    summary = re.split(r'\n\s*File "|\nDuring: |\nThere are \d+ candidate', text)[0]
    parts = map(str.strip, summary.split("\n"))
    reason = " ".join(part for part in parts if part and not part.startswith("Failed in nopython mode"))
    if _Recursion.__name__ in reason:
        reason = "recursion could overflow the stack, so write it as a loop"
    listed = ", ".join(map(str, kinds))
    remedy = "Inputs are read-only." if "setitem(readonly" in reason else "Keep to what Numba's nopython mode supports."
    cause = f"Numba cannot compile custom op {name}({listed}) in {os.path.abspath(file)}, line {line}: {reason}"
    return CustomOpError(cause, remedy)
