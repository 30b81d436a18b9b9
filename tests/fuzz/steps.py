"""A program or a graph as plain data, together with what the oracle made of it."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from tests.fuzz.draws import describe

NAME = re.compile(r"\b[kstvx]\d+\b")
LAYOUTS = {
    "plain": lambda x: x,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
}


@dataclass
class Steps:
    """Each of `lines` is a statement of Python or a node of ONNX, and defines the names that it is the first to use."""

    lines: list
    inputs: list
    constants: list
    outputs: list
    values: dict  # by name, an array for each call
    bounds: dict = field(default_factory=dict)  # likewise, how far a value that is not exact may stray
    dynamic: dict = field(default_factory=dict)  # by input, the symbol of each axis that has one
    layouts: dict = field(default_factory=dict)  # by input or constant, one of LAYOUTS for each call
    donated: list = field(default_factory=list)
    options: dict = field(default_factory=dict)  # of `ge.jit`; or the opset of a graph

    def __str__(self):
        given = [f"# {name}: {', '.join(map(describe, self.values[name]))}" for name in self.inputs]
        for name in self.constants:
            array = self.values[name][0]
            given.append(f"# constant {name}: {describe(array)}" + (f" = {array.tolist()}" if array.size <= 8 else ""))
        how = f"# dynamic {self.dynamic}, layouts {self.layouts}, donated {self.donated}, {self.options}"
        return "\n".join([*given, how, *self.lines, f"return [{', '.join(self.outputs)}]"])

    @property
    def calls(self):
        return range(len(self.values[self.outputs[0]]))

    def given(self, name, call=0):
        """A new copy of an input or a constant, in its layout."""
        x = self.values[name][call]
        x = x.copy() if isinstance(x, np.ndarray) else x
        return LAYOUTS[self.layouts[name][call]](x) if name in self.layouts else x

    def expected(self, call):
        """The name, the array and the bound of each output."""
        return [(y, self.values[y][call], self.bounds[y][call] if y in self.bounds else None) for y in self.outputs]

    def definitions(self):
        """Each line, with the names that it defines."""
        known = {*self.inputs, *self.constants}
        for line in self.lines:
            names = [name for name in dict.fromkeys(NAME.findall(line)) if name not in known]
            known.update(names)
            yield line, names

    def sliced(self, outputs, without=None):
        """Only what `outputs` need. The results of the line `without` become inputs."""
        needed, lines, inputs = set(outputs), [], list(self.inputs)
        for line, names in reversed(list(self.definitions())):
            if line == without:
                inputs += names
            elif needed.intersection(names):
                lines.insert(0, line)
                needed.update(NAME.findall(line))
        return replace(self, lines=lines, inputs=inputs, outputs=outputs).keeping(needed)

    def keeping(self, names):
        lists = {key: [x for x in getattr(self, key) if x in names] for key in ("inputs", "constants", "donated")}
        tables = ("values", "bounds", "dynamic", "layouts")
        return replace(
            self, **lists, **{key: {k: x for k, x in getattr(self, key).items() if k in names} for key in tables}
        )

    def without_call(self, call):
        tables = {key: getattr(self, key).items() for key in ("values", "bounds", "layouts")}
        return replace(self, **{key: {k: x[:call] + x[call + 1 :] for k, x in items} for key, items in tables.items()})
