"""Run what build.py wrote, with pyACL, and check the results against NumPy."""

from __future__ import annotations

import argparse
import sys
from contextlib import ExitStack
from typing import Any

import numpy as np

import acl

HUGE_FIRST, HOST_TO_DEVICE, DEVICE_TO_HOST = 0, 1, 2


def check(result: Any) -> Any:
    """A call's value, if it has one. Its return code comes last."""
    value, ret = result if isinstance(result, tuple) else (None, result)
    if ret != 0:
        sys.exit(f"[Error] {acl.get_recent_err_msg()}")
    return value


def make_dataset(sizes: list[int], cleanup: ExitStack) -> tuple[int, list[int]]:
    """A dataset of new device buffers, and their addresses."""
    dataset, pointers = acl.mdl.create_dataset(), []
    cleanup.callback(acl.mdl.destroy_dataset, dataset)
    for size in sizes:
        pointers.append(pointer := check(acl.rt.malloc(size, HUGE_FIRST)))
        cleanup.callback(acl.rt.free, pointer)
        buffer = acl.create_data_buffer(pointer, size)
        cleanup.callback(acl.destroy_data_buffer, buffer)
        check(acl.mdl.add_dataset_buffer(dataset, buffer))
    return dataset, pointers


def run(model_id: int, arrays: list[np.ndarray]) -> np.ndarray:
    with ExitStack() as cleanup:
        desc = acl.mdl.create_desc()
        cleanup.callback(acl.mdl.destroy_desc, desc)
        check(acl.mdl.get_desc(desc, model_id))
        sizes = [acl.mdl.get_input_size_by_index(desc, index) for index in range(acl.mdl.get_num_inputs(desc))]
        inputs, pointers = make_dataset(sizes, cleanup)
        outputs, (answer,) = make_dataset([acl.mdl.get_output_size_by_index(desc, 0)], cleanup)

        for pointer, size, array in zip(pointers, sizes, arrays, strict=True):
            check(acl.rt.memcpy(pointer, size, acl.util.numpy_to_ptr(array), array.nbytes, HOST_TO_DEVICE))
        check(acl.mdl.execute(model_id, inputs, outputs))
        result = np.empty(check(acl.mdl.get_output_dims(desc, 0))["dims"], np.float32)
        check(acl.rt.memcpy(acl.util.numpy_to_ptr(result), result.nbytes, answer, result.nbytes, DEVICE_TO_HOST))
        return result


def verify(model_id: int, reference: np.ufunc) -> None:
    x, y = np.random.default_rng(0).standard_normal((2, 2, 3), np.float32)
    result, expected = run(model_id, [x, y]), reference(x, y)
    print(f"[Info] {reference.__name__} on {acl.get_soc_name()}:\n{result}")
    if not np.array_equal(result, expected):
        sys.exit(f"[Error] the result differs from NumPy's:\n{expected}")
    print(f"[Info] {reference.__name__} matches NumPy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--bundle", action="store_true")
    options = parser.parse_args()
    with ExitStack() as cleanup:
        check(acl.init())
        cleanup.callback(acl.finalize)
        check(acl.rt.set_device(0))
        cleanup.callback(acl.rt.reset_device, 0)
        if options.bundle:
            bundle_id = check(acl.mdl.bundle_load_from_file(options.path))
            cleanup.callback(acl.mdl.bundle_unload, bundle_id)
            for index, reference in enumerate((np.add, np.multiply)):
                verify(check(acl.mdl.bundle_get_model_id(bundle_id, index)), reference)
        else:
            model_id = check(acl.mdl.load_from_file(options.path))
            cleanup.callback(acl.mdl.unload, model_id)
            verify(model_id, np.add)


if __name__ == "__main__":
    main()
