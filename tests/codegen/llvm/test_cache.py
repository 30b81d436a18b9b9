"""Compiling on several threads, and what the cache's keys cover."""

import ast
import threading
from functools import partial
from pathlib import Path

import pytest

from ge.codegen.llvm import cache, jit
from ge.codegen.llvm.function import Function
from ge.device import host
from ge.graph.dtypes import I64
from ge.support import fingerprints, folders


def emit_scaling(factor, name, target):
    f = Function(name, [I64, int], target)
    data, count = f.parameters
    with f.loop(0, count) as k:
        (data + k).store((data + k).load() * factor + k)
    return f.finish()


@pytest.fixture
def compile_all(monkeypatch, tmp_path_factory):
    def compile_all(threads, count=12):
        monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setenv("GE_NUM_THREADS", str(threads))
        with cache.Batch(host.target()) as batch:
            names = [batch.request(f"times {k}", partial(emit_scaling, k)) for k in range(count)]
            return [batch.code(name) for name in names]

    return compile_all


def compiling_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("ge-compile")]


def test_code_does_not_depend_on_the_thread_count(compile_all):
    alone = compile_all(1)
    assert len({code.data for code in alone}) == len(alone)
    assert compile_all(4) == alone
    assert len(list((folders.cache() / "kernels").glob("*.kernel"))) == len(alone)
    assert not compiling_threads()


def test_compiles_when_no_thread_can_start(compile_all, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    expected = compile_all(1, count=3)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert compile_all(4, count=3) == expected


def test_a_lone_kernel_needs_no_thread(compile_all, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda thread: pytest.fail("a thread was started"))
    assert len(compile_all(4, count=1)) == 1


def test_an_interruption_leaves_no_thread_and_no_partial_file(compile_all):
    expected = compile_all(2, count=2)
    with pytest.raises(KeyboardInterrupt), cache.Batch(host.target()) as batch:
        for k in range(100, 106):
            batch.request(f"times {k}", partial(emit_scaling, k))
        raise KeyboardInterrupt
    assert not compiling_threads()
    assert {path.suffix for path in (folders.cache() / "kernels").glob("ge_*")} == {".kernel"}
    assert compile_all(2, count=2) == expected


def test_new_code_generators_give_the_same_code(compile_all, monkeypatch):
    expected = compile_all(1, count=2)
    monkeypatch.setattr(jit, "shared", generators := jit.CodeGenerators())
    assert compile_all(1, count=2) == expected
    assert len(generators._idle[host.target()]) == 1


def test_the_fingerprint_covers_what_the_emitters_import():
    assert all(fingerprints.source_files([part]) for part in cache.KERNEL_SOURCES)
    rooms = ["loopir", "llvm", "maths", "vector", "cube", "custom/code", "assembly/kernels", "assembly/executor"]
    imported = set()
    for path in fingerprints.source_files(f"codegen/{room}" for room in rooms):
        for node in ast.walk(ast.parse(Path(path).read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ge."):
                part = node.module.removeprefix("ge.").replace(".", "/")
                for alias in node.names:
                    imported.update(
                        fingerprints.source_files([f"{part}/{alias.name}"]) or fingerprints.source_files([part])
                    )
    decide_no_code = ["errors", "device/runtime", "support"]
    assert imported and not imported - set(fingerprints.source_files([*cache.KERNEL_SOURCES, *decide_no_code]))
