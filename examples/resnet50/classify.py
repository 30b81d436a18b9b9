"""Print a photo's five likeliest ImageNet classes. This is plain pyACL: nothing in it is particular to ge."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np

import acl

try:
    from PIL import Image, ImageOps
except ImportError as error:
    if __name__ != "__main__":
        raise
    sys.exit(f'error: {error}\n  Install the packages that the examples need: pip install ".[examples]"')

HUGE_FIRST, HOST_TO_DEVICE, DEVICE_TO_HOST = 0, 1, 2
RESIZED, CROPPED = 256, 224
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def open_photo(path: str | None) -> Image.Image:
    if path is not None:
        with Image.open(path) as photo:
            return ImageOps.exif_transpose(photo).convert("RGB")
    try:
        from skimage import data
    except ImportError:
        sys.exit("error: name a photo, or install scikit-image to use its cat")
    return Image.fromarray(data.cat())


def preprocess(photo: Image.Image) -> np.ndarray:
    """The middle of the photo, normalised as in training, as [1, 3, 224, 224]."""
    square = ImageOps.fit(photo, (RESIZED, RESIZED), Image.Resampling.BICUBIC)
    pixels = np.asarray(ImageOps.crop(square, (RESIZED - CROPPED) // 2), np.float32)
    return ((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


def check(ret: int) -> None:
    if ret != 0:
        sys.exit(f"error: {acl.get_recent_err_msg()}")


def make_dataset(size: int) -> tuple[int, int]:
    """A dataset of one new device buffer, and the buffer's address."""
    pointer, ret = acl.rt.malloc(size, HUGE_FIRST)
    check(ret)
    dataset, ret = acl.mdl.add_dataset_buffer(acl.mdl.create_dataset(), acl.create_data_buffer(pointer, size))
    check(ret)
    return dataset, pointer


def destroy_dataset(dataset: int) -> None:
    buffer = acl.mdl.get_dataset_buffer(dataset, 0)
    check(acl.rt.free(acl.get_data_buffer_addr(buffer)))
    check(acl.destroy_data_buffer(buffer))
    check(acl.mdl.destroy_dataset(dataset))


def infer(model_path: str, pixels: np.ndarray) -> np.ndarray:
    check(acl.init())
    check(acl.rt.set_device(0))
    model_id, ret = acl.mdl.load_from_file(model_path)
    check(ret)
    desc = acl.mdl.create_desc()
    check(acl.mdl.get_desc(desc, model_id))
    input_size, output_size = acl.mdl.get_input_size_by_index(desc, 0), acl.mdl.get_output_size_by_index(desc, 0)
    inputs, input_pointer = make_dataset(input_size)
    outputs, output_pointer = make_dataset(output_size)

    data = pixels.tobytes()
    check(acl.rt.memcpy(input_pointer, input_size, acl.util.bytes_to_ptr(data), len(data), HOST_TO_DEVICE))
    check(acl.mdl.execute(model_id, inputs, outputs))
    host_pointer, ret = acl.rt.malloc_host(output_size)
    check(ret)
    check(acl.rt.memcpy(host_pointer, output_size, output_pointer, output_size, DEVICE_TO_HOST))
    logits = np.frombuffer(acl.util.ptr_to_bytes(host_pointer, output_size), np.float32)

    check(acl.rt.free_host(host_pointer))
    destroy_dataset(inputs)
    destroy_dataset(outputs)
    check(acl.mdl.destroy_desc(desc))
    check(acl.mdl.unload(model_id))
    check(acl.rt.reset_device(0))
    check(acl.finalize())
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="default: scikit-image's cat")
    parser.add_argument("--model", default="resnet50.om", help="its class names are in the .labels file beside it")
    options = parser.parse_args()
    try:
        pixels = preprocess(open_photo(options.photo))
        labels = Path(options.model).with_suffix(".labels").read_text(encoding="utf-8").splitlines()
    except OSError as error:
        sys.exit(f"error: {error}")
    logits = infer(options.model, pixels)
    odds = np.exp(logits - logits.max())
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():7.2%}  {labels[index]}")


if __name__ == "__main__":
    main()
