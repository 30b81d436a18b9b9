"""`ge.jit`: tracing on the first call of each kind, and as little as possible on every later one."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import traceback
import types
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ge.compiler import convert
from ge.errors import ArgumentError, GEError, TraceError, user_source
from ge.graph import Array, Graph
from ge.model.model import Model, remember
from ge.ops.core import current, suspended
from ge.options import Options
from ge.support import locks
from ge.support import log as logging
from ge.support.log import log
from ge.support.plugins import refresh as refresh_plugins
from ge.support.plugins import refresh_if_used as refresh_used_plugins
from ge.trace.arguments import Parameters
from ge.trace.programs import RunFailed, Traced, fingerprint
from ge.trace.state.exports import Wrapper
from ge.trace.state.plan import History, Plan
from ge.trace.state.recording import OUT_OF_ROOM, OUTCOMES, RAISES, Recording, stand_in
from ge.trace.state.streams import has_taken_items, release, roll_back
from ge.trace.state.tape import MISS, Ref
from ge.trace.tracing import Request, trace

_MAX_FORMS = 256  # beyond it, the one that has gone unused longest is dropped, and its machine code freed
_TOLERATED_TRACES = 8  # for one cause, before a warning
_ATTEMPTS = 3  # to trace a call whose state other threads keep changing
_ROOM_GROWTH = 8  # when a loop appends more items than there is room for. The runs that were cut short cost little.
_KEYWORDS = ("static_argnums", "static_argnames", "donate_argnums", "dynamic")


class CacheInfo(NamedTuple):
    hits: int
    misses: int  # compilations


class _Form(NamedTuple):
    """What serves the calls that are like one that was traced."""

    call: Callable[[Any, Any, Any], Any]  # of the arguments and a journal; it gives MISS for any other
    seen: Mapping[str, str]


def _miss(args: Any, kwargs: Any, journal: Any) -> Any:
    return MISS


class Jitted:
    """A function compiled by `ge.jit`."""

    def __init__(self, function: Callable[..., Any], settings: dict[str, Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=("__dict__",) if inspect.isfunction(function) else ())
        self._function, self._settings, self._options = function, settings, options
        declared = (settings[keyword] for keyword in _KEYWORDS)
        self._parameters = Parameters(function, options.changes_interface, *declared)
        self._lock = locks.new()
        self._plugins_version = -1  # that of the passes and custom ops with which the cached models were compiled
        self._has_warned = False
        self.clear_cache()

    def clear_cache(self) -> None:
        """Forget every compilation, and free its memory."""
        with self._lock:
            self._forget()
            self._history, self._causes = History(), Counter[str]()
            self._hits = self._misses = 0

    def _forget(self) -> None:
        self._forms: list[_Form] = []  # the latest to be used comes first
        self._latest: Callable[[Any, Any, Any], Any] = _miss
        self._models: dict[Hashable, tuple[Graph, Model]] = {}
        self._workspaces: list[Any] = []  # which all its models share

    def cache_info(self) -> CacheInfo:
        """`hits` counts the calls that compiled nothing, and `misses` the compilations."""
        return CacheInfo(self._hits, self._misses)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current() is not None:  # within a graph that is being built, it is traced along
            return self._function(*args, **kwargs)
        if refresh_used_plugins() != self._plugins_version:
            self._drop_stale()
        if kwargs:
            args, kwargs = self._parameters.normalised(args, kwargs)
        journal: dict[Any, Any] = {}
        try:
            if (result := self._latest(args, kwargs, journal)) is not MISS:
                self._hits += 1
                return result
            return self._call(Request(self._function, self._parameters, args, kwargs, journal))
        except RunFailed as failed:
            error, is_staged = failed.__cause__, failed.is_staged
            roll_back(journal)
        finally:
            if journal:
                release(journal)
        return self._recover(Request(self._function, self._parameters, args, kwargs, journal), error, is_staged)

    def trace(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph of a call with these arguments. What the function closes over is frozen into it."""
        return self.trace_with_inputs(args, kwargs)[0]

    def trace_with_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Graph, list[Array]]:
        """As `trace`, and the values of the graph's inputs in that call."""
        with suspended(), self._lock:
            traced = self._frozen(args, kwargs)
        return traced.graph, [ref.value for ref in traced.inputs]

    def compile(self, /, *args: Any, **kwargs: Any) -> Model:
        """The model of `trace`. Its inputs are named after the parameters."""
        with suspended(), self._lock:
            return self._model(self._frozen(args, kwargs))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self._parameters.is_method = True
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        with suppress(ValueError, ImportError, AttributeError):
            if pkgutil.resolve_name(f"{self.__module__}:{self.__qualname__}") is self:  # type: ignore[attr-defined]
                return self.__qualname__
        return functools.partial(jit, **self._settings), (self._function,)

    def __repr__(self) -> str:
        return f"<ge.jit {self._parameters.function_name}>"

    def _drop_stale(self) -> None:
        """Load the plug-ins, and forget what was compiled with other passes or custom ops than there are now."""
        if (version := refresh_plugins()) != self._plugins_version:
            with self._lock:
                self._forget()
                self._plugins_version = version

    def _call(self, request: Request) -> Any:
        """Serve a call that the latest form does not."""
        attempts, journal = 0, request.journal
        while attempts < _ATTEMPTS:
            traces = self._history.traces
            for form in self._forms:
                roll_back(journal)
                if (result := form.call(*request[2:])) is not MISS:
                    release(journal)
                    self._hits += 1
                    self._promote(form)
                    return result
            roll_back(journal)
            with self._lock:
                if self._history.traces != traces:  # another thread has traced meanwhile
                    continue
                form, found = self._new_form(request), len(journal.get(OUTCOMES, ()))
            if (result := form.call(*request[2:])) is not MISS:
                return result
            attempts += len(journal.get(OUTCOMES, ())) <= found
        cause = f"what {self._parameters.function_name} reads is different each time that it is read"
        raise TraceError(cause, "Pass such values as arguments.")

    def _recover(self, request: Request, error: Any, is_staged: bool) -> Any:
        """Serve a call whose run has raised `error`, and has been undone."""
        while isinstance(error, GEError) and error.cause.startswith(OUT_OF_ROOM):
            rooms = self._history.rooms
            rooms[list(rooms)[int(error.cause.removeprefix(OUT_OF_ROOM))]] *= _ROOM_GROWTH
            try:
                return self._call(request)
            except RunFailed as failed:
                error, is_staged = failed.__cause__, failed.is_staged
                roll_back(request.journal)
            finally:
                release(request.journal)
        if is_staged and not has_taken_items(request.journal):
            return self._call_plainly(request, error)
        return self._call_eagerly(request, error)

    def _call_plainly(self, request: Request, error: Any) -> Any:
        """Have the function itself get to the error, since a trace would have to go through each step of its loops."""
        try:
            result = self._function(*request.args, **request.kwargs)
        except Exception as own:
            *_, (frame, line) = traceback.walk_tb(own.__traceback__)
            place = frame.f_code.co_filename, line, frame.f_code.co_name
            is_same = isinstance(error, type(own))
            if is_same and isinstance(error, GEError) and error.source == place and not error.cause.startswith(RAISES):
                raise type(error)(str(own), source=error.source).with_traceback(own.__traceback__) from None
            raise
        self._explain(
            {"a run": f"a run has failed, and the function was called as it is: {getattr(error, 'cause', error)}"}
        )
        return result

    def _call_eagerly(self, request: Request, error: Any) -> Any:
        """Do what the function does before the `error` that its run raised, and after it if it catches that."""
        with self._lock:
            form = self._new_form(request, is_eager=True)
        try:
            if (result := form.call(*request[2:])) is MISS:
                raise error
            return result
        finally:
            release(request.journal)

    def _promote(self, form: _Form) -> None:
        with self._lock:
            self._forms = [form, *(other for other in self._forms if other is not form)][:_MAX_FORMS]
            self._latest = form.call

    def _new_form(self, request: Request, is_eager: bool = False) -> _Form:
        logging.configure()
        self._parameters.check(request.args, request.kwargs)
        misses = self._misses
        options = self._options
        plan = Plan(self._history, options.changes_interface, options.precision_mode != "origin", is_eager=is_eager)
        traced = trace(request, plan)
        if is_eager:
            self._explain({"a run": "a run has failed for its values"})
        elif self._forms and not traced.is_single_use:
            self._explain(min((dict(_differences(form.seen, traced.seen)) for form in self._forms), key=len))
        model = self._model(traced) if traced.has_work or traced.structure is not None else None
        form = _Form(traced.function(model), traced.seen)
        if not traced.is_single_use:
            self._history.traces += 1
            self._misses += model is None
            self._hits += misses == self._misses
            self._promote(form)
        return form

    def _model(self, traced: Traced) -> Model:
        """The model of the traced graph, which is compiled unless an earlier trace gave the same."""
        graph = traced.graph
        key = fingerprint(graph), tuple(traced.donated.items())
        earlier, model = self._models.get(key, (graph, None))
        is_shown = traced.structure is not None  # so it must have the right names, and its own way to make variants
        if model is None or (is_shown and (earlier.output_names != graph.output_names or graph.hints)):
            model = convert(graph, self._options, traced.donated)
            model.executable.idle = self._workspaces
            remember(self._models, key, (graph, model), _MAX_FORMS)
            self._misses += 1
        return model

    def _frozen(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Traced:
        self._drop_stale()
        function, parameters, history = self._function, self._parameters, History()
        parameters.check(args, kwargs)
        args, kwargs = parameters.normalised(tuple(args), dict(kwargs))
        traced = trace(Request(function, parameters, args, kwargs, {}), Plan(history, is_frozen=True))
        if not traced.graph.hints:
            return traced
        resized, hints, structure = parameters.template(args, kwargs), traced.graph.hints, traced.structure
        is_current = traced.tape.function(["return None"])

        def rebuild(sizes: Mapping[str, int]) -> Graph:
            """NumPy's functions choose their ops by the sizes too, so only tracing again gives a variant."""
            journal: dict[Any, Any] = {}
            outcome = is_current(*resized(hints), journal)
            roll_back(journal)
            if outcome is MISS:
                cause = (
                    f"{parameters.function_name} needs another trace for the sizes {sizes}, but its state has changed"
                )
                raise TraceError(cause, "Compile it again.")
            variant = trace(Request(function, parameters, *resized(sizes), {}), Plan(history, is_frozen=True))
            if variant.structure != structure:
                cause = f"{parameters.function_name} returns other outputs for the sizes {sizes}"
                raise ArgumentError(cause, "Compile it for them.")
            return replace(variant.graph, rebuild=rebuild)

        return replace(traced, graph=replace(traced.graph, rebuild=rebuild))

    def _explain(self, differences: Mapping[str, str]) -> None:
        """Log why a call needed another trace, and warn if that keeps happening."""
        name = self._parameters.function_name
        reason = "; ".join(list(differences.values())[:3]) or "a test has another outcome"
        log.info("recompiling %s: %s", name, reason)
        self._causes.update(differences.keys() or [""])
        if not self._has_warned and max(self._causes.values()) >= _TOLERATED_TRACES and (source := user_source()):
            self._has_warned = True
            message = f"{name} is compiled again and again, which is slow. This time, {reason}."
            warnings.warn_explicit(message, UserWarning, source.file, source.line)


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for path in {**old, **new}:
        if (before := old.get(path, "absent")) != (after := new.get(path, "absent")):
            yield path, f"{path} was {before} and is {after}"


class _Nested(Wrapper):
    """The stand-in for a jitted function that another calls, and that is traced along with it."""

    def __init__(self, recording: Recording, ref: Ref) -> None:
        vars(self).update(_recording=recording, _ref=ref)

    @functools.cached_property
    def wrapped(self) -> Any:
        return self._load("{}._function")

    def _load(self, template: str) -> Any:
        return self._recording.load(self._recording.tape.compute(template, self._ref, path=self._ref.path))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._recording.hooks.callee(self.wrapped)(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        attributes = self._load("{}.__dict__")
        return attributes[name] if name in attributes else getattr(self.wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._load("{}.__dict__")[name] = value


@stand_in.register(Jitted)
def _nested(jitted: Jitted, recording: Recording, ref: Ref) -> Any:
    recording.tape.guard("type({}) is {}", ref, Jitted)
    return recording.register(ref, _Nested(recording, ref))


class _Method:
    """A jitted function that is bound to an instance."""

    def __init__(self, jitted: Jitted, instance: object) -> None:
        self.__func__, self.__self__ = jitted, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> Graph:
        return self.__func__.trace(self.__self__, *args, **kwargs)

    def compile(self, /, *args: Any, **kwargs: Any) -> Model:
        return self.__func__.compile(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return (
            types.MethodType(self.__func__._function, self.__self__)
            if name == "__wrapped__"
            else getattr(self.__func__, name)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and (self.__func__ is other.__func__ and self.__self__ is other.__self__)

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __reduce__(self) -> Any:
        return getattr, (self.__self__, self.__name__)

    __doc__ = property(lambda self: self.__func__.__doc__)


@stand_in.register(_Method)
def _nested_method(method: _Method, recording: Recording, ref: Ref) -> Any:
    recording.tape.guard("type({}) is {}", ref, _Method)
    return recording.load(recording.tape.compute("{}.__wrapped__", ref, path=ref.path))


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    donate_argnums: int | Sequence[int] = (),
    dynamic: Mapping[str, Mapping[int, str]] | None = None,
    **options: Any,
) -> Any:
    """Compile `fn`, which works on NumPy arrays. Each call gives, changes and draws what a call of `fn` would.

    No declaration is needed. Static arguments are constants, so each value compiles anew. Donated arrays may be
    overwritten. `dynamic={"x": {0: "batch"}}` makes axes symbolic from the first call on. `options` are those of
    `ge.compile`. Without `fn`, the result is a decorator.
    """
    parsed = Options.parse(options, also_known=_KEYWORDS)
    settings = dict(zip(_KEYWORDS, (static_argnums, static_argnames, donate_argnums, dynamic), strict=True)) | options

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise ArgumentError(f"ge.jit takes a function, not a {type(function).__name__}", "Give options by keyword.")
        return Jitted(function, settings, parsed)

    return decorate if fn is None else decorate(fn)
