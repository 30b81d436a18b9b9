"""Code that is written to the Array API standard, against `array_api_strict`, and libraries that are."""

import inspect
import os
import subprocess
import sys

import array_api_strict as strict
import numpy as np
import pytest

import ge
from ge.ops.core.operands import leaves
from tests.trace.numpy.decorated import function_of
from tests.trace.numpy.test_coverage import arrays

# Every other function takes x, or x and v.
ARGUMENTS = {
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"], "k, i"),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], "m, x > 0"),
    **dict.fromkeys(["unique_all", "unique_counts", "unique_inverse", "bitwise_invert"], "k"),
    **dict.fromkeys(["cumulative_sum", "cumulative_prod"], "x, axis=1, include_initial=True"),
    **dict.fromkeys(["concat", "stack"], "[x, x], axis=1"),
    **dict.fromkeys(["linalg.det", "linalg.inv", "linalg.slogdet", "linalg.eigh", "linalg.eigvalsh"], "a"),
    **dict.fromkeys(["linalg.eig", "linalg.eigvals"], "a"),
    **dict.fromkeys(
        ["fft.fft", "fft.ifft", "fft.fftn", "fft.ifftn", "fft.irfft", "fft.irfftn", "fft.hfft"], "x * 1j + v"
    ),
    **dict.fromkeys(["broadcast_arrays", "vecdot", "matmul", "linalg.matmul"], "x, v"),
    **dict.fromkeys(["tensordot", "linalg.tensordot"], "t, x"),
    **dict.fromkeys(["meshgrid", "linalg.outer"], "v, w"),
    "imag": "x * 1j",
    "logical_not": "m",
    "astype": "x, xp.float32",
    "broadcast_to": "v, (2, 4)",
    "clip": "x, min=-0.5, max=abs(v)",
    "expand_dims": "x, axis=1",
    "full_like": "x, 2.5",
    "isin": "k, i",
    "moveaxis": "t, 0, -1",
    "permute_dims": "t, (2, 0, 1)",
    "repeat": "x, i, axis=1",
    "reshape": "x, (-1, 2)",
    "roll": "x, 1, axis=0",
    "searchsorted": "xp.sort(v), x",
    "squeeze": "x[:1, :], axis=0",
    "take": "x, i, axis=1",
    "take_along_axis": "x, k % 4, axis=1",
    "tile": "x, (2, 1)",
    "where": "m, x, 0.5",
    "linalg.cholesky": "a @ a.mT, upper=True",
    "linalg.cross": "x[:, :3], v[:3]",
    "linalg.matrix_power": "a, 3",
    "linalg.solve": "a, v",
}
OTHER_CALLS = [
    "xp.sort(xp.unique_values(k)), xp.argsort(k, stable=True), xp.var(x, axis=0, correction=1), x.to_device(x.device)",
    "xp.zeros(4, dtype=x.dtype, device=x.device) + v, xp.ones((3, 1)) * x, xp.full((4,), 2.0) * v, xp.eye(4) @ a",
    "xp.arange(4, device=i.device) + i, xp.linspace(0, 1, 4) * v, xp.asarray(x, dtype=xp.complex64, copy=True)",
    "xp.fft.fftfreq(4) * v, xp.fft.rfftfreq(6) * v, x * xp.finfo(x.dtype).eps",
    "xp.astype(k, xp.result_type(k, xp.int8))",
]
TAKE_NO_ARRAY = """__array_namespace_info__ arange asarray broadcast_shapes can_cast empty empty_like eye finfo
    from_dlpack full iinfo isdtype linspace ones result_type unique_values zeros fft.fftfreq fft.rfftfreq"""


def standard_calls():
    for prefix, module in {"": strict, "linalg.": strict.linalg, "fft.": strict.fft}.items():
        for name in sorted(module.__all__):
            function, name = getattr(module, name), prefix + name
            if inspect.isfunction(function) and "flags" not in name and name not in TAKE_NO_ARRAY.split():
                usual = "x, v" if "x2" in inspect.signature(function).parameters else "x"
                yield f"xp.{name}({ARGUMENTS.get(name, usual)})"


CALLS = [*standard_calls(), *OTHER_CALLS]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("part", range(12))
def test_the_standard(part):
    given, calls = arrays("real", 0), CALLS[part::12]
    function = function_of(f"xp = x.__array_namespace__(); {', '.join(f'({call},)' for call in calls)}", list(given))
    results = zip(ge.jit(function)(*given.values()), function(*map(strict.asarray, given.values())), strict=True)
    for call, (ours, theirs) in zip(calls, results, strict=True):
        for a, b in zip(leaves(ours), leaves(theirs), strict=True):
            np.testing.assert_allclose(a, np.from_dlpack(b), 1e-6, 1e-12, err_msg=call, strict=True)


LIBRARIES = """
import numpy as np, scipy.fft, scipy.special, scipy.stats, ge

def f(x):
    return scipy.special.logsumexp(x, 1), scipy.special.softmax(x, 0), scipy.stats.zscore(x)

def g(x):
    return [scipy.fft.rfft(x * 2, norm="ortho") + 1]

for function, host_tasks in (f, 0), (g, 1):
    jitted = ge.jit(function)
    for seed in range(3):
        x = np.random.default_rng(seed).normal(size=(5, 8))
        for ours, theirs in zip(jitted(x), function(x), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-12, strict=True)
    ((_, model),) = jitted._models.values()
    assert [task.unit for task in model.program.tasks].count("host") == host_tasks
"""


@pytest.mark.parametrize("is_on", ["1", ""])
def test_scipy(is_on, tmp_path):
    (tmp_path / "program.py").write_text(LIBRARIES)
    variables = {name: x for name, x in (os.environ | {"SCIPY_ARRAY_API": is_on}).items() if x}
    subprocess.run([sys.executable, "-Werror", tmp_path / "program.py"], env=variables, check=True)
