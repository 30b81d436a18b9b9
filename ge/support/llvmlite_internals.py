"""The only module that uses llvmlite's private names."""

from __future__ import annotations

import ctypes

import llvmlite
import llvmlite.binding as llvm

from ge.support import versions

versions.require_series(llvmlite, "0.50")

_library = llvm.ffi.lib

# llvmlite puts every call behind this lock. LLVM asks only that threads share no context and no target machine,
# so the two calls that take the time go without it.
lock = _library._lock._lock
run_passes = _library.LLVMPY_RunNewModulePassManager._cfn  # (passes, module, pass builder)
_emit_to_memory = _library.LLVMPY_TargetMachineEmitToMemory._cfn

free_passes = llvm.newpassmanagers.NewPassManager._dispose  # a module pass manager's own `close` frees nothing


def emit_object(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """`machine.emit_object(module)`, without holding the lock meanwhile."""
    with llvm.ffi.OutputString() as error:
        if not (buffer := _emit_to_memory(machine, module, True, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(_library.LLVMPY_GetBufferStart(buffer), _library.LLVMPY_GetBufferSize(buffer))
    finally:
        _library.LLVMPY_DisposeMemoryBuffer(buffer)
