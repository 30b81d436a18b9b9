"""Stand-ins for functions. Each is a copy with rewritten code, and globals and cells of its own."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

from ge.errors import Source, TraceError
from ge.ops.core.handle import HOOKS
from ge.trace.source.compiling import nested, rewritten
from ge.trace.state.containers import opened
from ge.trace.state.modules import for_code, namespace
from ge.trace.state.recording import Change, Recording, stand_in
from ge.trace.state.streams import GENERATORS
from ge.trace.state.tape import Ref
from ge.trace.state.values import ABSENT, OTHER_THREADS, is_constant, is_native, package_of

_SINGLE_DISPATCH = functools.singledispatch(id).__code__  # type: ignore[attr-defined]


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _fill_cell(recording: Recording, ref: Ref, cell: types.CellType, code: types.CodeType) -> None:
    tape, old = recording.tape, cell_contents(ref.value)
    template = ("{}({})", cell_contents) if old is ABSENT else ("{}.cell_contents",)
    if (first := recording.load(tape.compute(*template, ref, path=ref.path))) is not ABSENT:
        cell.cell_contents = first = first if ref.path.endswith("__class__") else for_code(recording, first, code)
    source = Source(code.co_filename, code.co_firstlineno, code.co_name)

    def changes() -> Iterator[Change]:
        if (now := cell_contents(cell)) is ABSENT and first is not ABSENT:
            yield Change("del {0}.cell_contents", ref, (), ref.path, ABSENT, source)
        elif now is not first:
            yield Change("{0}.cell_contents = {1}", ref, (now,), ref.path, old, source)

    recording.watchers.append(changes)
    recording.holders.append((cell, first))


@stand_in.register(types.FunctionType)
def _function(real: types.FunctionType, recording: Recording, ref: Ref) -> Any:
    """Its code counts rather than its identity, so a lambda that is made anew for each call compiles once."""
    tape, code = recording.tape, real.__code__
    if HOOKS in real.__globals__:  # the trace has made it
        return real
    if is_native(real) or id(real) in recording.hooks.handled:
        tape.guard("{} is {}", ref, real)
        return real
    if package_of(real) in OTHER_THREADS:
        return functools.partial(_refuse, real)
    if code is _SINGLE_DISPATCH:  # its registry is taken as it is, and the function that it picks is traced
        tape.guard("{} is {}", ref, real)
        return functools.partial(_dispatched, recording.hooks, real)
    if code in recording.plan.history.opaque:
        tape.guard("{} is {}", ref, real)
        return recording.register(ref, recording.hooks.as_host_task(real))
    tape.guard("{0}.__code__ is {1} and {0}.__globals__ is {2}", ref, code, real.__globals__)
    recording.seen[ref.path] = f"the function at {code.co_filename}:{code.co_firstlineno}"
    new_code, cells, unfilled = rewritten(code, real.__globals__), {}, []
    _check_statements(recording, code, is_rewritten=new_code is not code)
    for position, name in enumerate(code.co_freevars):
        path = ref.part(name) if recording.namespaces else name
        cell = tape.compute(f"{{}}.__closure__[{position}]", ref, path=path)
        if not recording.is_loaded(cell.value):
            unfilled.append((cell, recording.register(cell, types.CellType(), (types.CellType, name))))
        cells[name] = recording.load(cell)
    closure = tuple(cells[name] for name in new_code.co_freevars)
    copy = types.FunctionType(new_code, namespace(recording, real.__globals__), real.__name__, None, closure)
    recording.register(ref, copy, code)
    recording.originals.update(zip((new_code, *nested(new_code)), (code, *nested(code)), strict=False))
    copy.__qualname__, copy.__module__, copy.__doc__ = real.__qualname__, real.__module__, real.__doc__
    for cell, shadow in unfilled:
        _fill_cell(recording, cell, shadow, new_code)
    for name in ("__defaults__", "__kwdefaults__"):
        if getattr(real, name):
            setattr(copy, name, opened(recording.load(tape.compute(f"{{}}.{name}", ref, path=ref.part(name)))))
    _copy_attributes(recording, ref, copy)
    return copy


def _refuse(function: Any, /, *args: Any, **kwargs: Any) -> None:
    raise TraceError(f"{function.__module__}.{function.__qualname__} cannot be traced", "Call it outside the function.")


def _check_statements(recording: Recording, code: types.CodeType, is_rewritten: bool) -> None:
    """Note or refuse what neither a stand-in nor a hook would see."""
    used = {dis.opname[opcode] for each in (code, *nested(code)) for opcode in each.co_code[::2]}
    recording.compares_identities |= "IS_OP" in used and not is_rewritten
    source = Source(code.co_filename, code.co_firstlineno, code.co_name)
    if "DELETE_GLOBAL" in used:
        raise TraceError("deleting a global cannot be traced", "Set it to None.", source)
    if "MATCH_CLASS" in used and not is_rewritten:
        raise TraceError("a class pattern cannot be traced without the source", "Use isinstance().", source)


def _dispatched(hooks: Any, function: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return hooks.callee(function.dispatch(hooks.owner(x).__class__))(x, *args, **kwargs)


def _copy_attributes(recording: Recording, ref: Ref, copy: Callable[..., Any]) -> None:
    """Python reads and writes a function's attributes in its dict's own storage, so they cannot be read on demand."""
    if vars(ref.value):
        copy.__dict__ = opened(recording.load(recording.tape.compute("{}.__dict__", ref, path=ref.path)))
        return
    recording.tape.guard("not {}.__dict__", ref)
    recording.holders.append(vars(copy))
    stores = vars(copy).items()
    recording.watchers.append(
        lambda: (Change("setattr({0}, {1}, {2})", ref, item, ref.part(item[0]), ABSENT, None) for item in stores)
    )


@stand_in.register(types.MethodType)
def _method(real: types.MethodType, recording: Recording, ref: Ref) -> Any:
    tape = recording.tape
    tape.guard("type({}) is {}", ref, types.MethodType)
    instance = recording.load(
        tape.compute("{}.__self__", ref, path=ref.part("self") if recording.namespaces else "self")
    )
    if isinstance(real.__self__, GENERATORS):
        tape.guard("{}.__func__ is {}", ref, real.__func__)
        return getattr(instance, real.__name__)
    return types.MethodType(recording.load(tape.compute("{}.__func__", ref, path=ref.path)), instance)


@stand_in.register(types.BuiltinMethodType)
@stand_in.register(types.MethodWrapperType)
def _built_in_method(real: Any, recording: Recording, ref: Ref) -> Any:
    if is_constant(real):
        return recording.pin(ref)
    recording.tape.guard("type({0}) is {1} and {0}.__name__ == {2}", ref, type(real), real.__name__)
    return getattr(recording.load(recording.tape.compute("{}.__self__", ref, path=ref.part("self"))), real.__name__)


@stand_in.register(functools.partial)
def _partial(real: functools.partial[Any], recording: Recording, ref: Ref) -> Any:
    recording.tape.guard("type({}) is {}", ref, type(real))
    parts = (recording.tape.compute(f"{{}}.{name}", ref, path=ref.part(name)) for name in ("func", "args", "keywords"))
    function, args, keywords = map(recording.load, parts)
    return recording.register(ref, functools.partial(recording.hooks.hooked(function), *args, **keywords))
