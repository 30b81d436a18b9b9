"""pyACL's calling convention, as decorators over ordinary functions that take objects and raise exceptions.

A parameter's annotation says how its argument is checked: a `Resource` is looked up by its handle, for example.
"""

from __future__ import annotations

import copy
import functools
import inspect
import logging
import operator
import os
import reprlib
import threading
from collections.abc import Callable
from typing import Any, NewType, NoReturn

from ge.acl import handles
from ge.acl.codes import AclError, Code, as_acl_error
from ge.acl.handles import Resource
from ge.support.log import log

Unsigned = NewType("Unsigned", int)  # a size, a count or an index
Address = NewType("Address", int)  # a pointer or a handle, which may be null
Sizes = NewType("Sizes", tuple[int, ...])  # -1 is an unknown size
FileName = NewType("FileName", str)

Call = Callable[..., Any]
FIRST_ARGUMENT = object()  # as the value on failure


class _Recent(threading.local):
    message = ""


recent = _Recent()


def _unsigned(given: Any) -> int:
    if not 0 <= (number := operator.index(given)) < 2**64:
        raise ValueError
    return number


def _address(given: Any) -> int:
    return 0 if given is None else _unsigned(given)


def _sizes(given: Any) -> tuple[int, ...]:
    return tuple(-1 if size == -1 else _unsigned(size) for size in given)


def _file_name(given: Any) -> str:
    if "\0" in (name := os.fsdecode(given)):
        raise ValueError
    return name


_CONVERTERS: dict[Any, tuple[Call, str]] = {
    Any: (lambda given: given, "anything"),
    int: (operator.index, "an integer"),
    str: (str.__str__, "a string"),
    Unsigned: (_unsigned, "an integer that is not negative"),
    Address: (_address, "an address or a handle"),
    Sizes: (_sizes, "a list of sizes"),
    FileName: (_file_name, "a path"),
}


@functools.cache
def _converter(annotation: Any, is_release: bool = False) -> tuple[Call, str]:
    if not (isinstance(annotation, type) and issubclass(annotation, Resource)):
        return _CONVERTERS[annotation]

    def find(given: Any) -> Resource:
        usual = handles.table.live.get(given) if type(given) is int else None
        if usual and type(usual) is annotation and not usual.loss:
            return usual
        found = annotation.find(_address(given))
        return found if is_release else found.usable()

    return find, f"the handle of {annotation.noun}"


def convert(annotation: Any, name: str, given: Any) -> Any:
    try:
        return _converter(annotation)[0](given)
    except (TypeError, ValueError):
        raise _refusal(name, annotation, given) from None


def _refusal(name: str, annotation: Any, given: Any) -> AclError:
    return AclError(f"{name} must be {_converter(annotation)[1]}, not {reprlib.repr(given)}")


def _wrap(function: Call, succeed: Call, fail: Call, *, is_release: bool = False, level: int = logging.DEBUG) -> Call:
    """`function` as a call that gives `succeed(its result)`, or else `fail(the code, its first argument)`."""
    signature = inspect.signature(function, eval_str=True)
    kinds = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    last_resort = fail(int(Code.FAILURE), 0)
    converters = [_converter(kind, is_release)[0] for kind in kinds.values()]

    def in_order(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise AclError(f"{error}; the arguments are ({', '.join(kinds)})") from None
        bound.apply_defaults()
        return bound.args

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            given = in_order(arguments, keywords) if keywords or len(arguments) != len(kinds) else arguments
            values: list[Any] = []
            try:
                values.extend(map(operator.call, converters, given))
            except (TypeError, ValueError):
                name, kind = list(kinds.items())[len(values)]
                raise _refusal(name, kind, given[len(values)]) from None
            return succeed(function(*values))
        except Exception as raised:
            if recent is None:  # a __del__ has called after the exiting interpreter wiped this module
                return last_resort
            error = as_acl_error(raised)
            recent.message = f"{function.__name__} failed with {error.code}: {error}"
            log.log(level, "%s", recent.message)
            return fail(int(error.code), arguments[0] if arguments else 0)

    return call


def returns_code(function: Call) -> Call:
    """Decorate a call that returns `ret` alone."""
    return _wrap(function, lambda _: 0, lambda code, _: code)


def releases(function: Call) -> Call:
    """Decorate a call that returns `ret` alone, and takes a handle even if its context has gone."""
    return _wrap(function, lambda _: 0, lambda code, _: code, is_release=True)


def returns_value(on_failure: Any, level: int = logging.DEBUG) -> Callable[[Call], Call]:
    """Decorate a call that returns a value and no code. A failure is logged at `level`."""
    return lambda function: _wrap(function, lambda value: value, lambda *_: on_failure, level=level)


def returns_with_code(*on_failure: Any) -> Callable[[Call], Call]:
    """Decorate a call that returns `(values..., ret)`. The function returns a tuple if there are several values."""

    succeed = (lambda results: (*results, 0)) if len(on_failure) > 1 else (lambda result: (result, 0))

    def fail(code: int, first: Any) -> tuple[Any, ...]:
        return *(first if value is FIRST_ARGUMENT else copy.deepcopy(value) for value in on_failure), code

    return lambda function: _wrap(function, succeed, fail)


def warn(message: str) -> None:
    """Tell of a mistake that does not fail the call."""
    recent.message = message
    log.warning("%s", message)


def check_choice(name: str, given: int, count: int) -> None:
    if not 0 <= given < count:
        raise AclError(f"{name} is {given}, but must be from 0 to {count - 1}")


def item(items: Any, index: int, noun: str) -> Any:
    if index >= len(items):
        raise AclError(f"there is no {noun} {index}: the count is {len(items)}")
    return items[index]


def not_provided(namespace: str, name: str) -> NoReturn:
    """The `__getattr__` of each namespace."""
    raise AttributeError(
        f"{namespace}.{name} is not provided. ge emulates the calls that run offline models, in acl, acl.rt, acl.mdl "
        "and acl.util. Prepare images with Pillow or OpenCV, and put single ops in a model."
    )
