"""Telling apart the values that cannot change, the code that is not traced, and the guards for both."""

from __future__ import annotations

import collections
import datetime
import decimal
import enum
import fractions
import operator
import pathlib
import re
import site
import struct
import sysconfig
import types
from typing import Any

import numpy as np

from ge.errors import is_library_file
from ge.trace.state.tape import Ref, Tape

ABSENT: Any = object()  # in place of an item or an attribute that is not there


class Sealed:
    """One of ge's own objects that never changes, and so is a constant."""


_BY_VALUE = (
    *(int, float, complex, str, bytes, range, np.generic, np.dtype, decimal.Decimal, fractions.Fraction),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, pathlib.PurePath, re.Pattern),
)
_UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
_BY_IDENTITY = (
    *(type, Sealed, enum.Enum, types.NoneType, types.EllipsisType, types.NotImplementedType, types.CodeType),
    *_UNBOUND,
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.GenericAlias, types.UnionType),
    *(np.ufunc, type(np.sum), type(vars(np)["_NoValue"]), np.finfo, np.iinfo, type(np.s_), type(np.r_), type(np.c_)),
    *(type(np.mgrid), type(np.ogrid), operator.itemgetter, operator.attrgetter, operator.methodcaller, struct.Struct),
    type(vars(collections.namedtuple("Pair", "item"))["item"]),
)
# Packages whose functions run as they are. They keep no state, and have no effect but on their arguments.
PURE = {"numpy", "ml_dtypes", "math", "cmath", "re", "string", "textwrap", "json", "pprint", "reprlib", "unicodedata"}
PURE |= {"numbers", "fractions", "decimal", "statistics", "_string", "_codecs", "_struct", "keyword"}
# Those that only arrange their arguments or ask for their types, and so can work on stand-ins.
STRUCTURAL = {"builtins", "itertools", "operator", "_operator", "_functools", "_collections", "_heapq", "_bisect"}
STRUCTURAL |= {"typing", "_typing", "abc", "_abc", "enum", "inspect", "types", "_weakref", "_contextvars"}
STRUCTURAL |= {"warnings", "_warnings", "_py_warnings"}
# Those through which other threads would act on a store before the epilogue has made it.
OTHER_THREADS = ("threading", "queue", "multiprocessing", "concurrent", "asyncio")
# NumPy's functions that are traced as they are written, with their helpers, by the last part of their module's name.
_AS_WRITTEN = {
    "_function_base_impl": "angle asarray_chkfinite corrcoef cov gradient trapezoid unwrap",
    "_helper": "fftshift ifftshift",
    "_index_tricks_impl": "diag_indices_from fill_diagonal",
    "_linalg": """cross diagonal matrix_power multi_dot outer tensordot tensorinv tensorsolve trace _assert_2d
        _assert_stacked_2d _assert_stacked_square _multi_dot _multi_dot_matrix_chain_order _multi_dot_three""",
    "_polynomial_impl": "polyadd polyder polyint polysub polyval",
    "_scimath_impl": """arccos arcsin arctanh log log10 log2 logn power sqrt _fix_int_lt_zero _fix_real_abs_gt_1
        _fix_real_lt_zero _tocomplex""",
    "_shape_base_impl": "apply_over_axes",
    "_twodim_base_impl": "tril_indices_from triu_indices_from vander",
    "_type_check_impl": "iscomplex isreal",
    "fromnumeric": "resize",
    "function_base": "geomspace logspace",
    "numeric": "array_equiv isfortran rollaxis",
}
_DEFINERS = {
    *(("dataclasses", name) for name in ("dataclass", "make_dataclass", "field")),
    *(("functools", name) for name in ("wraps", "update_wrapper", "lru_cache", "cache", "total_ordering")),
    ("collections", "namedtuple"),
}
_NOT_INSTANTIABLE, _IMMUTABLE, _ON_THE_HEAP = 1 << 7, 1 << 8, 1 << 9  # flags of types
_INSTALLED = tuple({sysconfig.get_path("purelib"), *site.getsitepackages(), site.getusersitepackages()})


def package_of(x: Any) -> str:
    """The top-level package that defines a function or a class, or the class of any other object."""
    if isinstance(x, types.FunctionType):
        name = x.__globals__.get("__name__")
    elif isinstance(x, types.BuiltinFunctionType | types.MethodWrapperType) and not getattr(x, "__module__", None):
        kinds = x.__self__.__mro__ if isinstance(x.__self__, type) else type(x.__self__).__mro__
        name = next(
            (kind for kind in kinds if isinstance(vars(kind).get(x.__name__), (*_UNBOUND, type(id)))), kinds[0]
        ).__module__
    elif isinstance(x, _UNBOUND):
        name = x.__objclass__.__module__
    else:
        name = x.__module__ if isinstance(x, type | types.BuiltinFunctionType) else type(x).__module__
    return "numpy.random" if str(name).startswith("numpy.random") else str(name).partition(".")[0]


