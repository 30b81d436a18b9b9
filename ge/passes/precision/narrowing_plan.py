"""Which float32 nodes a precision mode computes in 16 bits."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ge.graph import CONST, DATA, Array, Graph, Node, Trait, Value, dtypes
from ge.graph.dtypes import F32
from ge.graph.ir import flatten_operands
from ge.ops.algebra.einsum import Einsum
from ge.ops.arrays.elementwise import ClipByValue, Maximum
from ge.ops.arrays.graph_ops import Cast, Shape, Size
from ge.ops.arrays.indexing import ScatterElements
from ge.ops.core import op_of
from ge.ops.core.custom import CustomOp
from ge.ops.flow.control import Case, ForRange, If, Scan, While
from ge.options.precision import Mixlist, Reach

_MASK_LIMIT = -1e9
_CONTROL_OPS = (Case, If, While, ForRange, Scan)


class Kind(enum.Enum):
    """The classes of ops. The first three are the lists of mixed precision."""

    CUBE = "white-list"
    PLAIN = "gray-list"
    DELICATE = "black-list"  # its result has a wider range than its operands, or sums many of them
    MOVE = "move"  # it only chooses and arranges elements, so rounding before it or after is the same
    FIXED = "fixed"  # it runs on the host, or names its dtypes itself


# An op has the kind of its module in `ge.ops`, unless it is named here too. Any other op is FIXED.
_TABLE = {
    Kind.CUBE: "matrix convolution einsum attention",
    Kind.PLAIN: """activations elementwise mathematics pooling resizing rotary sampling sorting ArgMaxV2 ArgMin BNInfer
        Cummax Cummin ReduceMax ReduceMin TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterMul""",
    Kind.DELICATE: """normalization reduction Cosh Exp Expm1 Log Log1p Pow Reciprocal Rsqrt Sinh Softplus Square
        SquaredDifference Tan""",
    Kind.MOVE: "creation indexing padding shape slicing Identity MaskedFill Select SelectV2",
    Kind.FIXED: "NonZero Range",
}
_KINDS = {name: kind for kind, names in _TABLE.items() for name in names.split()}


def kind_of(node: Node) -> Kind:
    if node.has(Trait.SOURCE) or isinstance(node.op, CustomOp):
        return Kind.FIXED
    if node.op is ScatterElements and node.attrs["reduction"] != "none":
        return Kind.PLAIN
    module = op_of(node).function.__module__
    return _KINDS.get(node.type) or _KINDS.get(module.rpartition(".")[2], Kind.FIXED)


def _roles(node: Node) -> Iterator[tuple[Value, bool]]:
    """Each input, and whether it is a float32 that shares the op's dtype, unlike the scales of a Resize."""
    for spec, operand in zip(op_of(node).inputs if node.operands else (), node.operands, strict=True):
        yield from ((x, spec.kind == "Tensor" and x.type.dtype == F32) for x in flatten_operands([operand]))


def _data_operands(node: Node) -> list[Value]:
    return [value for value, is_data in _roles(node) if is_data]


def is_mask(array: Array) -> Array:
    """Which elements stand for minus infinity, as those of an attention mask do, and yet are finite."""
    return np.asarray((array <= _MASK_LIMIT) & (array > -np.inf))


class Origin(enum.IntEnum):
    """What a value is computed from. Only data is narrowed."""

    CONSTANT = 0  # constants and sizes
    INDEX = 1  # those, and integers that were converted to floats
    DATA = 2


def _is_outer_product(node: Node) -> bool:
    """Whether an einsum sums nothing, as of positions and frequencies, and so is no work for the cube."""
    if node.op is Einsum:
        operands, _, result = node.attrs["equation"].partition("->")
        return set(filter(str.isalpha, operands)) <= set(result)
    transposes = any(node.attrs.get(name) for name in ("transpose_x1", "adj_x1"))
    return "MatMul" in node.type and node.inputs[0].type.shape[-2 if transposes else -1 :][:1] == (1,)


def _applies_mask(node: Node) -> bool:
    constants = (x.node.attrs["value"] for x in _data_operands(node) if x.node.op is CONST and x.type.size == 1)
    return node.op not in (ClipByValue, Maximum) and any(is_mask(array).all() for array in constants)


def _carried(node: Node) -> int:
    """How many of a control op's inputs its body replaces."""
    return len(node.outputs) if node.op in (While, ForRange) else int(node.attrs.get("num_carried", 0))


