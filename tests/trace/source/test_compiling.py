"""Wherever a function's source is, or if there is none, a call is never stale."""

import importlib.util
import subprocess
import sys
import zipfile
import zipimport

import numpy as np
import pytest

import ge
from tests.trace.state.twins import check, ramp

PROGRAM = """
import numpy as np

rate, w, calls = 0.5, np.ones(3), 0

class Model:
    def __init__(self):
        self.history = []

    @jit
    def step(self, x, double):
        global calls
        calls += 1
        out = np.zeros(3)
        out[1:] = helper(x)[1:]
        self.history.append(float(out.sum()))
        print(f"call {calls}: {out.sum():.2f}")
        return out * 2 if double is True else out

def helper(x):
    return x * rate + w + np.random.rand()

np.random.seed(0)
model = Model()
for k in range(3):
    print(model.step(np.arange(3.0), k == 1).round(6), calls, np.round(model.history, 6))
    rate += 1
    w[2] += 1
"""
DECORATED = f"from ge import jit\n{PROGRAM}"


def _output(capsys, source, **names):
    exec(source, names)
    return capsys.readouterr().out


@pytest.fixture
def wanted(capsys):
    return _output(capsys, PROGRAM, jit=lambda function: function)


def _imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_in_a_file(wanted, tmp_path, capsys):
    (path := tmp_path / "program.py").write_text(DECORATED)
    _imported(path)
    assert capsys.readouterr().out == wanted


def test_in_an_archive(wanted, tmp_path, capsys):
    with zipfile.ZipFile(tmp_path / "programs.zip", "w") as archive:
        archive.writestr("program.py", DECORATED)
    spec = zipimport.zipimporter(str(tmp_path / "programs.zip")).find_spec("program")
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
    assert capsys.readouterr().out == wanted


def test_on_the_command_line(wanted):
    assert subprocess.check_output([sys.executable, "-c", DECORATED, "an argument"], text=True) == wanted


@pytest.mark.models
def test_in_ipython(wanted, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [*DECORATED.split("\n\nnp.random.seed"), "def helper(x):\n    return x"]
    cells[1] = f"%config InteractiveShell.ast_node_interactivity = 'none'\nnp.random.seed{cells[1]}"
    cells.append("print(model.step(np.arange(3.0), False))")
    script = f"import IPython\nfor cell in {cells!r}:\n IPython.InteractiveShell.instance().run_cell(cell, True)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == f"{wanted}call 4: 3.00\n[0. 1. 2.]\n"


SOURCELESS = {
    "globals": "return x * rate + w",
    "attributes": "state.total = state.total + x * state.gain; return state.total",
    "class attributes": "return x * State.gain",
    "class counters": "State.total += 1; return x * State.total",
    "new objects": "return x * State().gain",
    "the class of an object": "return x * state.__class__.gain * type(state).gain",
    "draws": "return x + np.random.rand(3) + rng.random()",
    "filled": "out = np.zeros(3); out[0] = x[1]; return out",
    "updated": "w[0] += x.sum(); history.append(float(x[0])); print(x.sum())",
    "flags": "return x * 2 if flag is True else x",
    "computed flags": "return x * 2 if (number > 1) is True else x",
    "types": "return isinstance(number, float), isinstance(x, np.ndarray), type(x) is np.ndarray, np.isscalar(number)",
    "f-strings": "return f'{x.sum()} {x} {x!r} {number} {number!s}'",
    "percent": "return '%s %r' % (x, number)",
    "format": "return '{} {!r}'.format(x, number)",
    "str": "return str(x), str(number), repr(x[0]), str([x[0]])",
    "joined": "return ','.join(names), [0] + history",
    "handlers": "\n try: return x * len(x.tobytes())\n except Exception: return x",
    "imports": "import random; return x * random.random()",
    "patterns": "\n match number:\n  case float(): return 1\n return 0",
}
SETTING = """
import numpy as np
class State:
    gain, total = 2.0, 0
state, rate, w, history, names, rng = State(), 0.5, np.ones(3), [], ["a"], np.random.default_rng(0)
"""
MAY_BE_REFUSED = {"filled", "f-strings", "percent", "format", "str", "handlers", "patterns"}


@pytest.mark.parametrize("name", SOURCELESS)
def test_without_source(name):
    def program(jit):
        exec(f"{SETTING}def f(x, flag, number): {SOURCELESS[name]}", names := {"__name__": __name__})
        f = jit(names.pop("f"))
        for k in range(3):
            yield f(ramp() + k, k == 1, k + 0.5), [names[part] for part in ("state", "State", "w", "history", "rng")]
            exec("rate += 1; w += 1; State.gain += 1; names.append('b')", names)

    try:
        check(program)
    except ge.GEError:
        if name not in MAY_BE_REFUSED:
            raise


def test_a_file_that_is_edited_after_its_import(tmp_path):
    (path := tmp_path / "edited.py").write_text("gain = 2\ndef f(x):\n    return x * gain + 1\n")
    module = _imported(path)
    path.write_text("gain = 2\ndef f(x):\n    return x * gain - 1\n")
    f = ge.jit(module.f)
    for module.gain in (2, 3):
        assert np.array_equal(f(ramp()), module.f(ramp()))


def test_a_module_that_is_edited_and_loaded_again(tmp_path):
    for size in (3, 10):
        source = f"import numpy as np\ndef f(x):\n    return np.arange({size})[x.argmax()] + {size}\n"
        (path := tmp_path / "reloaded.py").write_text(source)
        module = _imported(path)
        assert ge.jit(module.f)(ramp()) == module.f(ramp())


def test_a_function_whose_asserts_pytest_has_rewritten():
    def f(x):
        assert x.ndim == 1, "one axis"
        return np.arange(3)[x.argmax()]

    assert ge.jit(f)(ramp()) == f(ramp())
