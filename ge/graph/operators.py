"""What a graph knows of its ops: a name, and traits for passes to ask about. `ge.ops` gives ops their meaning."""

from __future__ import annotations

import enum


class Trait(enum.Flag):
    """A fact about an op that holds for all its nodes."""

    NONE = 0
    SOURCE = enum.auto()  # it has no operands: an input or a constant
    ELEMENTWISE = enum.auto()  # each element depends only on the operands' elements at the same index
    COMMUTATIVE = enum.auto()  # its two operands may change places
    MOVES_DATA = enum.auto()  # it only chooses and arranges the elements of one operand
    PRODUCT = enum.auto()  # a matrix product, which the cube computes
    SCAN = enum.auto()  # each element depends on others along one axis, and the shape stays
    CHECKS = enum.auto()  # it passes its operand on, or fails the run
    ASSERTS = enum.auto()  # it runs even if nothing uses its results, so it is never dropped or folded
    CONTROL_FLOW = enum.auto()  # its attributes hold subgraphs
    OPAQUE = enum.auto()  # the executor carries it out itself, so no pass folds, merges or fuses it
    STATEFUL = enum.auto()  # it declares a variable, or assigns to one


class Operator:
    """The identity of an op. Compare operators with `is`: their names are for files, messages and users' passes."""

    has_subgraphs = False  # whether its attributes may hold any

    def __init__(self, name: str, traits: Trait = Trait.NONE) -> None:
        self.name, self.traits = name, traits

    def __repr__(self) -> str:
        return f"<op {self.name}>"


DATA = Operator("Data", Trait.SOURCE)  # an input, with its position as the attribute `index`
CONST = Operator("Const", Trait.SOURCE)  # a constant, with its array as the attribute `value`
