"""Gives each reader damaged input, under a cap on memory and time, and lists what is neither read nor refused.

`python -m tests.readers.campaign [READER...] --first 0 --cases 1000`. A case depends only on its reader and its number.
"""

import argparse
import contextlib
import io
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx

import ge
from ge.cli import atc
from ge.cli.main import main as ge_command
from ge.errors import OutOfMemoryError
from ge.frontends.tensorflow.messages import GraphDef
from ge.loading import models_in
from ge.model import om
from ge.model.om import describe
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.config import read_config, select_weights
from tests.frontends.onnx.models import parse
from tests.model import saved
from tests.model.stored import FILES
from tests.readers import damage, samples
from tests.readers.caches import model_cache
from tests.readers.caps import cap_memory
from tests.readers.forests import tree_ensemble
from tests.readers.gguf_files import gguf_file
from tests.readers.pass_libraries import pass_library, pass_table
from tests.zoo import checkpoints

TENSORFLOW_FILES = Path(__file__).parents[1] / "frontends" / "tensorflow" / "files"


class Overtime(BaseException):
    pass


def _overtime(*_):
    raise Overtime


def written(name, contents):
    Path(name).unlink(missing_ok=True)
    Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode(errors="surrogateescape"))
    return name


def command(main, *arguments):
    """A command that fails must say why, on a line of its own."""
    shown = io.StringIO()
    with contextlib.redirect_stdout(shown), contextlib.redirect_stderr(shown):
        try:
            status = main([argument.replace("\0", "") for argument in arguments])  # as no shell can pass one
        except SystemExit as exit:
            status = exit.code
    assert "internal error" not in shown.getvalue(), shown.getvalue().splitlines()[-1][:200]
    if status:
        assert "error: " in shown.getvalue() or atc.FAILURE in shown.getvalue(), "no cause is given"
        raise ge.GEError(shown.getvalue())


def _use_om(path):
    file = om.File.at(path)
    json.dumps([describe.to_json(graph) for graph in file.outlines()])
    for model in models_in(file, trust_code=True):
        model.report()
        model.save("again.om")
        shapes = [[4 if isinstance(size, str) else size for size in spec.shape] for spec in model.inputs]
        # A loop may now be endless, and a custom kernel's code trusts its sizes.
        is_safe = not {"While", "CustomCall"} & {node.type for node in model.graph.walk()}
        if is_safe and all(np.prod(shape, dtype=object) < 10**5 for shape in shapes):
            with contextlib.suppress(OutOfMemoryError):  # a sound model may be that large
                model.run([np.ones(shape, spec.dtype) for shape, spec in zip(shapes, model.inputs, strict=True)])


def om_bytes(random):
    contents = random.choice(sorted(FILES.glob("*.om"))).read_bytes()
    _use_om(written("m.om", damage.bytes_(contents, random)))


def om_manifest(random):
    path = Path(written("m.om", random.choice(sorted(FILES.glob("*.om"))).read_bytes()))
    shutil.copytree(FILES / "weight", "weight", dirs_exist_ok=True)  # saving may add to it

    def edit(manifest, _):
        damaged = damage.json_(manifest, random)
        manifest.clear()
        manifest.update(damaged)

    saved.rewrite(path, edit)
    _use_om(path)


@cache
def _net():
    return written("net.onnx", parse(samples.NET).SerializeToString())


def atc_flags(random):
    given = random.sample(samples.FLAGS, random.choice([1, 2, 3]))
    name, _, value = given[0].partition("=")
    given[0] = f"{name}={damage.text(value, random)}" if random.random() < 0.9 else damage.text(given[0], random)
    # The paths that it writes to come last, and so cannot be changed.
    paths = ["--output=net", "--json=net.json", "--check_report=report.json"]
    command(atc.main, f"--model={_net()}", f"--mode={random.choice('1133330')}", *" ".join(given).split(" "), *paths)


def config_files(random):
    option, text = random.choice(samples.CONFIGS)
    if text.startswith("{") and random.random() < 0.5:
        contents = json.dumps(damage.json_(json.loads(text), random))
    else:
        contents = damage.text(text, random) if random.random() < 0.8 else damage.bytes_(text.encode(), random)
    ge.estimate(_net(), precision_mode="allow_mix_precision", **{option: written("settings.cfg", contents)})


def option_values(random):
    name, value = random.choice(samples.OPTIONS)
    ge.estimate(_net(), **{"input_shape": "image:-1,3,4,4"} | damage.json_({name: value}, random))


@cache
def _adder():
    ge.compile(parse("g (float[n,3] x, int64[3] k) => (y) { f = Cast<to=1>(k) y = Add(x, f) }")).save("add.om")
    return "add.om"


def run_inputs(random):
    arrays, file = {"x": np.ones((2, 3), np.float32), "k": np.arange(3)}, io.BytesIO()
    np.save("k.npy", arrays["k"])
    kind = random.choice(["npy", "header", "npz", "compressed", "bin", "flag"])
    if kind == "flag":
        name, _, value = random.choice(samples.RUN_FLAGS).partition("=")
        return command(ge_command, "run", _adder(), f"{name}={damage.text(value, random)}")
    if kind in ("npz", "compressed"):
        (np.savez if kind == "npz" else np.savez_compressed)(file, **arrays)
        return command(ge_command, "run", _adder(), written("all.npz", damage.bytes_(file.getvalue(), random)))
    np.save(file, arrays["x"])
    contents = damage.bytes_(file.getvalue(), random)
    if kind == "header":
        header = damage.text(file.getvalue()[10:128].decode().strip(), random).encode(errors="surrogateescape")
        contents = file.getvalue()[:8] + len(header).to_bytes(2, "little") + header + arrays["x"].tobytes()
    return command(ge_command, "run", _adder(), written("x.bin" if kind == "bin" else "x.npy", contents), "k.npy")


