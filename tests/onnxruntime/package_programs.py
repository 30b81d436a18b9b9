"""Plain uses of four packages that are written for ONNX Runtime: `package_programs.py NAME RESULTS.npz [ARGUMENT]`."""

import sys

import numpy as np
from huggingface_hub import constants, hf_hub_download, snapshot_download

SENTENCES = ["The quick brown fox jumps over the lazy dog.", "Yes.", "Compilers turn graphs into machine code, once."]


def piper():
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name + suffix) for suffix in ("", ".json")))
    chunks = voice.synthesize(" ".join(SENTENCES), SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return {f"sentence {number}": chunk.audio_float_array for number, chunk in enumerate(chunks)}


def silero(speech):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, results = load_silero_vad(onnx=True), {}
    audio = np.concatenate([part for x in np.load(speech).values() for part in (x, np.zeros(22050))])
    for rate in 16000, 8000:
        samples = torch.tensor(np.interp(np.arange(0, len(audio), 22050 / rate), np.arange(len(audio)), audio)).float()
        spans = get_speech_timestamps(samples, model, sampling_rate=rate)
        results[f"spans {rate}"] = [[span["start"], span["end"]] for span in spans]
        results[f"chances {rate}"] = model.audio_forward(torch.stack([samples, samples.flip(0)]), rate)
    return results


def rapidocr():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    image = Image.new("RGB", (900, 260), "white")
    font = ImageFont.load_default(36)
    ImageDraw.Draw(image).multiline_text((20, 20), "\n".join(SENTENCES), "black", font, spacing=40)
    found = RapidOCR()(image)
    return {"texts": found.txts, "boxes": found.boxes, "scores": found.scores}


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    snapshot_download(name, allow_patterns=["*.json", "onnx/model.onnx"])  # it would take a part of them for the whole
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=384)
    return {"vectors": list(TextEmbedding(name, constants.HF_HUB_CACHE).embed(SENTENCES, batch_size=2))}


if __name__ == "__main__":
    name, output, *arguments = sys.argv[1:]
    np.savez(output, **globals()[name](*arguments))
    print(sys.modules["onnxruntime"].__name__)
