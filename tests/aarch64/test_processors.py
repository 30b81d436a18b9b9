"""What differs between x86 and Arm. The tests that need both run under `make test-aarch64`."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

from ge.codegen.assembly import executor
from ge.codegen.llvm import Function, Lanes, jit
from ge.device import host
from tests.aarch64 import travelling

NEON = host.TARGETS["neon"]
emulated = pytest.mark.skipif("NATIVE_PYTHON" not in os.environ, reason="`make test-aarch64` runs it")


@emulated
def test_the_features_are_those_of_the_emulated_core():
    features = {"cortex-a72": set(), "neoverse-n1": {"dotprod"}, "neoverse-v1": {"dotprod", "i8mm", "sve"}}
    target = host.target()
    assert target.cpu == Path(sys.executable).name
    assert target.features & {"neon", *features["neoverse-v1"]} == {"neon", *features[target.cpu]}


@emulated
def test_a_file_from_x86_opens_on_arm_and_goes_back(tmp_path):
    def on_x86(step, path):
        command = [os.environ["NATIVE_PYTHON"], "-m", travelling.__name__, step, path]
        assert subprocess.check_output(command, text=True).startswith("x86_64")

    on_x86("save", tmp_path / "x86.om")
    travelling.check(tmp_path / "x86.om").save(tmp_path / "arm.om")
    travelling.check(tmp_path / "arm.om", own_code=True)
    on_x86("check", tmp_path / "arm.om")


@pytest.mark.parametrize(("emit", "since"), [(executor.emit_run, "define"), (executor.emit_serve, "cmpxchg")])
def test_a_thread_has_an_instruction_barrier_before_its_first_kernel(emit, since):
    """No emulator shows its absence. A worker needs it after it has joined a job, whose code may be new."""
    text = emit("function", NEON).text
    assert re.search(r"llvm\.aarch64\.isb|call i64 %", text[text.index(since) :])[0] == "llvm.aarch64.isb"


@pytest.mark.parametrize("features", [{"neon"}, {"neon", "sve"}])
def test_a_cores_name_does_not_bring_sve_where_the_system_lacks_it(features):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = replace(NEON, cpu="neoverse-v2", features=frozenset(features))
    f = Function("copy", [np.dtype(np.float32), int], target)
    x, count = f.parameters
    (x + 4).store(x.load(Lanes(4, count)), Lanes(4, count))
    assembly = jit._target_machine(target).emit_assembly(llvm.parse_assembly(f.finish().text))
    assert ("ld1w" in assembly) == ("sve" in features)
