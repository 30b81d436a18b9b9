"""The attributes of traced values, and of objects whose methods are not traced."""

from __future__ import annotations

import array
import sys
from typing import Any

from ge.errors import UnsupportedError
from ge.ops.core import Handle, Size, Tensor
from ge.ops.core.tensor import Method, UnsupportedAttributeError
from ge.trace.calls.opaque import call_opaque
from ge.trace.calls.special import specimen
from ge.trace.numpy.layouts import laid_out
from ge.trace.state.recording import Recording
from ge.trace.state.tape import Ref
from ge.trace.state.values import ABSENT, package_of

_HARMLESS_OBJECTS = {"builtins", "functools", "types", "_weakref", "weakref", "_contextvars"}
_READ_BUFFERS = ("__getitem__", "__len__", "__iter__", "__contains__", "__eq__", "tolist", "tobytes", "decode")


class _Flags:
    """The `flags` of a traced array. Its layout is known only if it is sure to have no gaps."""

    __slots__ = ("_array",)

    def __init__(self, array: Tensor) -> None:
        self._array = array
        array.scope.root.relies_on_flags = True

    def __getitem__(self, name: str) -> bool:
        return getattr(self, {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}.get(name, name.lower()))

    def __getattr__(self, name: str) -> bool:
        array = self._array
        if name == "writeable" and (array.read_only is None or array.read_only.startswith("NumPy")):
            return array.read_only is None
        if name in ("c_contiguous", "contiguous", "f_contiguous", "fortran", "forc", "fnc") and array.is_packed:
            if name.endswith("contiguous") and name[0] == "c" and not array.order:
                return True
            sizes = [0 if size == 0 else 1 if size == 1 else 2 for size in array.shape]
            return bool(getattr(laid_out(sizes, array.dtype, array.order).flags, name))
        raise UnsupportedAttributeError(f"flags.{name} of a traced array is not known", "Ask before the call.")


class TracedAttributes:
    """The attributes of a traced value: those of the array or the number that it stands for."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def get(self, name: str) -> Any:
        handle, real = self._handle, specimen(self._handle)
        if name == "__class__":
            return type(real)
        if name == "__array_namespace__" and hasattr(real, name):
            return lambda **version: handle.scope.root.load_constant(real.__array_namespace__(**version), "np")  # type: ignore[attr-defined]
        if name == "flags" and isinstance(handle, Tensor) and handle.is_array:
            return _Flags(handle)
        if isinstance(handle, Size):
            return getattr(handle.contents(f".{name}"), name)
        return getattr(handle, name)

    def set(self, name: str, value: Any = ABSENT) -> None:
        if name in ("real", "imag", "flat") and value is not ABSENT and self._handle.is_array:
            getattr(self._handle, name)[...] = value
            return
        raise UnsupportedError(f"a traced value's {name} cannot be set", "Use .reshape() or x[...] = value.")


def opaque_attribute(recording: Recording, stand_in: Any, ref: Ref, name: str) -> Any:
    """An attribute of an object whose methods are not traced."""
    kind = type(ref.value)
    if not callable(getattr(kind, name, None)):
        found = recording.tape.compute("getattr({}, {}, {})", ref, name, AttributeError, path=ref.part(name))
        if (value := recording.load(found)) is AttributeError:
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        return value
    package = package_of(kind)
    title = getattr(ref.value, "__name__", kind.__name__) if name == "__call__" else f"{kind.__name__}.{name}"
    is_buffer = issubclass(kind, bytearray | memoryview | array.array)  # an array of the run may look at it
    is_harmless = name in _READ_BUFFERS if is_buffer else package in _HARMLESS_OBJECTS or name == "__setattr__"
    if package in sys.stdlib_module_names and not is_harmless:
        raise UnsupportedError(f"{title} cannot be traced", "Call it outside the function.")
    return lambda *args, **kwargs: call_opaque(recording, Method(name), (stand_in, *args), kwargs, title)
