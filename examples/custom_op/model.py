"""Writes spiking.onnx, which uses the ops of ops.py, and an input for it, current.npy, into the current folder."""

import numpy as np
import onnx

TEXT = """
<ir_version: 10, opset_import: ["": 18, "com.example": 1]>
spiking (float[neurons, steps] current) => (float[neurons, steps] spikes, int64[neurons] counts) {
    positive = Relu(current)
    shaped = com.example.Snake<frequency = 2.0>(positive)
    spikes, counts = com.example.SpikingNeuron<decay = 0.5>(shaped)
}
"""

if __name__ == "__main__":
    onnx.save(onnx.parser.parse_model(TEXT), "spiking.onnx")
    np.save("current.npy", np.random.default_rng(0).standard_normal((4, 100), np.float32))
