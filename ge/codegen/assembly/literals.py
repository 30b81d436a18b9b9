"""Kernels that differ only in literals, as quantised layers do in their scales, load those and share their code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set

import numpy as np

from ge.codegen.loopir import Kernel, Term
from ge.codegen.loopir.terms import Apply, Literal, Load, MultiplyAdd
from ge.codegen.schedule import steps
from ge.codegen.schedule.steps import Buffer, Launch, Repeat, Step
from ge.graph import TensorType, dims
from ge.graph.constants import freeze
from ge.graph.dtypes import F32, F64, HALVES
from ge.ops.core import primitives as p

_INDIFFERENT = (p.add, p.sub, p.multiply_add, p.lt, p.le, p.eq, p.ne, p.select)


def _is_indifferent(user: Term) -> bool:
    """Whether its code is no better for a known operand. That of a division, a power or a maximum is."""
    if isinstance(user, Apply):
        return user.op in _INDIFFERENT or (user.op is p.mul and user.dtype in (F32, F64))
    return isinstance(user, MultiplyAdd)


def _kernels(launch: Launch) -> list[Kernel[Buffer]]:
    return [launch.kernel, *launch.borders, *([launch.reader.kernel] if launch.reader else [])]


def _loadable(launch: Launch) -> list[Literal]:
    """The literals that would cost nothing to load, since a load is made once, outside all loops."""
    terms = [term for kernel in _kernels(launch) for term in kernel.terms]
    needed = {arg for term in terms if not _is_indifferent(term) for arg in term.args}
    return [term for term in terms if isinstance(term, Literal) and term not in needed and term.dtype not in HALVES]


def _outline(kernel: Kernel, loadable: Set[Literal]) -> object:
    """What kernels have in common if only those literals set them apart. It takes less time than their text."""

    def detail(term: Term) -> object:
        if isinstance(term, Literal):
            return None if term in loadable else term.bits
        if isinstance(term, Load):  # the start of an offset is an argument
            return tuple(item for item in dims.terms(term.offset) if item[0])
        return term.op if isinstance(term, Apply) else term.expressions

    return kernel.nest, tuple((type(term), term.dtype, detail(term)) for term in kernel.terms)


def _load(launch: Launch, literals: Sequence[Literal]) -> None:
    swap: dict[Term, Term] = {}
    for literal in literals:
        contents = freeze(np.frombuffer(literal.bits, literal.dtype))
        swap[literal] = Load(literal.dtype, (), Buffer(TensorType(literal.dtype, (1,)), contents, "literal"), 0)
    launch.kernel = launch.kernel.rewritten(swap=swap)
    launch.borders = tuple(border.rewritten(swap=swap) for border in launch.borders)
    if launch.reader:
        launch.reader = launch.reader._replace(kernel=launch.reader.kernel.rewritten(swap=swap))


def load_those_that_differ(schedule: Sequence[Step]) -> None:
    """Change the launches in place. Those of a loop stay as they are, since it may become one function."""
    in_loops = set(steps.launches(step for step in steps.walk(schedule) if isinstance(step, Repeat)))
    families: defaultdict[object, dict[Launch, list[Literal]]] = defaultdict(dict)
    for launch in steps.launches(schedule):
        if launch not in in_loops and (loadable := _loadable(launch)):
            families[tuple(_outline(kernel, {*loadable}) for kernel in _kernels(launch))][launch] = loadable
    for family in families.values():
        places = [k for k, alike in enumerate(zip(*family.values(), strict=True)) if len({x.bits for x in alike}) > 1]
        for launch, loadable in family.items() if places else ():
            _load(launch, [loadable[k] for k in places])
