import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ge.codegen.llvm import Function, cache
from ge.device import host
from ge.device.runtime.loader import Library, ObjectCode
from tests.device.runtime.processes import output_of


def test_kernels_load_when_free_pages_are_gigabytes_apart():
    script = """
        import mmap
        x, kept = np.linspace(0, 1, 64 * 64, dtype=np.float32).reshape(64, 64), []
        for _ in range(60):
            kept += [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(300)]
            with mmap.mmap(-1, mmap.PAGESIZE):
                kept.append(mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE, 0))  # addresses only, with no memory behind them
            kept.append(function := ge.jit(lambda x: np.exp(x @ x)))
            np.testing.assert_allclose(function(x), np.exp(x @ x), rtol=1e-4)
        print(len(kept))
    """
    assert output_of(script) == str(60 * 302)


def test_a_missing_function_is_found_before_anything_is_loaded():
    with pytest.raises(OSError, match="no_such_function"):
        Library([ObjectCode("kernel", b"", ("no_such_function",))])


@pytest.mark.parametrize(("target", "barriers"), [("neon", 2), ("avx2", 0)])
def test_on_arm_each_thread_makes_a_system_call_before_its_first_entry(monkeypatch, target, barriers):
    """No emulator shows its absence."""

    def emit(name, target):
        f = Function(name, [int], target)
        f.leave(f.parameters[0] + 1)
        return f.finish()

    code, callers = cache.object_code("the next number", host.target(), emit), []
    library = Library([code])
    monkeypatch.setattr(host, "target", lambda: host.TARGETS[target])
    monkeypatch.setattr(os, "getppid", lambda: callers.append(threading.current_thread()))
    function = library.function(code.name, ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64))
    with ThreadPoolExecutor(1) as other:
        assert [*other.map(function, [1, 2]), *map(function, [3, 4])] == [2, 3, 4, 5]
    assert len(callers) == len(set(callers)) == barriers
