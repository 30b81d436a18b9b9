"""Seeded random convolutional networks, against ONNX Runtime. GE_TEST_SEEDS=START:STOP chooses other seeds."""

import os

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ge

SEEDS = range(*map(int, os.environ.get("GE_TEST_SEEDS", "0:16").split(":")))


class Network:
    """Each layer takes a (name, channels, scale) and gives one. Images of one scale have one size."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.images = [("x", self.pick(3, 8, 33), 1)]
        layers = [self.conv] * 5 + [self.depthwise, self.pool, self.residual, self.residual, self.concat, self.norm]
        layers += [self.activation, self.gate, self.upsample, self.shuffle, self.channels, self.softmax]
        for _ in range(self.pick(4, 7, 10)):
            self.images.append(self.pick(*layers)(*self.pick(*self.images[-2:])))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape):
        return self.constant(self.rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5))

    def node(self, op, *inputs, **attrs):
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attrs))
        return self.nodes[-1].output[0]

    def conv(self, x, channels, scale, groups=None):
        groups = groups or self.pick(1, 1, 1, *(g for g in (2, 4) if channels % g == 0))
        outputs = groups * (self.pick(1, 1, 2) if groups == channels else self.pick(5, 16, 40))
        size, stride, dilation = self.pick(1, 3, 3, 5), self.pick(1, 1, 1 + (scale < 4)), self.pick(1, 1, 1, 2)
        weights = [self.normal(outputs, channels // groups, size, size), self.normal(outputs)][: self.pick(1, 2)]
        attrs = {"pads": [size // 2 * dilation] * 4, "strides": [stride] * 2, "dilations": [dilation] * 2}
        return self.node("Conv", x, *weights, group=groups, **attrs), outputs, scale * stride

    def depthwise(self, x, channels, scale):
        return self.conv(x, channels, scale, groups=channels)

    def pool(self, x, channels, scale):
        return self.node(self.pick("MaxPool", "AveragePool"), x, kernel_shape=[3, 3], pads=[1] * 4), channels, scale

    def residual(self, x, channels, scale):
        other, width, _ = self.pick(*(image for image in self.images if image[2] == scale))
        if width != channels:
            other = self.node("Conv", other, self.normal(channels, width, 1, 1))
        return self.node("Add", x, other), channels, scale

    def concat(self, x, channels, scale):
        other, width, _ = self.pick(*(image for image in self.images if image[2] == scale))
        return self.node("Concat", x, other, axis=1), channels + width, scale

    def norm(self, x, channels, scale):
        variance = self.constant(self.rng.uniform(0.5, 2, channels).astype(np.float32))
        return self.node("BatchNormalization", x, *(self.normal(channels) for _ in "abc"), variance), channels, scale

    def activation(self, x, channels, scale):
        return self.node(self.pick("Relu", "HardSwish", "Tanh"), x), channels, scale

    def gate(self, x, channels, scale):
        squeezed = self.node("Conv", self.node("GlobalAveragePool", x), self.normal(channels, channels, 1, 1))
        return self.node("Mul", x, self.node("Sigmoid", squeezed)), channels, scale

    def upsample(self, x, channels, scale):
        if scale == 1:
            return x, channels, scale
        if mode := self.pick("nearest", "linear", None):
            return self.node("Resize", x, "", self.constant(np.float32([1, 1, 2, 2])), mode=mode), channels, scale // 2
        return (
            self.node("ConvTranspose", x, self.normal(channels, 9, 4, 4), strides=[2, 2], pads=[1] * 4),
            9,
            scale // 2,
        )

    def shuffle(self, x, channels, scale):
        if scale == 1 or channels % 4:
            return self.node("Gather", x, self.constant(self.rng.permutation(channels)), axis=1), channels, scale
        return self.node("DepthToSpace", x, blocksize=2, mode=self.pick("DCR", "CRD")), channels // 4, scale // 2

    def channels(self, x, channels, scale):
        bounds = (self.constant([number]) for number in (channels // 2, channels, 1))
        return self.node("Slice", x, *bounds), channels - channels // 2, scale

    def softmax(self, x, channels, scale):
        return self.node("Softmax", x, axis=1), channels, scale

    def model(self, shape):
        ends = [self.node("Identity", name) for name, _, _ in (self.images[-1], self.pick(*self.images))]
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ends]
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_network(seed):
    network = Network(seed)
    channels = network.images[0][1]
    shapes = [(2, channels, 20, 24), (1, channels, 20, 24), (3, channels, 8, 4)][: 1 + seed % 3]
    proto = network.model([shapes[0], ("n", channels, 20, 24), ("n", channels, "h", "w")][seed % 3])
    model, session = ge.compile(proto), onnxruntime.InferenceSession(proto.SerializeToString())
    for shape in shapes:
        feed = {"x": network.rng.standard_normal(shape, np.float32)}
        for actual, expected in zip(model.run(feed), session.run(None, feed), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)
