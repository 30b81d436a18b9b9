"""The rows of the table: what is timed, on which engines, and the right answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from bench import branches, engines, minilm, resnet
from bench.cases import CASES, TINY_CALL, Array, Case, Shape
from bench.engines import Call


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    shape: str  # of the first argument
    expected: Callable[[], Array]  # from NumPy in float64, or for an ONNX model, from ONNX Runtime
    prepare: Mapping[str, Callable[[], Call]]  # by engine
    flops: int | None = None


@dataclass(frozen=True, eq=False)
class StartUp:
    """Something that a process does once, and so times itself in a new one."""

    name: str
    prepare: Mapping[str, Callable[[], float]]  # by engine; it returns seconds
    shape: str = ""
    flops: None = None


def _spell(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _from_case(case: Case, numpy_in_and_out: bool = False) -> Workload:
    prepare = {
        "ge": partial(engines.with_ge, case),
        "numpy": partial(engines.with_numpy, case),
        "jax": partial(engines.with_jax, case, numpy_in_and_out),
        "ort": partial(engines.with_onnxruntime, case),
    }
    return Workload(case.name, _spell(case.shapes[0]), partial(engines.in_float64, case), prepare, case.flops)


def _from_minilm(shape: Shape) -> Workload:
    prepare = {"ge": partial(minilm.with_ge, shape), "ort": partial(minilm.with_onnxruntime, shape)}
    prepare["single"] = partial(minilm.with_ge, shape, enable_single_stream=True)
    return Workload(f"minilm-{_spell(shape)}", _spell(shape), partial(minilm.in_float64, shape), prepare)


def _from_branches(shape: tuple[int, int]) -> Workload:
    call = partial(branches.with_ge, shape)
    prepare = {"ge": call, "single": partial(call, enable_single_stream=True)}
    return Workload(f"branches-{_spell(shape)}", _spell(shape), partial(branches.in_float64, shape), prepare)


BRANCHES = [_from_branches(shape) for shape in branches.SHAPES]
MICRO = [_from_case(case) for case in CASES]
TINY = _from_case(TINY_CALL, numpy_in_and_out=True)
RESNET = Workload(
    "resnet50",
    _spell(resnet.SHAPE),
    lambda: resnet.with_onnxruntime()(),
    {
        "ge": resnet.with_ge,
        "ort": resnet.with_onnxruntime,
        "single": partial(resnet.with_ge, enable_single_stream=True),
    },
)
WORKLOADS = [*MICRO, TINY, *BRANCHES, *map(_from_minilm, minilm.SHAPES), RESNET]
START_UPS = [
    StartUp("resnet50-convert", {"ge": resnet.seconds_to_convert, "ort": resnet.seconds_to_start_session}),
    StartUp("resnet50-load", {"ge": resnet.seconds_to_load, "ort": resnet.seconds_to_start_session}),
]