def checkpoint(random):
    folder = checkpoints.write(Path("checkpoint"), rope_scaling=random.choice(samples.ROPES))
    path = folder / random.choice(["config.json", "config.json", "model.safetensors"])
    contents = path.read_bytes()
    if random.random() < 0.2:
        path.write_bytes(damage.bytes_(contents[:3000], random) + contents[3000:])
    elif path.suffix == ".json":
        path.write_text(json.dumps(damage.json_(json.loads(contents), random)))
    else:
        end = 8 + int.from_bytes(contents[:8], "little")
        header = json.dumps(damage.json_(json.loads(contents[8:end]), random)).encode()
        path.write_bytes(len(header).to_bytes(8, "little") + header + contents[end:])
    opened = Checkpoint(folder)
    select_weights(read_config(opened.settings("config.json")), opened.tensors(), opened.name)


def chat(random):
    folder = checkpoints.write(Path("chat"))
    checkpoints.write_json(folder / "generation_config.json", samples.GENERATION)
    path = folder / random.choice(["config.json", "tokenizer.json", "tokenizer_config.json", "generation_config.json"])
    original = json.loads(path.read_text())
    kept = {"vocab": original["model"].pop("vocab")} if "model" in original and random.random() < 0.8 else {}
    damaged = damage.json_(original, random)
    if kept and isinstance(damaged.get("model"), dict):
        damaged["model"] |= kept
    path.write_text(json.dumps(damaged))
    command(ge_command, "chat", str(folder), "--prompt", "hi", "--max-tokens", "2")


def _import(name, original, random):
    if random.random() < 0.15:
        ge.estimate(written(name, damage.bytes_(original.SerializeToString(), random)))
    else:
        ge.estimate(written(name, damage.message(original, random).SerializeToString()))


def onnx_model(random):
    _import("m.onnx", parse(random.choice(samples.ONNX), domains=', "local": 1'), random)


@cache
def _node_tests():
    """The models of ONNX's own suite, with their small inputs as initializers, so that those are damaged too."""
    from onnx.backend.test.loader import load_model_tests

    models = []
    for case in load_model_tests(kind="node"):
        if "expanded" not in case.name:
            models.append(model := onnx.ModelProto.FromString(case.model.SerializeToString()))
            for value, array in zip(model.graph.input, case.data_sets[0][0], strict=False):
                if isinstance(array, np.ndarray | np.generic) and array.size <= 8 and array.dtype.kind in "if":
                    model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
            for value in model.graph.output:
                value.ClearField("type")
    return models


def onnx_suite(random):
    _import("m.onnx", random.choice(_node_tests()), random)


def tensorflow_graph(random):
    if random.random() < 0.1:
        return ge.estimate(written("m.pbtxt", damage.text(samples.GRAPH_TEXT, random)))
    path = TENSORFLOW_FILES / random.choice(["tf1_cnn.pb", "tf2_encoder.pb"])
    return _import("m.pb", GraphDef.FromString(path.read_bytes()), random)


READERS = {
    reader.__name__: reader
    for reader in (
        *(om_bytes, om_manifest, atc_flags, config_files, option_values, run_inputs),
        *(checkpoint, chat, onnx_model, onnx_suite, tensorflow_graph),
        *(gguf_file, tree_ensemble, model_cache, pass_table, pass_library),
    )
}


def _causes(error):
    return [*_causes(error.__context__), error] if error else []


def outcome(case, seconds):
    """ "read", "refused", or a fault and where it arose."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        case()
    except (Exception, Overtime) as raised:
        # Without the cap, an allocation that failed here might have succeeded.
        failed = (
            item for item in _causes(raised) if isinstance(item, MemoryError) and not isinstance(item, ge.GEError)
        )
        if isinstance(error := next(failed, raised), ge.GEError) and error.cause:
            return "refused"
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/ge/" in frame.filename]
        places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-7:-1])
        return f"{type(error).__name__}: {ascii(str(error))[:160]} at {places}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", metavar="READER", help=f"of {', '.join(READERS)} (default: all)")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=30, help="of CPU time for a case")
    arguments = parser.parse_args()
    if "onnx_suite" in (names := arguments.readers or READERS):
        with warnings.catch_warnings(action="ignore"):
            _node_tests()
    cap_memory()
    signal.signal(signal.SIGPROF, _overtime)
    is_sound = True
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in names:
            counts = Counter()
            for number in range(arguments.first, arguments.first + arguments.cases):
                result = outcome(partial(READERS[name], random.Random(f"{name} {number}")), arguments.seconds)
                counts[kind := result if result in ("read", "refused") else "faults"] += 1
                if kind == "faults":
                    print(f"{name} {number}: {result}", flush=True)
            print(f"{name}: {counts['read']} read, {counts['refused']} refused, {counts['faults']} faults", flush=True)
            is_sound &= not counts["faults"]
    return os.EX_OK if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
