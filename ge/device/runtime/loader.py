"""Loading object code into this process. It needs llvmlite, but not Numba."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from ge.device import host
from ge.support import locks

_PYTHONS_FUNCTIONS = (
    *("PyThread_acquire_lock", "PyThread_release_lock"),
    *("PyGILState_Ensure", "PyGILState_Release", "PyErr_CheckSignals", "PyErr_Fetch"),
)
_lock = locks.new()


class ObjectCode(NamedTuple):
    """A relocatable object that defines the function `name`."""

    name: str
    data: bytes
    imports: tuple[str, ...]  # the functions that it calls


@functools.cache
def _initialize() -> None:
    """Set up LLVM, and let it find the functions that kernels call."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    ctypes.CDLL(ctypes.util.find_library("m") if not hasattr(ctypes.CDLL(None), "cbrt") else None, ctypes.RTLD_GLOBAL)
    for name in _PYTHONS_FUNCTIONS:
        llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)


class Library:
    """Objects linked together. Their machine code is freed with the library."""

    def __init__(self, objects: Sequence[ObjectCode]) -> None:
        names = {code.name for code in objects}
        with locks.delaying_fork(), locks.uninterrupted(), _lock:
            _initialize()
            machine = llvm.Target.from_default_triple().create_target_machine(opt=0)  # for the empty module
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            # An unresolved symbol would load silently, and crash when it is called.
            imports = {name for code in objects for name in code.imports} - names
            if missing := sorted(name for name in imports if not llvm.address_of_symbol(name)):
                raise OSError(f"kernels call {', '.join(missing)}, which this process lacks")
            for code in objects:
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.data))
            self._engine.finalize_object()
            self.addresses: dict[str, int] = {name: self._engine.get_function_address(name) for name in names}

    def function(self, name: str, prototype: Callable[[int], Callable[..., int]]) -> Callable[..., int]:
        """A function that any thread may call, for as long as the library lives.

        On Arm, a core must synchronise its instruction stream before it runs code that another has loaded. A barrier
        within that code would come too late, so each thread first makes a system call, which is such a barrier.
        """
        native, thread = prototype(self.addresses[name]), threading.local()

        def after_barrier(*arguments: int) -> int:
            if not hasattr(thread, "has_entered"):
                os.getppid()
                thread.has_entered = True
            return native(*arguments)

        return native if host.target().is_x86 else after_barrier
