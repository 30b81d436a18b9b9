"""Calls of code that cannot be traced. Each runs as it is: in the prologue, or as a host task if it needs an array."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge.errors import TraceError
from ge.ops.core import Size, current, guards
from ge.ops.core.handle import function_name
from ge.ops.core.tensor import Method
from ge.ops.library.promotion import as_target
from ge.trace.calls.host_tasks import as_host_task
from ge.trace.calls.isolation import OUTSIDE, global_stream, is_callback, rehearsing, require_no_draw, require_unwritten
from ge.trace.calls.taping import is_early, once, traced_in
from ge.trace.state.exports import Exporter, Moment, leaves
from ge.trace.state.recording import Recording
from ge.trace.state.streams import GENERATORS, Generator, noted, pickled
from ge.trace.state.tape import Ref, Role


def name_of(function: Any) -> str:
    if isinstance(function, Method):
        return f".{function.name}()"
    return function_name(function) if hasattr(function, "__name__") else f"a {function.__class__.__name__}"


def call_opaque(
    recording: Recording, function: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str = ""
) -> Any:
    """Call `function` on real values at each call."""
    name = name or name_of(function)
    found = list(leaves(recording, (args, kwargs), Moment.NOW))
    generators = [ref for x in found if type(x) is Generator and (ref := recording.origin(x))]
    for ref in generators:
        if id(ref.value) not in recording.seeded or current() is not recording:
            recording.require_effects(f"draws from {ref.path}", may_repeat=True)
    is_shuffle = bool(generators) and (function == Method("shuffle") or kwargs.get("out") is not None)
    is_late = is_shuffle or recording.stager.regions or any(id(ref.value) in recording.rehearsed for ref in generators)
    traced = traced_in(recording, (args, kwargs))
    for ref in generators:
        recording.tape.compute("{}({}, {})", noted, recording.tape.journal, ref)
    try:
        if is_late or not all(is_early(recording, x) for x in traced):
            return as_host_task(recording, function, args, kwargs, name, generators, is_shuffle)
        recording.drawn_sizes = {guards.hint(x.dim) for x in traced if isinstance(x, Size)}
        return _in_prologue(recording, function, args, kwargs, name, generators)
    except Exception as error:
        if not recording.plan.is_eager:
            recording.fragile.append(error)  # other values might not raise it
        raise


def draw(recording: Recording, generator: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a random generator. Among the items of a list, only their positions are drawn."""
    title = f"{generator.__class__.__name__}.{name}"
    items = args[0] if args and isinstance(args[0], list | tuple | deque) else None
    is_pythons = isinstance(generator, random.Random) and name in ("choice", "sample", "choices")
    if items is None or not (is_pythons or name == "shuffle"):
        return call_opaque(recording, Method(name), (generator, *args), kwargs, title)
    count = recording.hooks.callee(len)(items)
    drawn = call_opaque(recording, _positions, (generator, name, count, *args[1:]), kwargs, title)
    if name != "shuffle":
        return items[drawn] if name == "choice" else [items[position] for position in drawn]
    for position, item in enumerate([items[position] for position in drawn]):
        items[position] = item  # type: ignore[index]


def _positions(generator: Any, name: str, count: int, /, *args: Any, **kwargs: Any) -> Any:
    if name != "shuffle":
        return getattr(generator, name)(range(count), *args, **kwargs)
    generator.shuffle(positions := list(range(count)))
    return positions


def _in_prologue(
    recording: Recording, function: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str, generators: list[Ref]
) -> Any:
    tape, export = recording.tape, Exporter(recording, Moment.EARLY)
    if generators:
        role = Role.STATIC if recording.plan.is_frozen else Role.DRAWN
        return recording.load(
            tape.compute(*export.call(function, args, kwargs), path=recording.step_name("a draw"), role=role)
        )
    refs, keywords = [export(x) for x in (function, *args)], export(kwargs)
    require_unwritten(recording, name, (ref.value for ref in (*refs, keywords)))
    if any(is_callback(x) for x in (*(ref.value for ref in refs[1:]), *keywords.value.values())):
        with rehearsing(recording, name) as stand_in:
            refs[0].value(
                *(stand_in(ref.value) for ref in refs[1:]), **{k: stand_in(x) for k, x in keywords.value.items()}
            )
    copies = [export(x).value for x in (*args, *kwargs.values()) if isinstance(x, list | dict | np.ndarray)]
    before, state = pickled(copies), global_stream()
    result = once(recording, *refs, path=recording.step_name(name), keywords=keywords)
    require_no_draw(name, state)
    if pickled(copies) != before:
        for x in (*args, *kwargs.values()):
            if type(x) is np.ndarray and not np.array_equal(x, export(x).value):
                as_target(x)
        raise TraceError(f"{name} cannot be traced, and changes a list or a dict that it is given", OUTSIDE)
    if isinstance(result.value, GENERATORS) and any(x is not None for x in args):
        recording.seeded.add(id(result.value))
    return recording.load(result)