def _passed(node: Node) -> tuple[Value, ...]:
    """The operands that a control op hands to its subgraphs."""
    return flatten_operands(node.operands[-1:])


class _Origins(dict[Value, Origin]):
    def trace(self, graph: Graph, inputs: Sequence[Origin]) -> list[Origin]:
        self.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if any(node.subgraphs()):
                self.update(zip(node.outputs, self._through_subgraphs(node), strict=True))
            elif node.op is not DATA:
                self.update(dict.fromkeys(node.outputs, self._of(node)))
        return [self[value] for value in graph.outputs]

    def _of(self, node: Node) -> Origin:
        if node.op in (Shape, Size) or all(value.known is not None for value in node.outputs):
            return Origin.DATA if _applies_mask(node) else Origin.CONSTANT
        is_product = kind_of(node) is Kind.CUBE and not _is_outer_product(node)
        if is_product or node.type.startswith("Random") or _applies_mask(node):
            return Origin.DATA
        if all(self[value] is Origin.CONSTANT for value in node.inputs):
            return Origin.CONSTANT
        if node.op is Cast and (source := node.inputs[0].type.dtype) not in dtypes.FLOATS:
            return Origin.INDEX if source == dtypes.BOOL or source.itemsize >= 4 else Origin.DATA  # not pixels
        floats = [self[value] for value in node.inputs if value.type.dtype in dtypes.FLOATS]
        # Constants that data chooses among, such as the rows of an embedding, are data.
        return Origin.INDEX if max(floats, default=None) is Origin.INDEX else Origin.DATA

    def _through_subgraphs(self, node: Node) -> list[Origin]:
        inputs, carried = [self[value] for value in _passed(node)], _carried(node)
        if node.op not in _CONTROL_OPS:  # a transformation
            for graph in node.subgraphs():
                self.trace(graph, [*inputs, *[Origin.DATA] * (len(graph.inputs) - len(inputs))])
            return [Origin.DATA] * len(node.outputs)
        inputs += [Origin.INDEX] * (node.op is ForRange)  # the step
        while True:
            results = {graph: self.trace(graph, inputs) for graph in node.subgraphs()}
            results.pop(node.attrs.get("cond"), None)  # type: ignore[arg-type]
            outputs = [max(*origins, Origin.INDEX) for origins in zip(*results.values(), strict=True)]
            merged = list(map(max, inputs[:carried], outputs))
            if merged == inputs[:carried]:
                return merged + outputs[carried:]
            inputs[:carried] = merged


