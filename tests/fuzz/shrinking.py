"""Making a case that fails as small as it can be, and writing it out as a test."""

import ast
import itertools
import pprint
import textwrap
import time
from dataclasses import fields, replace

import numpy as np

from tests.fuzz.grammar import Script
from tests.fuzz.settings import Settings
from tests.fuzz.steps import Steps

_MOST_SPELT = 32  # elements of an array in a test's text
_TEST = """from numpy import array, inf, load, nan

from tests.fuzz.cases import Case, Script, Settings, Steps
{stored}

def test_{name}():
{case}.check()
"""


def shrink(case, still_fails, seconds):
    """Take each simplification with which the case `still_fails`, until there is none or the time is up."""
    deadline, before = time.monotonic() + seconds, None
    while case is not before:
        before, candidates, tried = case, _simpler(case), 0
        while time.monotonic() < deadline and (candidate := next(candidates, None)):
            if still_fails(candidate):
                case, candidates = candidate, itertools.islice(_simpler(candidate), tried, None)
            else:
                tried += 1
    return case


def _simpler(case):
    for settings in _with_defaults(case.settings, Settings(), [item.name for item in fields(Settings)]):
        yield replace(case, settings=settings)
    for subject in (_simpler_steps if isinstance(case.subject, Steps) else _simpler_scripts)(case.subject):
        yield replace(case, subject=subject)


def _with_defaults(record, plain, names):
    """Copies of a dataclass, each with one item less in a list or a dict, or with one field as in `plain`."""
    for name in names:
        value = getattr(record, name)
        if value and isinstance(value, dict):
            yield from (replace(record, **{name: {k: x for k, x in value.items() if k != key}}) for key in value)
        elif value and isinstance(value, list):
            yield from (replace(record, **{name: [x for x in value if x != item]}) for item in value)
        elif value != getattr(plain, name):
            yield replace(record, **{name: getattr(plain, name)})


def _simpler_steps(steps):
    if len(steps.calls) > 1:
        yield from map(steps.without_call, steps.calls)
    for name in [name for _, names in steps.definitions() for name in names if name in steps.values]:
        if len((sliced := steps.sliced([name])).lines) < len(steps.lines) or len(steps.outputs) > 1:
            yield sliced
    if len(steps.outputs) > 1:
        yield from (steps.sliced(steps.outputs[:k] + steps.outputs[k + 1 :]) for k in range(len(steps.outputs)))
    yield from (steps.sliced(steps.outputs, without=line) for line in reversed(steps.lines))
    yield from _with_defaults(steps, Steps([], [], [], [], {}), ["dynamic", "layouts", "donated"])


def _simpler_scripts(script):
    """A statement or an item is left out, or something is replaced by a part of it. Statements go first."""
    tree = ast.parse(script.source)
    for wanted, parent in itertools.product((ast.stmt, ast.expr), list(ast.walk(tree))):
        for name, value in list(ast.iter_fields(parent)):
            children = value if isinstance(value, list) else [value]
            for position, child in enumerate(children):
                for parts in _replacements(child, name) if isinstance(child, wanted) else ():
                    changed = [*children[:position], *parts, *children[position + 1 :]]
                    setattr(parent, name, changed if isinstance(value, list) else changed[0])
                    source = ast.unparse(tree)
                    setattr(parent, name, value)
                    yield Script(**vars(script) | {"source": source})


def _replacements(node, field):
    if isinstance(node, ast.stmt) or field == "elts":
        yield []
    if isinstance(node, ast.If | ast.For | ast.While):
        yield from filter(None, [node.body, node.orelse])
    elif isinstance(node, ast.BinOp | ast.UnaryOp | ast.Call | ast.Subscript | ast.Attribute) and field != "func":
        yield from ([part] for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))


class _Text(str):
    """Code, which `pprint` leaves as it is."""

    def __repr__(self):
        return str(self)


def write_test(case, path):
    """Write a test that needs no generator, and give its text. Large arrays go into a file beside it."""
    stored = []

    def spelt(x):
        if not isinstance(x, np.ndarray | np.generic):
            return x
        if x.size <= _MOST_SPELT:
            return _Text(f"array({x.ravel().tolist()}, {x.dtype.name!r}).reshape({x.shape})")
        stored.append(np.frombuffer(x.tobytes(), np.uint8))
        return _Text(f"STORED['arr_{len(stored) - 1}'].view({x.dtype.name!r}).reshape({x.shape})")

    subject = case.subject
    if isinstance(subject, Steps):
        subject = subject.keeping({*subject.inputs, *subject.constants, *subject.outputs})
        values = {name: arrays[: 1 if name in subject.constants else None] for name, arrays in subject.values.items()}
        tables = {"values": values, "bounds": {k: x for k, x in subject.bounds.items() if k in subject.outputs}}
        subject = replace(subject, **{key: {k: [*map(spelt, x)] for k, x in t.items()} for key, t in tables.items()})
        preamble = "STORED = load(__file__.removesuffix('.py') + '.npz')\n" if stored else ""
    else:
        preamble, subject = (
            f'SOURCE = r"""\n{subject.source}\n"""\n',
            Script(**vars(subject) | {"source": _Text("SOURCE")}),
        )
    text = textwrap.indent(pprint.pformat(replace(case, subject=subject), width=116, compact=True), "    ")
    text = _TEST.format(stored="\n" + preamble, name=path.stem.removeprefix("test_"), case=text)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if stored:
        np.savez_compressed(path.with_suffix(".npz"), *stored)
    return text
