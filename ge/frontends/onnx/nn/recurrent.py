"""RNN, GRU and LSTM. The input's share of every gate is one matrix product, made before the loop over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ge.errors import ArgumentError
from ge.es_api import es_all as es
from ge.frontends.onnx.nn.activations import Activation, activation
from ge.frontends.onnx.registry import Node, translates
from ge.ops.core import Tensor, checks, guards
from ge.ops.library import requirements
from ge.ops.library.basics import cast, filled, moved, positions, swapped, widened

Step = Callable[..., list[Tensor]]  # from the input's share of the gates, and the states, to the next states

_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Inputs(NamedTuple):
    """The inputs of an LSTM. Those of an RNN and of a GRU end with `initial_h`."""

    x: Tensor
    w: Tensor
    r: Tensor
    bias: Tensor | None = None
    lengths: Tensor | None = None
    initial_h: Tensor | None = None
    initial_c: Tensor | None = None
    peepholes: Tensor | None = None


class Products:
    """How a layer multiplies by the weights of a direction."""

    def of_input(self, direction: int, x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return es.BatchMatMulV2(x, w, bias, adj_x2=True)

    def of_state(self, direction: int, h: Tensor, recurrence: Tensor) -> Tensor:
        return es.MatMul(h, recurrence)


_IN_FLOATS = Products()


class _Direction(NamedTuple):
    number: int
    recurrence: Tensor  # [hidden, gates * hidden]
    input_bias: Tensor
    recurrence_bias: Tensor
    activations: Sequence[Activation]
    clip: Activation


def _activations(node: Node, defaults: list[str], directions: int) -> list[Activation]:
    """The activations of every direction. Each takes the next alpha and the next beta, if it has a use for them."""
    names, count = node.get("activations") or defaults * directions, len(defaults) * directions
    if len(names) < count:
        raise ArgumentError(f"there are {len(names)} activations", f"Give {len(defaults)} for each direction.")
    supplies = [iter(node.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    return [activation(name, supplies) for name in names[:count]]


def _over_time(step: Step, states: list[Tensor], shares: Tensor, running: Tensor | None, reverse: bool) -> list[Tensor]:
    """The last states, and the first state at every time. A sequence stands still wherever it is not `running`."""
    count = len(states)

    def body(*inputs: Tensor) -> list[Tensor]:
        before, (share, *mask) = inputs[:count], inputs[count:]
        after = step(share, *before)
        if not mask:
            return [*after, after[0]]
        return [*map(partial(es.SelectV2, mask[0]), after, before), es.SelectV2(mask[0], after[0], 0)]

    scanned = [shares] if running is None else [shares, running]
    return es.Scan(
        [*states, *scanned],
        num_carried=count,
        num_scanned=len(scanned),
        length=shares.shape[0],
        reverse=reverse,
        body=body,
    )


def _recur(
    node: Node,
    cell: Callable[[_Direction], tuple[Tensor, Step]],
    gates: int,
    activations: list[str],
    given: _Inputs,
    products: Products = _IN_FLOATS,
) -> tuple[Tensor, ...]:
    """Run a recurrent layer in each of its directions. `cell` gives the bias of the input's share, and the step."""
    x, w, r, bias, lengths = given[:5]
    initial = [given.initial_h, given.initial_c] if gates == 4 else [given.initial_h]
    checks.one_of("direction", node["direction"], _REVERSED)
    checks.rank_is("X", x, 3)
    checks.rank_is("R", r, 3)
    reversals, batch_first, hidden = _REVERSED[node["direction"]], node.get("layout"), r.dims[2]
    guards.require_equal(hidden, node.get("hidden_size", hidden), f"R has {hidden} columns, unlike hidden_size")
    inputs = swapped(widened(x), 0, 1) if batch_first else widened(x)
    (_, batch, features), directions, width = inputs.dims, len(reversals), gates * hidden

    def operand(name: str, given: Tensor | None, *shape: Any) -> Tensor:
        if given is None:
            return filled(shape, 0, inputs.dtype)
        guards.require_shape(given.dims, shape, f"{name} has shape {list(given.dims)}, not {list(shape)}")
        return widened(given)

    w, r = operand("W", w, directions, width, features), operand("R", r, directions, width, hidden)
    biases = es.Split(1, operand("B", bias, directions, 2 * width), num_split=2)
    initial = [swapped(state, 0, 1) if batch_first and state is not None else state for state in initial]
    states = [operand("an initial state", state, directions, batch, hidden) for state in initial]
    running = None
    if lengths is not None:
        lengths = operand("sequence_lens", lengths, batch)[:, None]
        requirements.lengths_within("sequence_lens", lengths, inputs.shape[0])
        running = positions(inputs.dims[0], 0, 3) < lengths
    functions, limit, results = _activations(node, activations, directions), node.get("clip"), []
    for k, reverse in enumerate(reversals):
        own = functions[k * len(activations) : (k + 1) * len(activations)]
        clip = (lambda x: x) if limit is None else (lambda x: es.ClipByValue(x, -limit, limit))
        share_bias, step = cell(_Direction(k, swapped(r[k], 0, 1), biases[0][k], biases[1][k], own, clip))
        shares = products.of_input(k, inputs, w[k], share_bias)
        results.append(_over_time(step, [state[k] for state in states], shares, running, reverse))
    *last, y = (cast(es.Pack(parts, axis=-3), x.dtype) for parts in zip(*results, strict=True))
    if lengths is not None:  # an empty sequence ends in zeros, as in ONNX Runtime
        last = [es.SelectV2(lengths > 0, state, 0) for state in last]
    return (moved(y, 2, 0), *(swapped(state, 0, 1) for state in last)) if batch_first else (y, *last)


