"""The shape of an `.om` file's manifest, and the check that one has it. docs/om.md is the specification."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from ge.errors import UnsupportedError
from ge.model.om.arrays import DTYPES
from ge.model.om.graph_form import OPERATORS
from ge.model.om.weights import STEPS
from ge.support import limits

Check: TypeAlias = Callable[[Any], None]


class MisfitError(ValueError):
    """`path` is filled in on the way out, so that a sound manifest pays nothing for it."""

    def __init__(self, fault: str) -> None:
        self.fault, self.path = fault, ""

    def __str__(self) -> str:
        return f"{self.path.lstrip('.') or 'the manifest'} {self.fault}"


def _misfit(found: Any, expected: str) -> MisfitError:
    return MisfitError(f"is {found!r:.60}, not {expected}")


def _within(key: int | str, check: Check, item: Any) -> None:
    try:
        check(item)
    except MisfitError as error:
        error.path = (f"[{key}]" if isinstance(key, int) else f".{key:.60}") + error.path
        raise


def _plain(kind: type, expected: str) -> Check:
    def check(form: Any) -> None:
        if type(form) is not kind:
            raise _misfit(form, expected)

    return check


_boolean, _integer, _string = _plain(bool, "true or false"), _plain(int, "an integer"), _plain(str, "text")
_is_list, _is_object = _plain(list, "a list"), _plain(dict, "an object")


def _count(form: Any) -> None:
    if type(form) is not int or not 0 <= form < 2**63:
        raise _misfit(form, "a number from 0 up")


def _one_of(names: Collection[str], kind: str) -> Check:
    def check(form: Any) -> None:
        _string(form)
        if form not in names:
            raise UnsupportedError(f"it uses the {kind} {form!r:.60}, which this release lacks", "Upgrade ge.")

    return check


def _list_of(item: Check) -> Check:
    def check(form: Any) -> None:
        _is_list(form)
        for position, entry in enumerate(form):
            _within(position, item, entry)

    return check


def _by_name(item: Check) -> Check:
    def check(form: Any) -> None:
        _is_object(form)
        for name, entry in form.items():
            _within(name, item, entry)

    return check


def _row(*items: Check) -> Check:
    def check(form: Any) -> None:
        if type(form) is not list or len(form) != len(items):
            raise _misfit(form, f"a list of {len(items)}")
        for position, item in enumerate(items):
            _within(position, item, form[position])

    return check


def _record(optional: Collection[str] = (), **fields: Check) -> Check:
    """Any other key is ignored."""

    def check(form: Any) -> None:
        _is_object(form)
        for key, item in fields.items():
            if key in form:
                _within(key, item, form[key])
            elif key not in optional:
                raise MisfitError(f"has no {key}")

    return check


def _size(form: Any) -> None:
    if type(form) is list and len(form) > 1:
        _operator(form[0])
        for operand in form[1:]:
            _size(operand)
    elif type(form) is not str and not (type(form) is int and abs(form) < 2**256):
        raise _misfit(form, "a size")


def _extent(form: Any) -> None:
    (_count if type(form) is int else _size)(form)


def _source(form: Any) -> None:
    if form is not None:
        _place(form)


def _operand(form: Any) -> None:
    (_counts if type(form) is list else _count)(form)


def _attribute(form: Any) -> None:
    if type(form) is list:
        _attributes(form)
    elif type(form) is dict:
        if len(form) != 1:
            raise _misfit(form, "an attribute")
        ((kind, content),) = form.items()
        _attribute_kind(kind)
        _within(kind, _TAGGED[kind], content)


def _step(form: Any) -> None:
    _row(_step_name, _dtype if type(form) is list and form[:1] == ["cast"] else _counts)(form)


def _array(form: Any) -> None:
    (_external if type(form) is dict and "file" in form else _internal)(form)


def _options(form: Any) -> None:
    _is_object(form)
    limits.check_nesting(form, "an option")


_dtype, _operator, _step_name = _one_of(DTYPES, "dtype"), _one_of(OPERATORS, "operator"), _one_of(STEPS, "step")
_counts, _attributes, _place = _list_of(_count), _list_of(_attribute), _row(_string, _integer, _string)
_internal = _record(dtype=_dtype, shape=_counts, offset=_count)
_external = _record(dtype=_dtype, shape=_counts, file=_string, crc32=_count)
_node = _record(
    op=_string,
    name=_string,
    inputs=_by_name(_operand),
    attrs=_by_name(_attribute),
    outputs=_list_of(_row(_dtype, _list_of(_extent))),
    source=_source,
)
_BODY: Mapping[str, Any] = {
    "name": _string,
    "nodes": _list_of(_node),
    "inputs": _counts,
    "outputs": _counts,
    "output_names": _list_of(_string),
}
_TAGGED: Mapping[str, Check] = {
    "dtype": _dtype,
    "size": _size,
    "graph": _record(**_BODY),
    "weight": _count,
    "code": _count,
    "float": _one_of(("inf", "-inf", "nan"), "float"),
}
_attribute_kind = _one_of(_TAGGED, "kind of attribute")
_guard = _record(["implied"], margin=_size, claim=_string, source=_source, error=_string, implied=_boolean)
_graph = _record(
    ["fusion"],
    **_BODY,
    guards=_list_of(_guard),
    hints=_by_name(_count),
    replayable=_boolean,
    fusion=_by_name(_record(matches=_count, replacements=_count)),
)
_model = _record(
    ["code"],
    options=_options,
    graph=_graph,
    weights=_list_of(_record(dtype=_dtype, shape=_counts, stored=_array, steps=_list_of(_step))),
    code=_list_of(_record(op=_string, bitcode=_array, raises=_list_of(_row(_string, _string, _source)))),
)
check = _record(kind=_one_of(("model", "bundle"), "kind of file"), models=_list_of(_model))
