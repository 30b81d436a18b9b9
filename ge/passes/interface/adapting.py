"""The options that change a graph's inputs and outputs. The graph is replayed once, between the ops that they add."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from ge.errors import DTypeError, GEError, RangeError
from ge.graph import Dim, DType, Expr, Graph, Symbol, TensorType, Value, dims, dtypes
from ge.graph.ir import Guard, substitute_attr
from ge.graph.signature import bind_sizes, check_input_names, sizes_from
from ge.ops.arrays.elementwise import ClipByValue
from ge.ops.arrays.graph_ops import Cast
from ge.ops.core import Mode, Scope, Tensor
from ge.ops.core.interpreter import replay
from ge.ops.core.scope import Site
from ge.options import Options
from ge.options.values import OptionError
from ge.passes.interface.aipp import Preprocessor
from ge.passes.interface.outputs import cut, output_dtypes
from ge.passes.precision import widening

AIPP_SUFFIX = "_aipp"  # follows the name of an input in those of the ops that prepare it


def apply(graph: Graph, options: Options) -> Graph:
    """`graph` with the inputs and outputs that `options` ask for."""
    interface = _Interface(graph, options)
    if not interface.changes(graph):
        return graph
    hints = {**graph.hints, **{name: size for name, size in interface.sizes.items() if isinstance(size, int)}}
    # What the graph assumed of sizes that it did not know may be wrong for those that it is now given.
    if graph.rebuild and any(dims.substitute(guard.margin, hints) != guard.margin for guard in graph.guards):
        graph = graph.rebuild(hints)
    adapted = interface.around(graph, hints)
    if options.gears:
        largest = max(_checked_gears(adapted, options), key=lambda sizes: math.prod(sizes.values()), default={})
        adapted.hints = {**largest, **adapted.hints}
    return adapted


class _Interface:
    """What the options mean for a graph's inputs, which are the same in every variant that is rebuilt from it."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.options, self.rebuild = options, graph.rebuild
        self.declared = {value.node.name: value.type for value in graph.inputs}
        # What each of the graph's symbols becomes: a number, another symbol, or an expression in an image's sizes.
        self.sizes: dict[str, Dim] = dict(sizes_from(graph, options.input_shape))
        check_input_names(graph, options.input_fp16_nodes)
        self._share_gear_symbols()
        self.preprocessors: dict[str, Preprocessor] = {}
        self._add_preprocessors()
        self._check_open_sizes()
        self.limits = list(self._range_guards())

    def changes(self, graph: Graph) -> bool:
        options = self.options
        cuts = options.out_nodes not in ((), graph.output_names)  # an importer has done that already
        asked = cuts, options.gears, options.output_type, options.input_fp16_nodes
        return any((*asked, self.sizes, self.limits, self.preprocessors)) or self._widens(graph)

    def _widens(self, graph: Graph) -> bool:
        return self.options.precision_mode == "force_fp32" and widening.has_halves(graph)

    def _network_type(self, name: str) -> TensorType:
        return TensorType(self.declared[name].dtype, substitute_attr(self.declared[name].shape, self.sizes))

    def _decide(self, sizes: Mapping[str, Dim]) -> None:
        self.sizes = {**{name: dims.substitute(size, sizes) for name, size in self.sizes.items()}, **sizes}

    def _share_gear_symbols(self) -> None:
        """Give one symbol to the axes that the same size of a gear fills."""
        gears = self.options.gears
        first: dict[int, Symbol] = {}
        for (name, axis), column in gears.columns(self.options.input_shape).items() if gears else ():
            if isinstance(size := self._network_type(name).shape[axis], Symbol):
                shared = dims.substitute(first.setdefault(column, size), self.sizes)
                self._decide({size.name: shared} if shared != size else {})

    def _add_preprocessors(self) -> None:
        for block in self.options.insert_op_conf:
            name = block.input_name(list(self.declared))
            if name in self.preprocessors:
                raise OptionError(f"{block.place}: input {name} has an aipp_op already", "Set related_input_rank.")
            if name in self.options.input_fp16_nodes:
                raise OptionError(f"AIPP makes input {name} uint8, not float16", "Take it out of input_fp16_nodes.")
            self.preprocessors[name] = Preprocessor(block, name, self._network_type(name), self.options.input_format)
            self._decide(self.preprocessors[name].decided_sizes(self._network_type(name).shape))

    def _check_open_sizes(self) -> None:
        gears = self.options.gears
        for name, axis in gears.columns(self.options.input_shape) if gears else ():
            if isinstance(size := self._network_type(name).shape[axis], int):
                raise OptionError(
                    f"the gears fill axis {axis} of input {name}, but it is fixed at {size}",
                    "Make the size symbolic, and give it no value in input_shape or the AIPP file.",
                )
        for name in self.declared:
            # A run reads the value of each symbol from an axis, and so could not check an expression.
            if not all(isinstance(size, int | Symbol) for size in self._input_type(name).shape):
                raise OptionError(
                    f"input {name} shares an open size with an axis that AIPP changes", "Fix it with input_shape."
                )

    def _range_guards(self) -> Iterator[Guard]:
        for name, ranges in self.options.input_ranges.items():
            for axis, (size, (low, high)) in enumerate(zip(self._network_type(name).shape, ranges, strict=True)):
                claim = f"axis {axis} of input {name} to be " + (f"{low} to {high}" if high >= 0 else f"{low} or more")
                if isinstance(size, int) and (size < low or low < high):
                    cause = f"the options want {claim}, but it is fixed at {size}"
                    raise OptionError(cause, "Make the size symbolic, or give it no range.", "E10048")
                margins = [size - low] if high == -1 else [size - low, high - size]
                yield from (Guard(m, claim, None, RangeError) for m in margins if not dims.is_nonnegative(m))

    def around(self, graph: Graph, hints: Mapping[str, int]) -> Graph:
        options = self.options
        graph = cut(graph, options.out_nodes) if options.out_nodes else graph
        result_dtypes = output_dtypes(graph, options)
        graph = widening.widen(graph) if self._widens(graph) else graph
        with Scope(Mode.RECORD, hints=hints) as scope:
            scope.guards.update((guard.margin, guard) for guard in self.limits)
            given = [scope.add_input(name, self._input_type(name)) for name in self.declared]
            inputs = [self._prepared(scope, x, old.type.dtype) for x, old in zip(given, graph.inputs, strict=True)]
            # A RangeError marks the guards that are the model's limits: no variant of it serves other sizes.
            scope.guards = {margin: guard._replace(error=RangeError) for margin, guard in scope.guards.items()}
            for guard in self._inherited(graph):
                scope.guards.setdefault(guard.margin, guard)
            outputs = [
                _cast(scope, value, dtype, Site(old.node.name, old.node.source))  # acl names an output after its node
                for value, dtype, old in zip(
                    replay(scope, graph, inputs, {}), result_dtypes, graph.outputs, strict=True
                )
            ]
            adapted = scope.finish(graph.name, outputs, graph.output_names)
        adapted.rebuild = self._rebuilt if self.rebuild else None
        adapted.is_replayable = graph.is_replayable
        return adapted

    def _inherited(self, graph: Graph) -> Iterator[Guard]:
        """The graph's guards on its inputs' sizes. Replaying it makes those on sizes that depend on data."""
        known = dims.symbols(*(size for declared in self.declared.values() for size in declared.shape))
        for guard in graph.guards:
            margin = dims.substitute(guard.margin, self.sizes)
            if isinstance(margin, Expr) and dims.symbols(guard.margin) <= known:
                yield guard._replace(margin=margin)
            elif isinstance(margin, int) and margin < 0:
                raise guard.failure({s.name: self.sizes.get(s.name, s) for s in known})  # type: ignore[misc]

    def _input_type(self, name: str) -> TensorType:
        network = self._network_type(name)
        if name in self.preprocessors:
            return self.preprocessors[name].input_type(network)
        if name not in self.options.input_fp16_nodes:
            return network
        if network.dtype not in dtypes.FLOATS:
            raise DTypeError(f"input {name} is {network}, which float16 cannot stand for", "Name only float inputs.")
        return TensorType(dtypes.F16, network.shape)

    def _prepared(self, scope: Scope, given: Value, dtype: DType) -> Value:
        name = given.node.name
        if name not in self.preprocessors:
            return _cast(scope, given, dtype, Site(f"{name}_cast", None))
        scope.site = Site(name + AIPP_SUFFIX, None)
        return self.preprocessors[name](Tensor(scope, given), self._network_type(name)._replace(dtype=dtype)).value

    def _rebuilt(self, hints: Mapping[str, int]) -> Graph:
        assert self.rebuild
        _enforce(self.limits, hints)
        inner = {name: dims.substitute(size, hints) for name, size in self.sizes.items()}
        hints = {**hints, **{name: size for name, size in inner.items() if isinstance(size, int)}}
        return self.around(self.rebuild(hints), hints)


