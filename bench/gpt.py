"""A GPT-2 in plain NumPy, with random weights. It keeps its keys and values on `self`, and knows nothing of ge."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy import ndarray


def layer_norm(x: ndarray, gain: ndarray, bias: ndarray) -> ndarray:
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) + bias


def gelu(x: ndarray) -> ndarray:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(x: ndarray) -> ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class Linear:
    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        self.weight = rng.standard_normal((inputs, outputs), np.float32) / math.sqrt(inputs)
        self.bias = np.zeros(outputs, np.float32)

    def __call__(self, x: ndarray) -> ndarray:
        return x @ self.weight + self.bias


class Block:
    """Its cache grows by concatenation."""

    def __init__(self, width: int, heads: int, context: int, rng: np.random.Generator) -> None:
        self.heads, self.context = heads, context
        self.norms = [(np.ones(width, np.float32), np.zeros(width, np.float32)) for _ in range(2)]
        self.qkv, self.out = Linear(width, 3 * width, rng), Linear(width, width, rng)
        self.up, self.down = Linear(width, 4 * width, rng), Linear(4 * width, width, rng)
        self.keys: Any = None
        self.values: Any = None

    def remember(self, k: ndarray, v: ndarray, start: int) -> tuple[ndarray, ndarray]:
        if self.keys is not None:
            k, v = np.concatenate([self.keys, k], axis=1), np.concatenate([self.values, v], axis=1)
        self.keys, self.values = k, v
        return k, v

    def reset(self) -> None:
        self.keys = self.values = None

    def __call__(self, x: ndarray, start: int) -> ndarray:
        length, width = x.shape
        parts = np.split(self.qkv(layer_norm(x, *self.norms[0])), 3, axis=-1)
        q, k, v = (part.reshape(length, self.heads, -1).transpose(1, 0, 2) for part in parts)
        k, v = self.remember(k, v, start)
        scores = q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[-1])
        if length > 1:
            scores = np.where(np.tri(length, k.shape[1], start, dtype=bool), scores, -np.inf)
        x = x + self.out((softmax(scores) @ v).transpose(1, 0, 2).reshape(length, width))
        return x + self.down(gelu(self.up(layer_norm(x, *self.norms[1]))))


class BufferedBlock(Block):
    """Its cache is allocated once, and written in place."""

    def reset(self) -> None:
        shape = (self.heads, self.context, len(self.out.bias) // self.heads)
        self.keys, self.values = np.zeros(shape, np.float32), np.zeros(shape, np.float32)

    def remember(self, k: ndarray, v: ndarray, start: int) -> tuple[ndarray, ndarray]:
        end = start + k.shape[1]
        self.keys[:, start:end], self.values[:, start:end] = k, v
        return self.keys[:, :end], self.values[:, :end]


class GPT:
    def __init__(self, block: type[Block], layers: int, width: int, heads: int, words: int, context: int) -> None:
        rng = np.random.default_rng(0)
        self.words = rng.standard_normal((words, width), np.float32) * 0.1
        self.places = rng.standard_normal((context, width), np.float32) * 0.1
        self.blocks = [block(width, heads, context, rng) for _ in range(layers)]
        self.norm = np.ones(width, np.float32), np.zeros(width, np.float32)
        self.position = 0

    def forward(self, tokens: list[int]) -> ndarray:
        """The logits of the token that follows."""
        x = self.words[tokens] + self.places[self.position : self.position + len(tokens)]
        for block in self.blocks:
            x = block(x, self.position)
        self.position += len(tokens)
        return layer_norm(x[-1], *self.norm) @ self.words.T

    def generate(self, prompt: list[int], count: int) -> list[int]:
        self.position = 0
        for block in self.blocks:
            block.reset()
        tokens = [int(np.argmax(self.forward(prompt)))]
        while len(tokens) < count:
            tokens.append(int(np.argmax(self.forward(tokens[-1:]))))
        return tokens
