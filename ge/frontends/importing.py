"""What every importer does around its walk over a model's nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import MappingProxyType
from typing import Any

from ge.errors import FormatError, GEError, OutOfMemoryError, Source, TraceError
from ge.frontends.specializing import ValuesNeededError
from ge.graph import DATA, Array, Graph, TensorType, dims, dtypes
from ge.graph.ir import substitute_attr
from ge.graph.signature import TensorSpec
from ge.model.serialized import Serialized
from ge.ops.core import Mode, Scope, Tensor, active, suspended
from ge.ops.core.scope import Site
from ge.ops.core.tensor import ValueNeededError
from ge.support import plugins

_SETTING_SIZE = 64  # an input with more elements than this is data
# A float input that reaches a shape through any other op is data as well.
_SETTING_OPS = frozenset(
    {"Data", "Cast", "Reshape", "Squeeze", "Unsqueeze", "ConcatD", "GatherV2", "StridedSliceV2"}
    | {"Add", "Sub", "Mul", "Div", "RealDiv", "Floor", "Ceil"}
    | {"AddV2", "ConcatV2", "ExpandDims", "Pack", "StridedSlice"}
)


def site(name: str, source: Source | None) -> AbstractContextManager[None]:
    """Name the GE nodes that are made within."""
    return active().naming(Site(name, source))


@contextmanager
def translating(name: str, source: Source, remedy: str) -> Iterator[None]:
    """The `site` of one of the model's nodes. An error within is given its place, and `remedy` if it has none."""
    try:
        with site(name, source):
            yield
    except GEError as error:
        if not error.source or error.source.file != source.file:
            error.source = source
        raise
    except MemoryError:
        raise OutOfMemoryError("the node's constants do not fit in memory", remedy, source) from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"the node's inputs or attributes are malformed ({type(error).__name__}: {error})"
        raise FormatError(cause, remedy, source) from error


class BaseImporter(ABC):
    """A model that has been read, and can be translated any number of times."""

    name: str
    inputs: Mapping[str, TensorType]
    output_names: Sequence[str]
    metadata: Mapping[str, str] = MappingProxyType({})
    declared: Mapping[str, Any] = MappingProxyType({})
    may_untie = False  # whether the format lets axes of one name differ in size

    def __init__(self) -> None:
        with suspended():
            plugins.refresh()  # they may translate op types of their own

    def declared_outputs(self) -> list[TensorSpec] | None:
        """The outputs as the model describes them, if it describes them all. A size that it leaves open is "?"."""
        return None

    def serialized(self) -> Serialized:
        """The model as an `.om` file holds it. One that declares its outputs may have to be saved in this form."""
        raise NotImplementedError

    @abstractmethod
    def _translate(self, inputs: dict[str, Tensor], scopes: set[Scope]) -> Sequence[Tensor]:
        """The outputs, made in the active scope. The scope of each subgraph is added to `scopes`."""

    def graph(
        self,
        hints: Mapping[str, int] | None = None,
        *,
        values: Mapping[str, Array] | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> Graph:
        """Translate the model. `hints` are typical sizes, `values` fixes some inputs, and `sizes` some sizes."""
        scopes: set[Scope] = set()
        with Scope(Mode.RECORD, hints=hints) as scope:
            inputs = {
                name: Tensor(scope, scope.add_input(name, TensorType(dtype, substitute_attr(shape, sizes or {}))))
                for name, (dtype, shape) in self.inputs.items()
            }
            for name, array in (values or {}).items():
                with site(name, None):
                    inputs[name] = Tensor(scope, scope.add_constant(array))
            try:
                outputs = self._translate(inputs, scopes)
            except ValueNeededError as error:
                raise self._explain(error, scopes) from None
            graph = scope.finish(self.name, [y.value_in(scope) for y in outputs], self.output_names)
        graph.rebuild = partial(self.graph, values=values, sizes=sizes)
        graph.is_replayable = not hints and not scope.has_guessed
        graph.metadata, graph.declared = self.metadata, self.declared
        return graph

    def _explain(self, error: ValueNeededError, scopes: Iterable[Scope]) -> GEError:
        """The error for an unknown value. It names the inputs and sizes to specialise on, if that would help."""
        captured = {inner: outer for scope in scopes for outer, inner in scope.captures.items()}
        declared = dims.symbols(*(size for tensor_type in self.inputs.values() for size in tensor_type.shape))
        names: set[str] = set()
        symbols: set[dims.Symbol] = set()
        pending, seen, is_data = [(error.value, True)], set(), False
        while pending and not is_data:
            value, is_plain = item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            if value.known is not None:
                symbols |= dims.symbols(*value.known.flat) if value.known.dtype == object else set()
                continue
            symbols |= dims.symbols(*value.type.shape)
            if value in captured:
                pending.append((captured[value], is_plain))
            elif value.node.op is not DATA:
                pending += [(x, is_plain and value.node.type in _SETTING_OPS) for x in value.node.inputs]
            else:
                size = value.type.size
                is_small = isinstance(size, int) and size <= _SETTING_SIZE and len(value.type.shape) <= 1
                is_data = value not in active().inputs or not is_small
                is_data |= value.type.dtype in dtypes.FLOATS and not is_plain
                names.add(value.node.name)
        if is_data or not symbols <= declared or not (names or symbols):
            cause = f"it needs the contents of {error.value.node.name} at compile time, but they depend on data"
            if isinstance(error.__cause__, GEError):
                cause += f"; it cannot wait until run time, since {error.__cause__.cause}"
            return TraceError(cause, "Export the model with a constant there.", error.source)
        return ValuesNeededError([n for n in self.inputs if n in names], sorted(s.name for s in symbols), error.source)
