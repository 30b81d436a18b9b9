"""The rows of the tables: what is timed, on which engines, and the right answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bench.suite import branches, contention, engines, models, start_up
from bench.suite.cases import CASES, TINY_CALL, Array, Call, Case, Shape
from bench.suite.models import Run

ONE_THREAD = "one-thread"
_IMAGE = (3, 224, 224)


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    shape: str  # of the first argument
    expected: Callable[[], Array]  # from NumPy in float64, or for a model, from ONNX Runtime in float32
    prepare: Mapping[str, Callable[[], Call]]  # by engine
    flops: int | None = None
    is_quantised: bool = False  # its error is a result, and no reason to fail
    surroundings: Callable[[str], AbstractContextManager[Any]] = nullcontext  # of an engine's round


@dataclass(frozen=True, eq=False)
class StartUp:
    """Something that is done once, and so times itself."""

    name: str
    prepare: Mapping[str, Callable[[], float]]  # by engine; it returns seconds
    rounds: int = 3  # at most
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
        "torch": partial(engines.with_torch, case),
    }
    return Workload(case.name, _spell(case.shapes[0]), partial(engines.in_float64, case), prepare, case.flops)


def _from_branches(shape: tuple[int, int]) -> Workload:
    call = partial(branches.with_ge, shape)
    prepare = {"ge": call, "single": partial(call, enable_single_stream=True)}
    return Workload(f"branches-{_spell(shape)}", _spell(shape), partial(branches.in_float64, shape), prepare)


_MODEL_ENGINES: dict[str, Callable[[Run], Call]] = {
    "ge": models.with_ge,
    "ort": models.with_onnxruntime,
    "openvino": models.with_openvino,
    "static": models.with_static_shapes,
    "jit": models.with_traced_minilm,
    "one": contention.with_one_thread,
}


def from_run(run: Run, *others: str, suffix: str = "", exact: str = "") -> Workload:
    """The workload of a model's run. `exact` is the float model of a quantised one."""
    prepare = {engine: partial(_MODEL_ENGINES[engine], run) for engine in ("ge", "ort", *others)}
    size = run.shape[0] if run.shape[1:] == _IMAGE else run.shape[1]

    def expected() -> Array:
        return models.with_onnxruntime(Run(exact or run.model, run.shape))()

    return Workload(f"{run.model}-{size}{suffix}", _spell(run.shape), expected, prepare, is_quantised=bool(exact))


def _beside_one_stream(run: Run) -> Workload:
    call = partial(models.with_ge, run)
    prepare = {"ge": call, "single": partial(call, enable_single_stream=True)}
    return replace(from_run(run, suffix="-streams"), prepare=prepare)


def _compilation(case: Case) -> StartUp:
    """The workload of compiling a case. It has one round, since a second would find the first one's traces."""
    timed = partial(start_up.seconds_to_compile, case=case)
    prepare = {"ge": partial(timed, engines.with_ge), "jax": partial(timed, engines.with_jax)}
    return StartUp(f"{case.name}-compile", prepare, rounds=1)


def _beside_session_start(step: str, timed: Callable[[str], float]) -> StartUp:
    prepare = {"ge": partial(timed, "resnet50"), "ort": partial(start_up.seconds_to_start_session, "resnet50")}
    return StartUp(f"resnet50-{step}", prepare)


_TEXTS = [(1, 16), (1, 128), (1, 512)]
_RUNS = [
    Run("resnet50", (1, *_IMAGE)),
    Run("resnet50", (8, *_IMAGE)),
    Run("mobilenet", (1, *_IMAGE)),
    *(Run("minilm", shape) for shape in _TEXTS),
    Run("vit_base", (1, *_IMAGE)),
]

COMPILATIONS = [_compilation(case) for case in CASES]
CONVERT = _beside_session_start("convert", start_up.seconds_to_convert)
LOAD = _beside_session_start("load", start_up.seconds_to_load)
MICRO = [_from_case(case) for case in CASES]
TINY = _from_case(TINY_CALL, numpy_in_and_out=True)
BRANCHES = [_from_branches(shape) for shape in branches.SHAPES]
_MORE_ENGINES = {Run("minilm", (1, 128)): ["jit"]}
MODELS = [from_run(run, "openvino", "static", *_MORE_ENGINES.get(run, [])) for run in _RUNS]
ON_ONE_THREAD = [from_run(run, "openvino", suffix=f"-{ONE_THREAD}") for run in _RUNS]
INT8 = [from_run(Run("minilm_int8", shape), exact="minilm") for shape in _TEXTS]
BUSY = replace(from_run(_RUNS[0], "one", suffix="-busy"), surroundings=contention.busy_core)

# They run in this order: compilation comes before anything else has traced the cases.
PARTS: dict[str, Sequence[Workload | StartUp]] = {
    "compile": COMPILATIONS,
    "start-up": [TINY, CONVERT, LOAD],
    "micro": MICRO,
    "streams": [*BRANCHES, *(_beside_one_stream(run) for run in _RUNS if run.shape[0] == 1)],
    "busy": [BUSY],
    "models": MODELS,
    "int8": INT8,
    ONE_THREAD: ON_ONE_THREAD,
}