def _cast(scope: Scope, value: Value, dtype: DType, site: Site) -> Value:
    scope.site = site
    tensor = Tensor(scope, value)
    if tensor.dtype in dtypes.FLOATS and dtype in (dtypes.I8, dtypes.U8):  # a pixel of 256 must not turn black
        tensor = ClipByValue(tensor, *dtypes.limits(dtype))
    return value if tensor.dtype == dtype else Cast(tensor, dst_type=dtype).value


def _broken(guards: Iterable[Guard], sizes: Mapping[str, int]) -> Guard | None:
    margins = ((guard, dims.substitute(guard.margin, sizes)) for guard in guards)
    return next((guard for guard, margin in margins if isinstance(margin, int) and margin < 0), None)


def _enforce(guards: Iterable[Guard], sizes: Mapping[str, int]) -> None:
    if guard := _broken(guards, sizes):
        raise guard.failure(sizes)


def _checked_gears(graph: Graph, options: Options) -> Iterator[dict[str, int]]:
    """The sizes of each gear that `graph` serves as it is. A gear that it cannot serve at all is an error now."""
    assert options.gears
    inputs = {value.node.name: value.type for value in graph.inputs}
    if unnamed := [name for name, item in inputs.items() if not item.is_static and name not in options.input_shape]:
        raise OptionError(f"input {unnamed[0]} has open sizes that no gear fills", "Add it to input_shape.")
    for index, gear in enumerate(options.gears.values):
        shapes = options.gear_shapes(index, list(inputs))
        try:
            sizes = bind_sizes([(name, inputs[name]) for name in shapes], list(shapes.values()))
            if not _broken(graph.guards, sizes):
                yield sizes
            else:
                _enforce((graph.rebuild(sizes) if graph.rebuild else graph).guards, sizes)
        except GEError as error:
            cause = f"{options.gears.flag} has the gear {','.join(map(str, gear))}, which does not fit: {error.cause}"
            raise OptionError(cause, "Remove the gear.") from None
