"""A loaded model, the sizes that are chosen for it, and its timed runs: what both classes and both commands share."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ge.acl.base import check_configuration
from ge.acl.calls import Sizes, Unsigned, convert
from ge.acl.datasets import Layout
from ge.acl.interface import Interface, Port, layouts_at
from ge.ais_bench.errors import InferenceError, translated
from ge.ais_bench.tensors import TensorDesc, dtype, milliseconds_since
from ge.graph import Array
from ge.graph.signature import sizes_from
from ge.loading import load
from ge.model.files import PathLike
from ge.model.model import Model
from ge.options import parse_input_shape

Shapes = Mapping[str, Sequence[int]]


class Summary(NamedTuple):
    exec_time_list: list[float]  # of each run, in milliseconds as measured on this host


def _described(ports: Sequence[Port], chosen: Sequence[Layout]) -> list[TensorDesc]:
    return [
        TensorDesc(names[0], dtype(layout.dtype), layout.format, list(layout.dims), nbytes, actual.nbytes)
        for (names, layout, nbytes), actual in zip(ports, chosen, strict=False)  # which leaves out the gear's input
    ]


class Session:
    @translated()
    def __init__(self, path: PathLike, acl_json_path: PathLike | None, loop: int) -> None:
        check_configuration(acl_json_path)
        self.set_loop_count(loop)
        self._model: Model | None = load(path)
        self.model.refuse_strings("ais_bench, like ge run,")
        self.sizes: dict[str, int] = {}  # the values that are chosen for the model's symbols
        self._capacities: tuple[int, ...] = ()
        self._times: list[float] = []

    @property
    def model(self) -> Model:
        if self._model is None:
            raise InferenceError("the session was finalised", "Make a new one.")
        return self._model

    @cached_property
    def _interface(self) -> Interface:
        return Interface(self.model)

    def _run_sizes(self) -> Mapping[str, int]:
        """The chosen sizes. Until there are some, a model with gears runs the largest."""
        if self.sizes or not self.model.options.gears:
            return self.sizes
        return self.model.sizes_of([layout.dims for layout in self._interface.largest.inputs])

    @translated()
    def get_inputs(self) -> list[TensorDesc]:
        return _described(self._interface.inputs, layouts_at(self.model, self._run_sizes()).inputs)

    @translated()
    def get_outputs(self) -> list[TensorDesc]:
        return _described(self._interface.outputs, layouts_at(self.model, self._run_sizes()).outputs)

    def set_staticbatch(self) -> None:
        """Forget the chosen sizes."""
        self.sizes = {}

    def set_dynamic_batchsize(self, batchsize: int) -> None:
        self.choose_gear("batch", (batchsize,))

    def set_dynamic_hw(self, w: int, h: int) -> None:
        """Choose an image gear. Callers differ on the order, so the other is taken if only that is a gear."""
        gears = self.model.options.gears
        is_swapped = gears is not None and (h, w) not in gears.values and (w, h) in gears.values
        self.choose_gear("image", (w, h) if is_swapped else (h, w))

    @translated()
    def set_dynamic_dims(self, dym_dims: str) -> None:
        """Choose a gear by its shapes, as in "a:1,3;b:4"."""
        self.sizes = self.sizes_of(self._parsed(dym_dims), is_gear=True)

    @translated()
    def set_dynamic_shape(self, dym_shape: str) -> None:
        """Give open sizes their values, as in "a:1,3;b:4"."""
        self.sizes = self.sizes_of(self._parsed(dym_shape))

    @translated()
    def set_custom_outsize(self, custom_sizes: Sequence[int]) -> None:
        """Set the most bytes that each output may have. It limits those whose sizes are open."""
        capacities, count = convert(Sizes, "the outputs' sizes", custom_sizes), len(self.model.outputs)
        if len(capacities) != count:
            raise InferenceError(f"the model has {count} outputs, but the sizes given are {list(capacities)}")
        self._capacities = capacities

    @translated()
    def set_loop_count(self, loop: int) -> None:
        """Have each inference run the model so many times."""
        if not convert(Unsigned, "loop", loop):
            raise InferenceError("loop must be at least 1")
        self._loop = loop

    def sumary(self) -> Summary:
        return Summary(list(self._times))

    def reset_sumaryinfo(self) -> None:
        self._times.clear()

    def finalize(self) -> None:
        """Release the model. Other sessions, and `acl`, go on."""
        self._model = None

    def _parsed(self, text: Any) -> Shapes:
        return parse_input_shape(text, (spec.name for spec in self.model.inputs))

    @translated()
    def choose_gear(self, kind: str, wanted: tuple[int, ...]) -> None:
        gears = self.model.options.gears
        if gears is None or gears.kind != kind:
            raise InferenceError(f"the model has no {kind} gears", 'For open sizes, give shapes such as "x:1,3".')
        if wanted not in gears.values:
            raise self._no_gear(",".join(map(str, wanted)))
        self.sizes = self.sizes_of(self.model.gear_shapes()[gears.values.index(wanted)])

    def sizes_of(self, shapes: Shapes, is_gear: bool = False) -> dict[str, int]:
        """The symbols' values at these shapes of some inputs. With `is_gear`, any gears must include them."""
        sizes = sizes_from(self.model.interface, shapes)
        gears = self.model.gear_shapes() if is_gear else []
        if gears and not any(all(gear.get(name, x) == x for name, x in shapes.items()) for gear in gears):
            raise self._no_gear(";".join(f"{name}:{','.join(map(str, x))}" for name, x in shapes.items()))
        return sizes

    def _no_gear(self, wanted: str) -> InferenceError:
        gears = self.model.options.gears
        choices = "; ".join(",".join(map(str, gear)) for gear in (gears.values if gears else ()))
        return InferenceError(f"the model has no gear {wanted}", f"Its gears are {choices}.")

    def run_once(self, arrays: Sequence[Array]) -> tuple[list[Array], float]:
        """The outputs, and the milliseconds that they took."""
        start = time.perf_counter()
        outputs = self.model.run_graph(arrays)
        return outputs, milliseconds_since(start)

    def execute(self, arrays: Sequence[Array]) -> list[Array]:
        """Run the model as often as the loop count says, and note the times."""
        for _ in range(self._loop):
            outputs, milliseconds = self.run_once(arrays)
            self._times.append(milliseconds)
        for spec, output, capacity in zip(self.model.outputs, outputs, self._capacities, strict=False):
            if output.nbytes > capacity and any(isinstance(dim, str) for dim in spec.shape):
                raise InferenceError(
                    f"output {spec.name} has {output.nbytes:,} bytes, but room for only {capacity:,}",
                    "Raise custom_sizes, or --outputSize.",
                )
        return outputs
