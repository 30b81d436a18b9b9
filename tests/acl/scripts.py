"""The few helpers that every pyACL script defines for itself."""

import subprocess
import sys
import textwrap

import numpy as np

import acl

HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
DTYPES = {0: np.float32, 1: np.float16, 3: np.int32, 4: np.uint8, 9: np.int64, 12: np.bool_}
NUMBERS = {np.dtype(dtype): number for number, dtype in DTYPES.items()}
ND = 2


def ok(result):
    """The value of a call that must succeed."""
    *values, ret = result if isinstance(result, tuple) else (result,)
    assert ret == 0, acl.get_recent_err_msg()
    return values[0] if len(values) == 1 else values


def fails(result, code, cause):
    ret = result[-1] if isinstance(result, tuple) else result
    assert type(ret) is int
    assert ret == code, acl.get_recent_err_msg()
    assert cause in acl.get_recent_err_msg()


def upload(array):
    pointer = ok(acl.rt.malloc(max(array.nbytes, 1), 0))
    ok(acl.rt.memcpy(pointer, array.nbytes, acl.util.bytes_to_ptr(array.tobytes()), array.nbytes, HOST_TO_DEVICE))
    return pointer


def download(pointer, shape, dtype=np.uint8):
    array = np.empty(shape, dtype)
    ok(acl.rt.memcpy(acl.util.numpy_to_ptr(array), array.nbytes, pointer, array.nbytes, DEVICE_TO_HOST))
    return array


def dataset_of(sizes):
    dataset = acl.mdl.create_dataset()
    for size in sizes:
        buffer = acl.create_data_buffer(ok(acl.rt.malloc(size, 0)), size)
        assert ok(acl.mdl.add_dataset_buffer(dataset, buffer)) == dataset
    return dataset


def address(dataset, index):
    return acl.get_data_buffer_addr(acl.mdl.get_dataset_buffer(dataset, index))


class Net:
    """A loaded model with its two datasets. `capacity` stands in for the sizes that it does not know."""

    def __init__(self, model_id, capacity=4096):
        self.id, self.desc = model_id, acl.mdl.create_desc()
        ok(acl.mdl.get_desc(self.desc, model_id))
        inputs, outputs = range(acl.mdl.get_num_inputs(self.desc)), range(acl.mdl.get_num_outputs(self.desc))
        self.input_sizes = [acl.mdl.get_input_size_by_index(self.desc, index) for index in inputs]
        self.output_sizes = [acl.mdl.get_output_size_by_index(self.desc, index) for index in outputs]
        self.inputs = dataset_of(size or capacity for size in self.input_sizes)
        self.outputs = dataset_of(size or capacity for size in self.output_sizes)

    @classmethod
    def load(cls, path, **options):
        return cls(ok(acl.mdl.load_from_file(str(path))), **options)

    def feed(self, *arrays):
        for index, array in enumerate(arrays):
            source = acl.util.numpy_to_ptr(array)
            ok(acl.rt.memcpy(address(self.inputs, index), array.nbytes, source, array.nbytes, HOST_TO_DEVICE))

    def describe(self, index, shape, dtype=np.float32):
        desc = acl.create_tensor_desc(NUMBERS[np.dtype(dtype)], list(shape), ND)
        assert ok(acl.mdl.set_dataset_tensor_desc(self.inputs, desc, index)) == self.inputs
        acl.destroy_tensor_desc(desc)

    def execute(self):
        return acl.mdl.execute(self.id, self.inputs, self.outputs)

    def result(self, index=0):
        dims = ok(acl.mdl.get_cur_output_dims(self.desc, index))["dims"]
        return download(address(self.outputs, index), dims, DTYPES[acl.mdl.get_output_data_type(self.desc, index)])


def run_script(text, *arguments):
    """What a script prints, in a process of its own, which must end cleanly."""
    command = [sys.executable, "-c", textwrap.dedent(text), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
