"""Turning the Switch and Merge nodes of TF1, and of TF2 once it is frozen, back into branches and loops.

A Switch passes its input to the one output that its selector names, and the others are dead. So is whatever depends on
a dead tensor, even by a control input, until a Merge takes the one of its inputs that lives. A loop is a Merge and a
Switch for each variable, with one LoopCond as their selector.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ge.errors import FormatError
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.tensorflow.graphs import Block, Node, Nodes, Ref

SWITCHES = ("Switch", "RefSwitch", "_SwitchN")
_MERGES = ("Merge", "RefMerge")

Conditions = dict[Ref, int]  # the value that each selector must have for a tensor to live


class Dataflow:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._conditions: dict[str, Conditions] = {}
        has_switches = any(node.op in SWITCHES for node in nodes.all)
        for node in nodes.ordered([node.name for node in nodes.all] if has_switches else [], _forward_sources):
            conditions: Conditions = {}
            for inherited in (*map(self._of, node.inputs), *(self._conditions.get(name, {}) for name in node.controls)):
                conditions |= inherited
            if selector := self._merged_selector(node):
                del conditions[selector]
            self._conditions[node.name] = {} if node.op == "NextIteration" else conditions

    def is_conditional(self, node: Node) -> bool:
        return bool(self._conditions.get(node.name))

    def _input(self, node: Node, position: int) -> Node:
        if position >= len(node.inputs):
            raise FormatError(f"node {node.name} ({node.op}) has too few inputs", EXPORT_AGAIN)
        return self._nodes[node.inputs[position].node]

    def _selector(self, node: Node) -> Ref | None:
        """The selector of a branch's Switch, or None for any other node."""
        if node.op not in SWITCHES or (source := self._input(node, 1)).op == "LoopCond":
            return None
        selector = node.inputs[1]
        while source.op == "Identity":
            source, selector = self._input(source, 0), source.inputs[0]
        return selector

    def _of(self, ref: Ref) -> Conditions:
        conditions = self._conditions.get(ref.node, {})
        selector = self._selector(self._nodes[ref.node])
        return {**conditions, selector: ref.output} if selector else conditions

    def _merged_selector(self, node: Node) -> Ref | None:
        """The selector whose values the inputs of a Merge stand for, one each."""
        if node.op not in _MERGES or len(node.inputs) < 2:
            return None
        each, cases = [self._of(ref) for ref in node.inputs], set(range(len(node.inputs)))
        return next((selector for selector in each[0] if {item.get(selector) for item in each} == cases), None)

    def structured(self) -> Nodes:
        """The nodes, with a Case in place of each branch's Merge and a While behind each loop's Exits."""
        changed: dict[str, Node] = {}
        for node in self._nodes.all:
            if selector := self._merged_selector(node):
                changed[node.name] = self._case(node, selector)
            elif node.op == "LoopCond":
                changed |= {item.name: item for item in self._loop(node)}
        return Nodes(changed.get(node.name, node) for node in self._nodes.all) if changed else self._nodes

    def _case(self, merge: Node, selector: Ref) -> Node:
        """The Case that replaces a Merge. A control input of the Merge goes to the branch that it lives in, if any."""
        captures, awaited, seen = [], [], set()
        pending = [(ref, False) for ref in merge.inputs] + self._control_edges(merge)
        while pending:
            if (edge := pending.pop()) in seen:
                continue
            seen.add(edge)
            (ref, is_control), node = edge, self._nodes[edge[0].node]
            if selector in self._of(ref) or node.op == "NextIteration":
                pending += [(source, False) for source in node.inputs] + self._control_edges(node)
            elif is_control:
                awaited.append(ref.node)
            else:
                captures.append(ref)

        def block(result: Ref) -> Block:
            case = self._of(result)[selector]
            own = (name for name in merge.controls if self._conditions.get(name, {}).get(selector) == case)
            return Block((), (result,), tuple(own))

        branches = tuple(map(block, sorted(merge.inputs, key=lambda ref: self._of(ref)[selector])))
        return Node(merge.name, "Case", (selector,), {"branches": branches}, tuple(awaited), tuple(captures))

    def _control_edges(self, node: Node) -> list[tuple[Ref, bool]]:
        return [(Ref(name), True) for name in node.controls if name in self._nodes]

    def _loop(self, condition: Node) -> Iterator[Node]:
        nodes = self._nodes.all
        switches = [node for node in nodes if node.op in SWITCHES and self._input(node, 1) is condition]
        merges = [self._input(switch, 0) for switch in switches]
        # Enter sorts before NextIteration.
        pairs = [sorted((self._input(merge, k) for k in range(2)), key=lambda node: node.op) for merge in merges]
        frames = [_frame_name(enter) for enter, _ in pairs]
        entering = [node for node in nodes if node.op == "Enter" and _frame_name(node) in frames[:1]]
        blocks = {
            "cond": Block(tuple(Ref(merge.name) for merge in merges), condition.inputs, condition.controls),
            "body": Block(tuple(Ref(s.name, 1) for s in switches), tuple(Ref(last.name) for _, last in pairs)),
        }
        initial = tuple(Ref(enter.name) for enter, _ in pairs)
        yield Node(condition.name, "While", initial, blocks, captures=tuple(Ref(node.name) for node in entering))
        positions = {switch.name: position for position, switch in enumerate(switches)}
        for node in nodes:
            if node.op == "Exit" and (source := self._input(node, 0).name) in positions:
                yield replace(node, op="Identity", inputs=(Ref(condition.name, positions[source]),))


def _frame_name(enter: Node) -> str:
    return str(enter.attributes.get("frame_name"))


def _forward_sources(node: Node) -> list[str]:
    return [] if node.op == "NextIteration" else [*(ref.node for ref in node.inputs), *node.controls]
