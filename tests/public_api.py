"""Lists what docs/limits.md calls public, a line for each item. Run as a module, it stores the new lines."""

import argparse
import ast
import enum
import importlib
import inspect
import re
from pathlib import Path

import ge
from ge.ais_bench import InferenceSession, InferSession
from ge.cli import main
from ge.frontends.findings import UnsupportedOpsError
from ge.frontends.specializing import SpecializingModel
from ge.graph.ir import Node
from ge.graph.signature import TensorSpec
from ge.options.flags import FLAGS, Role
from ge.passes import GraphEditor, MatchResult
from ge.passes.user.editor import GraphTensor
from ge.testing import PassComparison
from ge.trace.jit import CacheInfo, Jitted
from ge.zoo.decoder import Statistics

STORED = Path(__file__).with_suffix(".txt")

MODULES = (
    "ge",
    "ge.device",
    "ge.errors",
    "ge.es_api",
    "ge.es_api.es_all",
    "ge.offline_compile",
    "ge.passes",
    "ge.serving",
    "ge.testing",
    "ge.zoo",
    "ge.acl",
    "ge.acl.mdl",
    "ge.acl.rt",
    "ge.acl.util",
    "ge.ais_bench",
)
# Users meet these only as results, so the classes' own names and constructors are private.
RESULTS = {
    "<jit function>": Jitted,
    "<cache info>": CacheInfo,
    "<generation statistics>": Statistics,
    "<model input or output>": TensorSpec,
    "<node>": Node,
    "<tensor in a pass>": GraphTensor,
    "<specialising model>": SpecializingModel,
    "<unsupported ops error>": UnsupportedOpsError,
}
# These are exported for annotations and `isinstance`, but only ge makes them.
MADE_BY_GE = (ge.Graph, ge.Model, GraphEditor, MatchResult, PassComparison)
SESSION_MEMBERS = [
    *("finalize", "get_inputs", "get_outputs", "reset_sumaryinfo", "run", "set_custom_outsize"),
    *("set_dynamic_batchsize", "set_dynamic_dims", "set_dynamic_hw", "set_dynamic_shape", "set_loop_count"),
    *("set_staticbatch", "sumary"),
]
# The compiler works with these classes too, so their other members are private without an underscore.
ONLY_MEMBERS = {
    ge.Graph: ["name"],
    InferSession: [*SESSION_MEMBERS, "infer"],
    InferenceSession: SESSION_MEMBERS,
    ge.GEError: [],
    ge.Model: ["inputs", "metadata", "outputs", "report", "run", "save"],
    TensorSpec: ["dtype", "name", "shape"],
    Node: ["get_attr", "name", "type"],
    GraphTensor: ["dtype", "node", "shape"],
    SpecializingModel: ["specialized_on", "specialized_sizes"],
    UnsupportedOpsError: ["ops"],
}


def signature(function):
    """Without annotations, which may change, and without `self`."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([p for p in parameters if p.name != "self"]))


def members(cls):
    """The methods, fields and instance attributes that ge gives `cls`."""
    found = set()
    for base in cls.__mro__:
        if base.__module__.startswith("ge.") and base is not ge.GEError:
            nodes = ast.walk(ast.parse(inspect.getsource(base)))
            stores = [n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
            found |= {n.attr for n in stores if ast.unparse(n.value) == "self"}
            found |= {*vars(base), *inspect.get_annotations(base)}
    if cls in ONLY_MEMBERS:
        return sorted(found.intersection(ONLY_MEMBERS[cls]))
    return sorted(name for name in found if not name.startswith("_") or name in ("__call__", "__enter__"))


def member_lines(label, cls):
    for name in members(cls):
        member = getattr(cls, name, None)
        if isinstance(member, enum.IntEnum):
            yield f"{label}.{name} = {int(member)}"
        else:
            yield f"{label}.{name}{signature(member) if inspect.isfunction(member) else ''}"


def exported(module):
    """`__all__`, or in a namespace of `acl`, the functions that it defines."""
    functions = (name for name, x in vars(module).items() if inspect.isfunction(x) and x.__module__ == module.__name__)
    return sorted(getattr(module, "__all__", None) or (name for name in functions if not name.startswith("_")))


def python_lines():
    for module in map(importlib.import_module, MODULES):
        for name in exported(module):
            label, x = f"{module.__name__}.{name}", getattr(module, name)
            if not inspect.isclass(x):
                yield label if inspect.ismodule(x) else label + signature(x)
            elif issubclass(x, Exception):
                yield from (f"{label} is a kind of {base.__name__}" for base in x.__mro__[1:-3] or [Exception])
            else:
                is_made_by_ge = x in MADE_BY_GE or issubclass(x, enum.Enum)
                yield label if is_made_by_ge else label + signature(x)
                yield from member_lines(label, x)
    for label, cls in RESULTS.items():
        yield from member_lines(label, cls)


def onnxruntime_lines():
    """Only the names, since the tests compare the rest with ONNX Runtime's own."""
    return [f"ge.onnxruntime.{name}" for name in ge.onnxruntime.__all__]


def command_lines(command, parser):
    yield command
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from command_lines(f"{command} {name}", subparser)
        elif not isinstance(action, argparse._HelpAction):
            for spelling in action.option_strings or [action.dest.upper()]:
                yield f"{command} {spelling}"
                yield from (f"{command} {spelling}={choice}" for choice in action.choices or ())


def atc_lines():
    for flag in FLAGS.values():
        if flag.role is not Role.REFUSED:
            yield f"atc --{flag.name}"
            if re.fullmatch(r"\w+(\|\w+)+", flag.form):
                yield from (f"atc --{flag.name}={choice}" for choice in flag.form.split("|"))


def variables():
    """The environment variables that the source names."""
    sources = (path.read_text() for path in Path(ge.__file__).parent.rglob("*.py"))
    return sorted({name for text in sources for name in re.findall(r'"((?:GE|ASCEND|DUMP)_[A-Z_]+)"', text)})


def present():
    commands = command_lines("ge", main._parser())
    return [*python_lines(), *onnxruntime_lines(), *commands, *atc_lines(), *(f"${name}" for name in variables())]


def stored():
    return STORED.read_text().splitlines()


if __name__ == "__main__":
    lines = present()
    gone = [line for line in stored() if line not in lines]  # they stay, so that the test still fails
    STORED.write_text("".join(f"{line}\n" for line in [*lines, *gone]))