class Plan:
    """The nodes of a graph and of its subgraphs that a mode changes. `kept` are exempt."""

    def __init__(self, graph: Graph, reach: Reach, kept: Collection[Node], mixlist: Mixlist) -> None:
        self.narrowed: set[Node] = set()  # these take and give half floats
        self.rounded_inputs: set[tuple[Node, Value]] = set()  # these nodes stay float32, but read the value rounded
        self.rounded_outputs: set[Value] = set()  # float32 results that are rounded at once
        self.halved_inputs: set[Value] = set()  # inputs of subgraphs that are passed as half floats
        self._reach, self._kept, self._mixlist = reach, kept, mixlist if reach is Reach.MIXED else {}
        self._origins = _Origins()
        self._origins.trace(graph, [Origin.DATA] * len(graph.inputs))
        self._users: dict[Value, list[Node]] = defaultdict(list)
        self._results = {value for item in _graphs(graph) for value in item.outputs}
        for node in graph.walk():
            for value in node.inputs:
                self._users[value].append(node)
        for item in reversed(list(_graphs(graph))):  # a subgraph before the graph around it
            self._decide(item)

    def _decide(self, graph: Graph) -> None:
        candidates = [node for node in graph.nodes if self._may_narrow(node)]
        shielded = self._moves_to_exact_users(graph)
        whole = self._whole_layers(candidates)
        for node in candidates:
            if node in whole or not self._is_data(node):
                continue
            if self._reach is Reach.CUBE_INPUTS:
                self.rounded_inputs.update((node, x) for x in _data_operands(node) if kind_of(node) is Kind.CUBE)
            elif self._narrows(node, node in shielded):
                self.narrowed.add(node)
        for node in (node for node in graph.nodes if node.op in _CONTROL_OPS):
            # What a loop reads at every step, such as its weights, is rounded once outside it.
            for inputs in list(zip(*(item.inputs for item in node.subgraphs()), strict=True))[_carried(node) :]:
                if any(self._users[x] for x in inputs) and all(map(self._is_only_read_rounded, inputs)):
                    self.halved_inputs.update(inputs)
        # A weight is rounded before it is transposed or sliced, so that no float32 copy is stored.
        for node in reversed(candidates):
            is_constant_move = kind_of(node) is Kind.MOVE and self._origins[node.outputs[0]] is Origin.CONSTANT
            if is_constant_move and all(map(self._is_only_read_rounded, node.outputs)):
                self.narrowed.add(node)

    def _may_narrow(self, node: Node) -> bool:
        return kind_of(node) is not Kind.FIXED and node not in self._kept and bool(_data_operands(node))

    def _is_data(self, node: Node) -> bool:
        """Whether it works on data. A comparison of indices does not, whatever its result may choose."""
        if any(value.type.dtype == F32 for value in node.outputs):
            return self._origins[node.outputs[0]] is Origin.DATA
        return any(self._origins[value] is Origin.DATA for value in _data_operands(node))

    def _narrows(self, node: Node, is_shielded: bool) -> bool:
        kind = self._listed_kind(node)
        if kind is Kind.CUBE or (self._reach is Reach.ALL and not is_shielded):
            return True
        if kind is Kind.DELICATE or (self._reach is Reach.CUBE and kind is not Kind.MOVE):
            return False
        data = [value for value in _data_operands(node) if self._origins[value] is Origin.DATA]
        has_indices = any(self._origins[value] is Origin.INDEX for value in _data_operands(node))
        if kind is Kind.MOVE and self._reach is not Reach.MIXED and (has_indices or data != _data_operands(node)):
            return False
        return bool(data) and all(value.node in self.narrowed for value in data)

    def _listed_kind(self, node: Node) -> Kind:
        for name, edits in self._mixlist.items():
            if node.type in edits.get("to-add", ()):
                return Kind(name)
        kind = kind_of(node)
        return Kind.PLAIN if node.type in self._mixlist.get(kind.value, {}).get("to-remove", ()) else kind

    def _moves_to_exact_users(self, graph: Graph) -> set[Node]:
        """The moves that lead to a node that wants its operand as it is: a kept one, a cast, or a Resize's scales."""
        moves: set[Node] = set()
        for node in reversed(graph.nodes):
            if kind_of(node) is Kind.MOVE and any(
                user in moves or not self._may_narrow(user) or value not in _data_operands(user)
                for value in node.outputs
                for user in self._users[value]
                if user.op not in (Shape, Size) and not any(user.subgraphs())
            ):
                moves.add(node)
        return moves

    def _whole_layers(self, candidates: Sequence[Node]) -> set[Node]:
        """Plans the ops that a frontend spells as several nodes of one name. They compute in float32 inside."""
        layers: dict[object, list[Node]] = defaultdict(list)
        for node in filter(self._is_data, candidates):
            layers[node.name, node.source].append(node)
        whole: set[Node] = set()
        for layer in layers.values():
            kinds = [kind for kind in map(self._listed_kind, layer) if kind is not Kind.MOVE]
            if len(kinds) > 1 and Kind.CUBE not in kinds:
                whole.update(layer)
        for node in whole if self._reach is Reach.ALL else ():
            outer = (
                x for x in _data_operands(node) if x.node.name != node.name and self._origins[x] is not Origin.INDEX
            )
            self.rounded_inputs.update((node, x) for x in outer)
            leaving = (
                y for y in node.outputs if y in self._results or any(u.name != node.name for u in self._users[y])
            )
            self.rounded_outputs.update(y for y in leaving if y.type.dtype == F32)
        return whole

    def reads_halves(self, node: Node) -> list[bool]:
        """For each of the node's inputs in turn, whether it gets a half float in place of a float32."""
        if subgraph := next(iter(node.subgraphs()), None):
            passed = subgraph.inputs[: len(_passed(node))]
            return [False] * (len(node.inputs) - len(passed)) + [x in self.halved_inputs for x in passed]
        return [is_data and (node in self.narrowed or (node, x) in self.rounded_inputs) for x, is_data in _roles(node)]

    def _is_only_read_rounded(self, value: Value) -> bool:
        reads = (zip(user.inputs, self.reads_halves(user), strict=True) for user in set(self._users[value]))
        return value not in self._results and all(is_half for read in reads for x, is_half in read if x is value)


def _graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    yield from (subgraph for node in graph.walk() for subgraph in node.subgraphs())