def is_definer(x: Any) -> bool:
    """Whether `x` is one of Python's functions that define a class or decorate a function."""
    return type(x) is types.FunctionType and (package_of(x), x.__qualname__.partition(".")[0]) in _DEFINERS


def is_traced_as_written(x: Any) -> bool:
    """Whether `x` is the Python source of one of NumPy's functions, and does nothing but call others that trace."""
    if type(x) is not types.FunctionType or package_of(x) != "numpy":
        return False
    return x.__name__ in _AS_WRITTEN.get(x.__globals__["__name__"].rpartition(".")[2], "").split()


def is_native(x: Any) -> bool:
    """Whether `x` belongs to a package that is not traced into."""
    if is_traced_as_written(x):
        return False
    return (package := package_of(x)) in PURE or package in STRUCTURAL or package == "ge" or is_definer(x)


def is_fixed(kind: type) -> bool:
    """Whether the attributes of a class cannot change, or are taken not to."""
    return is_native(kind) or bool(kind.__flags__ & _IMMUTABLE) or not kind.__flags__ & _ON_THE_HEAP


def is_installed(file: str) -> bool:
    """Whether `file` is part of a library that was installed with pip or the like."""
    return file.startswith(_INSTALLED)


def is_standard(file: str) -> bool:
    """Whether `file` is part of Python's standard library."""
    return file.startswith((sysconfig.get_path("stdlib"), "<frozen ")) and not is_installed(file)


def is_users(file: str) -> bool:
    return not (is_installed(file) or is_standard(file) or is_library_file(file))


def is_users_function(x: Any) -> bool:
    return type(x) is types.FunctionType and is_users(x.__code__.co_filename)


def is_compiled(kind: type) -> bool:
    """Whether instances of `kind` hold more than attributes: that is, whether it extends a class written in C."""
    makers = (vars(base).get("__new__") for base in kind.__mro__[:-1])
    return any(isinstance(new, types.BuiltinFunctionType) for new in makers) or bool(kind.__flags__ & _NOT_INSTANTIABLE)


def is_constant(x: Any) -> bool:
    """Whether `x` means the same at every call, so that a trace can use it as it is."""
    kind = type(x)
    if kind in (tuple, frozenset):
        return all(map(is_constant, x))
    if kind is slice:
        return is_constant((x.start, x.stop, x.step))
    if kind is types.BuiltinFunctionType or kind is types.MethodWrapperType:
        is_method = not isinstance(x.__self__, types.ModuleType) and hasattr(type(x.__self__), x.__name__)
        return not is_method or is_constant(x.__self__)
    if issubclass(kind, _BY_VALUE):
        return not issubclass(kind, np.void)
    return kind is object or issubclass(kind, _BY_IDENTITY) or kind.__module__ == "typing"


def value_key(x: Any) -> Any:
    """A key for a constant, by type and bits: 1, 1.0 and True differ, as do 0.0 and -0.0, and a NaN equals itself."""
    kind = type(x)
    if kind is tuple or kind is frozenset:
        return kind, tuple(map(value_key, x))
    if kind is slice or kind is range:
        return kind, value_key((x.start, x.stop, x.step))
    if isinstance(x, np.generic):
        return kind, x.dtype, x.tobytes()
    if isinstance(x, float | complex):
        return kind, struct.pack("dd", x.real, x.imag)
    if isinstance(x, decimal.Decimal | datetime.date | datetime.time):  # equal ones may print differently
        return kind, repr(x)
    return kind, x


def guard_value(tape: Tape, ref: Ref) -> None:
    """Serve only calls in which `ref` has the constant that it has now."""
    x = ref.value
    if type(x) is bool or x is ABSENT or type(x) is object or isinstance(x, _BY_IDENTITY) or not is_fixed(type(x)):
        tape.guard("{} is {}", ref, x)
    elif type(x) in (int, str) or (type(x) is float and x and x == x):
        tape.guard("type({0}) is {1} and {0} == {2}", ref, type(x), x)
    else:
        tape.guard("{0} is {1} or type({0}) is {2} and {3}({0}) == {4}", ref, x, type(x), value_key, value_key(x))
