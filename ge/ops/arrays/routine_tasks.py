"""The host tasks of `NumpyCall`: which routines it may call, how their arguments are written, and how they run."""

from __future__ import annotations

import functools
import importlib
import inspect
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ge import errors
from ge.errors import GEError, ShapeError, UnsupportedError
from ge.graph import Array, Expr
from ge.host_functions import registry
from ge.ops.core.handle import UFUNC_HOMES
from ge.ops.core.operands import leaves

_TRANSFORMS = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
# By module. They compute from their arguments alone, as do all the ufuncs of these modules, which count too.
# A file can name any of them, and so must not be able to name anything else.
_ROUTINES = {
    "numpy": """amax amin argmax argmin argpartition argsort array_equiv bincount block choose clip compress convolve
        corrcoef correlate cov cross cumprod cumsum delete digitize ediff1d extract gradient histogram histogram2d
        histogram_bin_edges histogramdd i0 insert interp intersect1d isin lexsort linspace geomspace logspace max mean
        median min nanargmax nanargmin nancumprod nanmax nanmedian nanmin nanpercentile nanprod nanquantile nanstd
        nanvar packbits pad partition percentile poly polyadd polyder polydiv polyfit polyint polymul polysub polyval
        prod ptp quantile ravel_multi_index repeat resize roots searchsorted setdiff1d setxor1d sort sort_complex std
        trapezoid trim_zeros union1d unique unique_all unique_counts unique_inverse unique_values unpackbits
        unravel_index unwrap vander var""",
    "numpy.fft": _TRANSFORMS,
    "numpy.linalg": """cholesky cond det eig eigh eigvals eigvalsh inv lstsq matrix_norm matrix_rank norm pinv qr
        slogdet solve svd svdvals tensorinv tensorsolve""",
    "scipy.fft": f"{_TRANSFORMS} dct idct dst idst dctn idctn dstn idstn",
    "scipy.special": "",
}
# They give real numbers if there are no imaginary parts. The op's results are complex all the same.
MAYBE_REAL = ("numpy.linalg.eig", "numpy.linalg.eigvals", "numpy.roots", "numpy.poly")
_UFUNC_METHODS = ("reduce", "accumulate", "reduceat")
_ERRORS = {
    np.linalg.LinAlgError: errors.LinAlgError,
    IndexError: errors.BoundsError,
    ValueError: errors.DomainError,
    TypeError: errors.DTypeError,
    ZeroDivisionError: errors.DivisionByZeroError,
    OverflowError: errors.RangeError,
    MemoryError: errors.OutOfMemoryError,
}
_PIECE_BYTES, _LEAST_SHARED_BYTES = 1 << 20, 1 << 17
_TRIALS, _MOST_TRIED_BYTES = 6, 1 << 20


@functools.cache
def _routines_of(module: str) -> dict[str, Any]:
    offered = vars(importlib.import_module(UFUNC_HOMES.get(module, module)))
    found = {name: x for name, x in offered.items() if isinstance(x, np.ufunc) or name in _ROUTINES[module].split()}
    methods = {
        f"{name}.{m}": getattr(x, m) for name, x in found.items() if isinstance(x, np.ufunc) for m in _UFUNC_METHODS
    }
    return {f"{module}.{name}": x for name, x in (found | methods).items() if name[0] != "_"}


def name_of(function: Any) -> str | None:
    """The name under which `NumpyCall` knows `function`, if it does."""
    known = (item for module in _ROUTINES if module in sys.modules for item in _routines_of(module).items())
    return next((name for name, x in known if type(x) is type(function) and x == function), None)


@functools.cache
def resolve(name: str) -> Callable[..., Any]:
    module = max((module for module in _ROUTINES if name.startswith(f"{module}.")), key=len, default="numpy")
    try:
        return _routines_of(module)[name]
    except (ImportError, KeyError):
        raise UnsupportedError(
            f"{name!r:.60} is not a routine that ge can call", "Upgrade ge, NumPy or SciPy."
        ) from None


@functools.cache
def _takes_out(name: str) -> bool:
    function = resolve(name)
    is_transform = name.startswith("numpy.fft.") and name.endswith("fft") and not name.endswith("hfft")
    return isinstance(function, np.ufunc) or (is_transform and "out" in inspect.signature(function).parameters)


@contextmanager
def own_errors(name: str) -> Iterator[None]:
    """Raise ge's own form of an error of the routine `name`."""
    try:
        yield
    except tuple(_ERRORS) as error:
        raise _own_error(name, error) from None


def _own_error(name: str, error: Exception) -> GEError:
    kind = next(ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))
    return error if isinstance(error, GEError) else kind(f"{name.replace('numpy', 'np')}: {error}")


# Arguments. A form is a literal, or a tuple of a kind and its contents.

_KINDS: dict[str, Callable[[Array], Any]] = {"array": np.asarray, "scalar": lambda x: x[()], "number": np.ndarray.item}
_SEQUENCES = {"list": list, "tuple": tuple}


def argument(form: Any, of_input: Callable[[str, int], Any]) -> Any:
    if type(form) is not tuple:
        return form
    kind, *contents = form
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](argument(item, of_input) for item in contents)
    return of_input(kind, contents[0])


def is_form(form: Any, inputs: int) -> bool:
    if type(form) is not tuple:
        return form is None or isinstance(form, int | float | str | Expr | np.dtype)
    kind, *contents = form or [None]
    if kind in tuple(_SEQUENCES):
        return all(is_form(item, inputs) for item in contents)
    return kind in tuple(_KINDS) and len(contents) == 1 and type(contents[0]) is int and 0 <= contents[0] < inputs


