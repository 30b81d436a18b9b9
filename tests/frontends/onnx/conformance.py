"""ONNX's node tests, run through `ge.compile` and judged by the suite's own comparison.

Run `python -m tests.frontends.onnx.conformance --help`.
"""

import argparse
import contextlib
import json
import pickle
import re
import traceback
import warnings
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import ge
from ge.frontends.onnx import Importer
from ge.frontends.specializing import ValuesNeededError
from ge.ops.core.interpreter import interpret
from ge.options import Options

DTYPES = "BOOL FLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
PLAIN_DTYPES = {getattr(TensorProto, name) for name in DTYPES.split()}

# Cases that miss the suite's tolerance for a known reason, and the absolute error that they are still held to.
EXCUSED = {
    r"test_bernoulli": (1, "the expected values come from NumPy's random stream"),
    r"test_dft_inverse(_opset19)?$": (1e-6, "the expected zeros hold a float32 FFT's rounding errors"),
    r"test_attention_4d_causal_fp16(_expanded)?$": (2**-11, "the expected values round each step to float16"),
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?$": (
        1e-4,
        "the graph spells out log(sum(exp(x))), which rounds to 0, but the expected values come from log1p",
    ),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True$": (
        0.1,
        "the expected values count the overhang of ceil_mode as padding, which ONNX Runtime does not",
    ),
}

# Inputs that the standard defines as shapes, axes or settings, by their names in the ops' schemas. Any other is data.
SETTINGS = {
    *("shape", "axes", "axis", "starts", "ends", "steps", "pads", "split", "repeats", "depth", "K", "k"),
    *("scales", "sizes", "roi", "size", "output_shape", "image_shape", "block_shape", "training_mode", "ratio"),
    *("dft_length", "frame_step", "frame_length", "num_mel_bins", "sample_rate", "lower_edge_hertz"),
    *("upper_edge_hertz", "max_output_boxes_per_class"),
}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    data_sets: list
    rtol: float
    atol: float


class Result(NamedTuple):
    name: str
    outcome: str  # passed, refused, excused, wrong or crashed
    is_native: bool = False  # no host task, and no specialising on data
    message: str = ""


def walk(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk(attribute.g)


def is_plain(model):
    """Whether a case has only default-domain ops, on tensors of bool, integers and IEEE floats."""
    nodes = list(walk(model.graph))
    return (
        all(node.domain in ("", "ai.onnx") for node in nodes)
        and not any(re.search("Sequence|Optional", n.op_type) and n.op_type != "ReverseSequence" for n in nodes)
        and all(v.type.tensor_type.elem_type in PLAIN_DTYPES for v in (*model.graph.input, *model.graph.output))
    )


def to_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


@cache
def plain_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow on purpose
        generated = load_model_tests(kind="node")
    return [
        Case(c.name, c.model, [[list(map(to_array, side)) for side in pair] for pair in c.data_sets], c.rtol, c.atol)
        for c in sorted(generated, key=lambda c: c.name)
        if is_plain(c.model)
    ]


def settings_of(model):
    """The names of the tensors that a model's nodes use as settings."""
    opset = max(entry.version for entry in model.opset_import)
    return {
        name
        for node in walk(model.graph)
        for name, formal in zip(node.input, onnx.defs.get_schema(node.op_type, opset).inputs, strict=False)
        if formal.name in SETTINGS
    } | SETTINGS


def compiled(model, inputs):
    built = ge.compile(model)
    outputs = built.run(inputs)
    specialised = getattr(built, "specialized_on", ())
    if specialised:
        built = built.variant_for(inputs)
    on_host = any(task.unit == "host" for task in built.program.tasks)
    return outputs, not on_host and (not specialised or set(specialised) <= settings_of(model))


def interpreted(model, inputs):
    importer, values = Importer(model, Options()), {}
    feed = dict(zip((value.name for value in model.graph.input), inputs, strict=False))
    while True:
        try:
            return interpret(importer.graph(values=values), inputs), False
        except ValuesNeededError as error:
            values.update({name: feed[name] for name in error.names})


def excuse_for(case, expected, outputs):
    for pattern, (atol, reason) in EXCUSED.items():
        if re.match(pattern, case.name):
            with contextlib.suppress(AssertionError):
                Runner.assert_similar_outputs(expected, outputs, rtol=case.rtol, atol=atol)
                return reason
    return None


def judge(case, run=compiled, verbose=False):
    is_native = True
    try:
        for inputs, expected in case.data_sets:
            outputs, was_native = run(case.model, inputs)
            is_native &= was_native
            try:
                Runner.assert_similar_outputs(expected, outputs, rtol=case.rtol, atol=case.atol)
            except AssertionError as error:
                if excuse := excuse_for(case, expected, outputs):
                    return Result(case.name, "excused", message=excuse)
                return Result(case.name, "wrong", message=" ".join(str(error).split())[:300])
    except Exception as error:
        if verbose:
            traceback.print_exc()
        outcome = "refused" if isinstance(error, ge.GEError) and error.__cause__ is None else "crashed"
        return Result(case.name, outcome, message=" ".join(f"{type(error).__name__}: {error}".split())[:300])
    return Result(case.name, "passed", is_native)


def cached_cases(path):
    if not path.exists():
        path.write_bytes(pickle.dumps([tuple(case) for case in plain_cases()]))
    return [Case(*fields) for fields in pickle.loads(path.read_bytes())]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", metavar="REGEX", help="run the cases whose names match")
    parser.add_argument("--slice", default="0/1", metavar="I/N", help="run every Nth case, from the Ith")
    parser.add_argument("--interpret", action="store_true", help="import and interpret, without compiling")
    parser.add_argument("--json", type=Path, help="write one record for each case")
    parser.add_argument("--cache", type=Path, help="keep the generated cases in this pickle file")
    parser.add_argument("-v", "--verbose", action="store_true", help="print tracebacks")
    arguments = parser.parse_args()
    cases = cached_cases(arguments.cache) if arguments.cache else plain_cases()
    first, step = map(int, arguments.slice.split("/"))
    results = []
    for case in [case for case in cases if re.search(arguments.k, case.name)][first::step]:
        results.append(result := judge(case, interpreted if arguments.interpret else compiled, arguments.verbose))
        if result.outcome != "passed":
            print(f"{result.outcome} {result.name}: {result.message}", flush=True)
    counts = Counter(result.outcome for result in results)
    print(f"{len(results)} cases:", ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    if not arguments.interpret:
        print(f"{sum(r.is_native for r in results)} passed with no host task and no specialising on data inputs")
    if arguments.json:
        arguments.json.write_text(json.dumps([result._asdict() for result in results], indent=1))
    return int(bool(counts["wrong"] or counts["crashed"]))


if __name__ == "__main__":
    raise SystemExit(main())
