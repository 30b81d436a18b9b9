from dataclasses import replace

import numpy as np
import pytest

import ge
from ge.compiler import driver
from ge.compiler.driver import Context, Pass
from ge.compiler.dumps import Dumps, Stage
from ge.options import Options

X = np.arange(4, dtype=np.float32)


def traced():
    return ge.jit(lambda x: np.sin(x) + 1, dynamic={"x": {0: "n"}}).trace(X)


def run(*passes, graph=None, **options):
    graph = graph or traced()
    return driver.run(passes, graph, Context(Options.parse(options), original=graph), Dumps())


def marking(name, **settings):
    return Pass(name, lambda graph, _: replace(graph, name=f"{graph.name} {name}"), **settings)


def test_a_switch_turns_off_only_the_passes_that_have_one():
    passes = marking("a", has_switch=True), marking("b"), marking("c", when=lambda _: False)
    assert run(*passes).name.split()[1:] == ["a", "b"]
    assert run(*passes, fusion_switch_file={"ALL": "off"}).name.split()[1:] == ["b"]


def test_a_variant_goes_through_the_same_passes_without_the_original():
    originals = []
    noting = Pass("note", lambda graph, context: originals.append(context.original) or graph)
    variant = run(marking("a"), noting, marking("b")).rebuild({"n": 7})
    assert variant.name.split()[1:] == ["a", "b"]
    assert variant.rebuild({"n": 8}).name == variant.name
    assert [original is None for original in originals] == [False, True, True]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph: replace(graph, nodes=graph.nodes[::-1]), "after the pass Bad, .* no earlier node gives"),
        (lambda graph: replace(graph, nodes=graph.nodes[:-1]), "after the pass Bad, an input or an output has no node"),
        (lambda graph: replace(graph, outputs=()), "the pass Bad changed the inputs or the outputs"),
    ],
)
def test_a_pass_that_breaks_the_graph_is_named(damage, message):
    with pytest.raises(AssertionError, match=message):
        run(Pass("Bad", lambda graph, _: damage(graph)))


def test_a_pass_is_timed_and_dumped(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DUMP_GE_GRAPH", "3")
    monkeypatch.setenv("DUMP_GRAPH_PATH", str(tmp_path))
    with caplog.at_level("DEBUG", "ge"):
        run(marking("Mark", dump=Stage("Marked")))
    (dump,) = tmp_path.glob("ge_proto_*_Marked.txt")
    assert " Mark(" in dump.read_text()
    assert any(message.startswith("Mark took ") for message in caplog.messages)