def _viewed(x: Array, window: Any) -> Array:
    if window is None:
        return x
    shape, offset, strides = window
    if 0 in shape:
        return np.empty(shape, x.dtype)
    return np.ndarray(shape, x.dtype, x, offset * x.itemsize, [step * x.itemsize for step in strides])


def _checked(name: str, results: Sequence[Any], outputs: Sequence[Array]) -> tuple[Any, ...]:
    remedy = "Call it outside the function."
    for result, output in zip(map(np.asarray, results), outputs, strict=True):
        if result.shape != output.shape:
            raise ShapeError(f"the shapes that {name} gives depend on values", remedy)
        is_complex = output.dtype.kind == "c"
        if (result.dtype.kind == "c") != is_complex and not (is_complex and name in MAYBE_REAL):
            raise errors.DTypeError(f"the dtype that {name} gives depends on values", remedy)
    return tuple(results)


class _Call:
    """`windows` has, for an input that is a view of its array, the shape, and the offset and strides in elements."""

    def __init__(self, name: str, args: Any, keywords: Any, windows: Any) -> None:
        self._name, self._function, self._args, self._keywords = name, resolve(name), args, keywords
        self._windows = windows if any(windows) else None

    def _inputs(self, arrays: Sequence[Array]) -> Sequence[Array]:
        return list(map(_viewed, arrays, self._windows)) if self._windows else arrays

    def _results(self, inputs: Sequence[Array], **named: Any) -> Sequence[Any]:
        def of_input(kind: str, position: int) -> Any:
            return _KINDS[kind](inputs[position])

        for keyword, form in self._keywords:
            named[keyword] = argument(form, of_input)
        try:
            results = self._function(*[argument(form, of_input) for form in self._args], **named)
        except tuple(_ERRORS) as error:
            raise _own_error(self._name, error) from None
        return [results] if type(results) is np.ndarray else list(leaves(results))


@registry.function
class RunRoutine(_Call):
    """Calls a routine, on pieces of its arrays if `batch` has an axis for each."""

    def __init__(self, batch: Any, **call: Any) -> None:
        super().__init__(**call)
        self._batch, self._takes_out = batch, _takes_out(self._name)
        self._shares, self._trials = True, list[float]()

    def __call__(self, *arrays: Array, run: registry.Run) -> tuple[Any, ...]:
        inputs, trials = self._inputs(arrays), self._trials
        pieces = self._pieces([*inputs, *run.outputs], run.threads) if self._batch and self._shares else []
        if not pieces or len(trials) >= _TRIALS or run.outputs[0].nbytes > _MOST_TRIED_BYTES:
            return self._run(inputs, run, pieces)
        # Waking a thread can cost more than it gains, so the first calls try both ways. The results are the same.
        start, results = time.perf_counter(), self._run(inputs, run, [] if len(trials) % 2 else pieces)
        trials.append(time.perf_counter() - start)
        if len(trials) == _TRIALS:
            self._shares = statistics.median(trials[::2]) < statistics.median(trials[1::2])
        return results

    def _run(self, inputs: Sequence[Array], run: registry.Run, pieces: list[slice]) -> tuple[Any, ...]:
        outputs = run.outputs
        if pieces:
            run.for_each(functools.partial(self._fill, inputs, outputs), pieces)
            return tuple(outputs)
        if not self._takes_out:
            run.release()
        return self._compute(inputs, outputs)

    def _compute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> tuple[Any, ...]:
        if not self._takes_out:
            return _checked(self._name, self._results(inputs), outputs)
        self._results(inputs, out=outputs[0] if len(outputs) == 1 else tuple(outputs))
        return tuple(outputs)

    def _pieces(self, arrays: Sequence[Array], threads: int) -> list[slice]:
        nbytes = sum(x.nbytes for x, axis in zip(arrays, self._batch, strict=True) if axis >= 0)
        length = arrays[-1].shape[self._batch[-1]]
        if nbytes < _LEAST_SHARED_BYTES or length < 2 * threads or threads == 1:
            return []
        # A piece that has to be copied should still be in the cache by then.
        step = -(-length // (threads * -(-nbytes // (threads * _PIECE_BYTES * (8 if self._takes_out else 1)))))
        return [slice(start, start + step) for start in range(0, length, step)]

    def _fill(self, inputs: Sequence[Array], outputs: Sequence[Array], rows: slice) -> None:
        arrays = zip((*inputs, *outputs), self._batch, strict=True)
        parts = [x if axis < 0 else x[(*[slice(None)] * axis, rows)] for x, axis in arrays]
        inputs, outputs = parts[: len(inputs)], parts[len(inputs) :]
        for output, result in zip(outputs, self._compute(inputs, outputs), strict=True):
            if result is not output:
                output[...] = result


@registry.function
class StartRoutine(_Call):
    """Leaves the results for `finish_routine`. Gives their key, and the size at each result and axis of `axes`."""

    def __init__(self, axes: Any, **call: Any) -> None:
        super().__init__(**call)
        self._axes = axes

    def __call__(self, *arrays: Array, run: registry.Run) -> tuple[int, ...]:
        results = self._results(self._inputs(arrays))
        run.held[id(results)] = results
        with own_errors(self._name):
            return id(results), *(np.shape(results[position])[axis] for position, axis in self._axes)


@registry.function
def finish_routine(key: Array, *, name: str, run: registry.Run) -> tuple[Any, ...]:
    run.release()
    return _checked(name, run.held.pop(int(key)), run.outputs)
