"""A seed's case, and its comparison with the oracle.

It is an ONNX graph, or a NumPy program: plain, stateful, with loops, on complex arrays of any layout, or transformed.
"""

import itertools
import tempfile
import textwrap
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ge
from ge.trace import trees
from ge.trace.jit import Jitted
from ge.trace.numpy.layouts import order_of, repeated_axes
from tests.fuzz.bounds import NAMES
from tests.fuzz.draws import quietly
from tests.fuzz.grammar import Script
from tests.fuzz.graphs import model_of
from tests.fuzz.kernels import Kernels
from tests.fuzz.layouts import Layouts
from tests.fuzz.loops import Loops
from tests.fuzz.networks import Network
from tests.fuzz.programs import Program
from tests.fuzz.settings import Settings
from tests.fuzz.stateful import Stateful
from tests.fuzz.steps import Steps
from tests.fuzz.transformations import Transformations
from tests.trace.flow.staging import fail_if_called_plainly
from tests.trace.numpy.decorated import assert_same
from tests.trace.state import twins
from tests.trace.transforms.oracles import check_derivatives, check_vmap


def assert_within(actual, expected, bound, name):
    expected = np.asarray(expected)
    assert type(actual) is np.ndarray, name
    types = [(x.dtype, x.shape) for x in (actual, expected)]
    assert types[0] == types[1], f"{name} is {types[0]}, not {types[1]}"
    if np.array_equal(actual, expected):
        return
    if expected.dtype.kind not in "biu":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    is_right = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if bound is not None:
        is_right |= abs(actual - expected) <= bound
    if len(wrong := np.argwhere(~is_right)):
        at = tuple(wrong[0].tolist())
        allowed = 0 if bound is None else np.broadcast_to(bound, expected.shape)[at]
        raise AssertionError(
            f"{name}{list(at)} is {actual[at]}, not {expected[at]} ± {allowed:.2g}; "
            f"{len(wrong)} of {expected.size} elements differ"
        )


def _check_call(run, arguments, expected, call, donated=(), is_model=True):
    """`expected` has the name, the array and the bound of each result. Only a model's are sure to be new arrays."""
    kept = {k: x.tobytes() for k, x in enumerate(arguments) if isinstance(x, np.ndarray) and k not in donated}
    results = run(arguments)
    for actual, (name, wanted, bound) in zip(results, expected, strict=True):
        assert_within(actual if is_model else np.asarray(actual), wanted, bound, f"in call {call}, {name}")
    assert all(arguments[k].tobytes() == before for k, before in kept.items()), "an argument was written to"
    pairs = [*itertools.combinations(results, 2), *itertools.product(results, [arguments[k] for k in kept])]
    assert not is_model or not any(np.may_share_memory(a, b) for a, b in pairs), "a result shares its memory"


def _check_program(steps, settings, options, folder):
    body = textwrap.indent("\n".join([*steps.lines, f"return [{', '.join(steps.outputs)}]"]), "    ")
    names = NAMES | {name: steps.given(name) for name in steps.constants}
    exec(compile(f"def program({', '.join(steps.inputs)}):\n{body}", "<program>", "exec"), names)
    donated = [steps.inputs.index(name) for name in steps.donated]
    jitted = ge.jit(names["program"], dynamic=steps.dynamic, donate_argnums=donated, **options, **steps.options)
    calls = [[steps.given(name, call) for name in steps.inputs] for call in steps.calls]
    if settings.loading and "RunningCount" in body:  # a user's own code is refused without trust
        settings = replace(settings, loading={})
    model = None if settings.loading is None else settings.reloaded(jitted.compile(*calls[0]), folder)
    run = (lambda arguments: jitted(*arguments)) if model is None else model.run
    for call, arguments in enumerate(calls):
        _check_call(run, arguments, steps.expected(call), call, donated, is_model=model is not None)
    forms = {
        tuple(map(_form, arguments, (steps.dynamic.get(name, ()) for name in steps.inputs))) for arguments in calls
    }
    assert jitted.cache_info().misses <= (len(forms) if model is None else 1), "symbolic sizes were compiled again"


def _form(x, symbolic_axes):
    """What a function is compiled for, of an argument."""
    if not isinstance(x, np.ndarray):
        return None
    sizes = tuple(size for axis, size in enumerate(x.shape) if axis not in symbolic_axes)
    return sizes, order_of(x), repeated_axes(x), x.flags.forc, x.flags.writeable


