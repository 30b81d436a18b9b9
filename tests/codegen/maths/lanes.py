"""Compiles elementwise expressions into one loop over arrays, and runs it."""

import ctypes

import numpy as np
import pytest

from ge.codegen.llvm.function import Function
from ge.codegen.llvm.jit import Compilation
from ge.codegen.llvm.values import full
from ge.device import host
from ge.device.runtime.loader import Library
from ge.errors import ArgumentError


def runnable_target(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GE_CPU_TARGET", name)
        try:
            return host.target()
        except ArgumentError:
            pytest.skip(f"this CPU does not run {name}")


def build(body, dtypes, width, target):
    """`body` maps one value of each dtype to a dict of values. Gives the object code and the results' dtypes."""
    f = Function("lanes", [int, np.dtype(np.uint8), *dtypes], target)
    count, output, *inputs = f.parameters
    with f.loop(0, count, width) as i:
        results = body(*((x + i).load(full(width)) for x in inputs))
        for row, y in enumerate(results.values()):
            ((output + count * (8 * row)).view(y.dtype) + i).store(y, full(width))
    return Compilation(f.finish(), target).run(), {key: y.dtype for key, y in results.items()}


def run(body, arrays, width, target):
    """The dict of arrays that `body` gives for `arrays`, which have one length."""
    code, dtypes = build(body, [x.dtype for x in arrays], width, target)
    library = Library([code])
    size = len(arrays[0])
    count = -(-size // width) * width
    buffers = [np.zeros((len(dtypes), 8 * count), np.uint8), *(np.resize(x, count) for x in arrays)]
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * len(buffers))
    signature(library.addresses[code.name])(count, *(x.ctypes.data for x in buffers))
    return {key: row.view(dtype)[:size] for row, (key, dtype) in zip(buffers[0], dtypes.items(), strict=True)}
