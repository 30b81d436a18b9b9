"""The ONNX files. Each is built or downloaded once, into the folder that `--models` or GE_BENCH_MODELS names."""

from __future__ import annotations

import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path

from bench.suite import architectures, tree_models


def _resnet50(path: Path) -> None:
    from examples.resnet50.export import export

    export(path)


def _mobilenet(path: Path) -> None:
    from bench.suite.mobilenet import make_model

    path.write_bytes(make_model().SerializeToString())


def _minilm(name: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"), path)


def _optimised_minilm(path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(onnx_file("minilm"), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


def _piper(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", name), path)


def _silero(path: Path) -> None:
    shutil.copyfile(str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")), path)


def _vit_base(path: Path) -> None:
    import torch
    import transformers

    torch.onnx.export(
        transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224").eval(),
        (torch.zeros(2, 3, 224, 224),),  # a size of 1 would become a constant
        path,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        verbose=False,
    )


_MAKERS: dict[str, Callable[[Path], None]] = {
    "resnet50": _resnet50,
    "mobilenet": _mobilenet,
    "minilm": functools.partial(_minilm, "model"),
    "minilm_int8": functools.partial(_minilm, "model_quantized"),
    "minilm_optimised": _optimised_minilm,
    "piper": _piper,
    "silero": _silero,
    "vit_base": _vit_base,
    **{name: functools.partial(architectures.export, name) for name in architectures.ARCHITECTURES},
    **{library: functools.partial(tree_models.export, library) for library in ("forest", "xgboost", "lightgbm")},
}


def built(model: str, make: Callable[[Path], None]) -> str:
    path = Path(os.environ["GE_BENCH_MODELS"], f"{model}.onnx")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # an interrupted export leaves nothing
            make(made := Path(folder, path.name))
            made.replace(path)
    return str(path)


def onnx_file(model: str) -> str:
    return built(model, _MAKERS[model])
