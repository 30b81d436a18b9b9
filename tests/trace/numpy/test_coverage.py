"""Each public name of NumPy and of `ndarray` matches NumPy under the decorator, or is on the manual's short list."""

import re
import types
from pathlib import Path

import numpy as np
import pytest

import ge
from ge.graph import dtypes
from tests.trace.numpy.decorated import check, check_each

CALLS = Path(__file__).with_name("calls.txt").read_text().splitlines()
MODULES = {"np": np, "np.linalg": np.linalg, "np.fft": np.fft, "np.emath": np.emath}
NAMES = {f"{prefix}.{name}": getattr(module, name) for prefix, module in MODULES.items() for name in module.__all__}
UFUNCS = {name: x for name, x in NAMES.items() if isinstance(x, np.ufunc) and not x.signature and x is not np.isnat}
SCALAR_TYPES = [name for name, x in NAMES.items() if x in np.sctypeDict.values() and np.dtype(x) in dtypes.ALL]


def short_list():
    page = (Path(ge.__file__).parents[1] / "docs/numpy.md").read_text()
    section = page.partition("## What does not trace")[2].partition("\n## ")[0]
    names = re.findall(r"`([\w.]+)`", "".join(line for line in section.splitlines() if line.startswith("|")))
    return {name if name[0] == "." else f"np.{name}" for name in names}


def arrays(kind, seed):
    random = np.random.default_rng(seed)

    def noise(*shape):
        return random.normal(size=shape) + (1j * random.normal(size=shape) if kind == "complex" else 0)

    made = {"x": noise(3, 4), "t": noise(2, 3, 4), "v": noise(4), "w": noise(4), "a": noise(4, 4), "holes": noise(3, 4)}
    made |= {"stack": noise(37, 4, 4), "big": noise(20, 20), "i": random.integers(0, 4, 4)}
    made |= {"k": random.integers(0, 9, (3, 4)), "m": random.permuted(np.arange(12).reshape(3, 4) < 5 + seed)}
    made["holes"][seed, 1] = np.nan
    return {name: np.asfortranarray(x) for name, x in made.items()} if kind == "fortran" else made


def is_passive(x):
    """Whether it takes no array: a constant, a module, an error or an abstract class."""
    is_abstract = isinstance(x, type) and (x in (np.ndarray, np.ufunc, np.flatiter) or issubclass(x, Exception))
    is_abstract |= isinstance(x, type) and issubclass(x, np.generic) and x not in np.sctypeDict.values()
    return is_abstract or isinstance(x, types.ModuleType | int | float | str | dict | tuple | np.bool_ | None)


def test_every_name_is_tried_or_listed():
    text, listed = "\n".join(CALLS), short_list()
    tried = {*re.findall(r"\bnp(?:\.linalg|\.fft|\.emath)?\.\w+", text), *UFUNCS, *SCALAR_TYPES}
    tried |= set(re.findall(r"(?:\b[a-z]|\)|\])(\.\w+)", text))
    everything = {name for name, x in NAMES.items() if not is_passive(x)}
    everything |= {f".{name}" for name in dir(np.ndarray) if name[0] != "_"}
    assert sorted(everything - tried - listed) == []
    assert sorted(listed & tried) == []


@pytest.mark.parametrize("kind", ["real", "complex", "fortran"])
@pytest.mark.parametrize("source", CALLS, ids=[re.sub(r"\W+", "_", line)[:32] for line in CALLS])
def test_call(source, kind):
    """The second call, with other values, shows that none was taken for a constant."""
    (check if kind == "real" else check_each)(source, arrays(kind, 0), arrays(kind, 1))


def calls_of(ufunc, name, kind):
    """A call on integers, on floats and on complex numbers, where it has a loop for them."""
    for code, operands in ({"l": "ki", "d": "xv"} if kind == "real" else {"D": "xv"}).items():
        if any(loop.startswith(code * ufunc.nin) for loop in ufunc.types):
            yield f"{name}({', '.join(operands[: ufunc.nin])})"


@pytest.mark.parametrize("kind", ["real", "complex"])
@pytest.mark.parametrize("part", range(8))
def test_ufuncs(part, kind):
    found = [call for name, ufunc in sorted(UFUNCS.items())[part::8] for call in calls_of(ufunc, name, kind)]
    check(", ".join([*found, "np.ldexp(x.real, i)"]), arrays(kind, 0))


def test_scalar_types():
    check(", ".join(f"{name}(k), {name}(k[0, 0]).dtype.name" for name in SCALAR_TYPES), arrays("real", 0))