def _check_network(steps, settings, options, folder):
    model = ge.compile(model_of(steps), **options)
    for call in steps.calls:
        feed, serving = {name: steps.given(name, call) for name in steps.inputs}, model
        if settings.loading is not None:  # a loaded model compiles no variants, so the right one is saved
            serving = settings.reloaded(model.variant_for(feed), folder)
        _check_call(serving.run, list(feed.values()), steps.expected(call), call)


def _check_stateful(program, settings, options, folder):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is compiled again and again")
        twins.check(lambda jit: program.module()["program"](partial(jit, **options)))


def _check_loops(program, settings, options, folder):
    if program.stands_alone and settings.loading is not None:
        names = program.module()
        traced, others = (
            dict(zip(["x", "y", "m", "k", "big", "q"], names["arguments"](program.sizes[0], seed), strict=True))
            for seed in range(2)
        )
        model = ge.jit(names["alone"], **options).compile(**traced)
        feed = {value.node.name: others[value.node.name] for value in model.graph.inputs}  # the rest is frozen
        results = settings.reloaded(model, folder).run(list(feed.values()))
        for actual, wanted in zip(results, trees.flatten(names["alone"](**traced | feed))[0], strict=True):
            np.testing.assert_array_equal(actual, wanted)
        return
    with mock.patch.object(Jitted, "_explain", fail_if_called_plainly):
        try:
            twins.check(lambda jit: program.module()["program"](partial(jit, **options)))
        except ge.errors.TraceError as refusal:
            if not program.may_be_refused or "cannot be compiled as one" not in refusal.cause:
                raise


def _check_layouts(program, settings, options, folder):
    names = program.module()
    plain = names["kernel"]
    jitted = ge.jit(plain, **options)
    with warnings.catch_warnings(action="ignore"), mock.patch.object(Jitted, "_explain", fail_if_called_plainly):
        for call in names["CALLS"]:
            ours, theirs = (names["arguments"](*call) for _ in range(2))
            try:
                expected = plain(*theirs)
            except ValueError:  # it writes to a broadcast array
                with pytest.raises(ValueError, match="read-only"):
                    jitted(*ours)
                continue
            assert_same([jitted(*ours), ours], [expected, theirs], f"in call {call}, (results, arguments)")


def _check_transformations(program, settings, options, folder):
    def run(function, *arguments):
        return ge.jit(function, **options)(*arguments)

    names = program.module()
    calls = [names["arguments"](program.size, seed) for seed in range(3)]
    try:
        if program.is_nested:
            stacks = [np.stack(rows) for rows in zip(*calls, strict=True)]
            check_derivatives(ge.vmap(names["kernel"]), stacks, run, order=1, tolerance=1e-4)
        else:
            check_derivatives(names["kernel"], calls[0], run, program.order, tolerance=1e-4)
        check_vmap(names["kernel"], calls, run, program.mapped)
    except ge.errors.TraceError as refusal:  # an array may be another on some paths, which only speculating could tell
        if "cannot be compiled as one" not in refusal.cause:
            raise


KINDS = {
    "program": (Program, _check_program),
    "kernels": (Kernels, _check_program),
    "graph": (Network, _check_network),
    "stateful": (Stateful, _check_stateful),
    "loops": (Loops, _check_loops),
    "layouts": (Layouts, _check_layouts),
    "transformations": (Transformations, _check_transformations),
}
_MIXTURE = [*KINDS, "program", "kernels", "graph", "program", "stateful", "program"]


@dataclass
class Case:
    """Plain data, which can be sent to another process, shrunk and printed."""

    kind: str
    settings: Settings
    subject: Steps | Script

    def __str__(self):
        return f"# {self.settings}\n{self.subject}"

    def check(self):
        """Raise unless it gives the oracle's results."""
        with quietly(), tempfile.TemporaryDirectory() as folder, self.settings.applied(Path(folder)) as options:
            KINDS[self.kind][1](self.subject, self.settings, options, Path(folder))


def kind_of(seed):
    return _MIXTURE[seed % len(_MIXTURE)]


def generate(seed, kind):
    with quietly():
        drawn = vars(KINDS[kind][0](seed))
    subject = drawn.get("steps") or Script(**{name: value for name, value in drawn.items() if name[0] != "_"})
    return Case(kind, Settings.draw(seed), subject)


def check(seed, kind):
    generate(seed, kind).check()