@translates("RNN")
def rnn(node: Node, *inputs: Any) -> tuple[Tensor, ...]:
    def cell(d: _Direction) -> tuple[Tensor, Step]:
        (f,) = d.activations
        return d.input_bias + d.recurrence_bias, lambda share, h: [f(d.clip(share + es.MatMul(h, d.recurrence)))]

    return _recur(node, cell, 1, ["Tanh"], _Inputs(*inputs))


@translates("GRU")
def gru(node: Node, *inputs: Any) -> tuple[Tensor, ...]:
    def cell(d: _Direction) -> tuple[Tensor, Step]:
        (f, g), gated = d.activations, 2 * d.recurrence.shape[0]
        weights, biases = ((item[..., :gated], item[..., gated:]) for item in (d.recurrence, d.recurrence_bias))

        def step(share: Tensor, h: Tensor) -> list[Tensor]:
            sums = share[:, :gated] + (es.MatMul(h, weights[0]) + biases[0])
            update, reset = es.Split(1, f(d.clip(sums)), num_split=2)
            if node.get("linear_before_reset"):
                memory = reset * (es.MatMul(h, weights[1]) + biases[1])
            else:
                memory = es.MatMul(reset * h, weights[1]) + biases[1]
            return [(1 - update) * g(d.clip(share[:, gated:] + memory)) + update * h]

        return d.input_bias, step

    return _recur(node, cell, 3, ["Sigmoid", "Tanh"], _Inputs(*inputs))


@translates("LSTM")
def lstm(node: Node, *inputs: Any, products: Products = _IN_FLOATS) -> tuple[Tensor, ...]:
    def cell(d: _Direction) -> tuple[Tensor, Step]:
        f, g, squash = d.activations
        peepholes = _Inputs(*inputs).peepholes
        peeps = None if peepholes is None else es.Split(0, widened(peepholes)[d.number], num_split=3)

        def step(share: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            total = share + products.of_state(d.number, h, d.recurrence)
            sums = es.Split(1, total, num_split=4)  # input, output, forget and cell

            def gate(k: int, seen: Tensor) -> Tensor:
                return f(d.clip(sums[k] if peeps is None else sums[k] + peeps[k] * seen))

            admitted = gate(0, c)
            c = (1 - admitted if node["input_forget"] else gate(2, c)) * c + admitted * g(d.clip(sums[3]))
            return [gate(1, c) * squash(c), c]

        return d.input_bias + d.recurrence_bias, step

    return _recur(node, cell, 4, ["Sigmoid", "Tanh", "Tanh"], _Inputs(*inputs), products)
