"""Answer a prompt greedily with the offline model that atc made of export.py's file. This is plain pyACL."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import acl

HUGE_FIRST, HOST_TO_DEVICE, DEVICE_TO_HOST, FORMAT_ND = 0, 1, 2, 2
FLOAT, INT64 = 0, 9
PIECE = 128  # the most tokens in one run, which bounds the buffer of the logits


def check(ret: int) -> None:
    if ret != 0:
        sys.exit(f"error: {acl.get_recent_err_msg()}")


def checked(result: tuple[Any, int]) -> Any:
    check(result[1])
    return result[0]


@contextmanager
def device() -> Iterator[None]:
    check(acl.init())
    check(acl.rt.set_device(0))
    try:
        yield
    finally:
        check(acl.rt.reset_device(0))
        check(acl.finalize())


class Decoder(ExitStack):
    """The cache stays on the device, in two sets of buffers: a run reads one and writes the other."""

    def __init__(self, path: Path, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity  # in tokens
        self.model = checked(acl.mdl.load_from_file(str(path)))
        self.callback(acl.mdl.unload, self.model)
        desc = acl.mdl.create_desc()
        self.callback(acl.mdl.destroy_desc, desc)
        check(acl.mdl.get_desc(desc, self.model))
        _, self.heads, _, self.head_size = checked(acl.mdl.get_input_dims(desc, 3))["dims"]
        self.vocabulary = checked(acl.mdl.get_output_dims(desc, 0))["dims"][-1]
        self.input_count = acl.mdl.get_num_inputs(desc)

        self.fed = [self._buffer(8 * capacity) for _ in range(3)]  # the tokens, the mask and the positions
        self.logits = self._buffer(4 * PIECE * self.vocabulary)
        cache_bytes = 4 * self.heads * capacity * self.head_size
        caches = [[self._buffer(cache_bytes) for _ in range(3, self.input_count)] for _ in range(2)]
        self.turns = [
            (self._dataset([*self.fed, *past]), self._dataset([self.logits, *present]))
            for past, present in (caches, caches[::-1])
        ]
        self.past = 0

    def _buffer(self, size: int) -> int:
        pointer = checked(acl.rt.malloc(size, HUGE_FIRST))
        self.callback(acl.rt.free, pointer)
        buffer: int = acl.create_data_buffer(pointer, size)
        self.callback(acl.destroy_data_buffer, buffer)
        return buffer

    def _dataset(self, buffers: Sequence[int]) -> int:
        dataset: int = acl.mdl.create_dataset()
        self.callback(acl.mdl.destroy_dataset, dataset)
        for buffer in buffers:
            checked(acl.mdl.add_dataset_buffer(dataset, buffer))
        return dataset

    @staticmethod
    def _describe(dataset: int, indices: Sequence[int], dtype: int, dims: list[int]) -> None:
        desc = acl.create_tensor_desc(dtype, dims, FORMAT_ND)
        for index in indices:
            checked(acl.mdl.set_dataset_tensor_desc(dataset, desc, index))
        check(acl.destroy_tensor_desc(desc))

    def read(self, tokens: Sequence[int]) -> np.ndarray:
        """Add `tokens` to the cache, and give the logits of the next one."""
        for start in range(0, len(tokens), PIECE):
            piece, (inputs, outputs) = tokens[start : start + PIECE], self.turns[0]
            total = self.past + len(piece)
            for index, values in enumerate((piece, [1] * total, range(self.past, total))):
                data, pointer = np.array(values, np.int64).tobytes(), acl.get_data_buffer_addr(self.fed[index])
                check(acl.rt.memcpy(pointer, 8 * self.capacity, acl.util.bytes_to_ptr(data), len(data), HOST_TO_DEVICE))
                self._describe(inputs, [index], INT64, [1, len(values)])
            self._describe(inputs, range(3, self.input_count), FLOAT, [1, self.heads, self.past, self.head_size])
            check(acl.mdl.execute(self.model, inputs, outputs))
            self.past = total
            self.turns.reverse()
        logits = np.empty(self.vocabulary, np.float32)
        last_row = acl.get_data_buffer_addr(self.logits) + (len(piece) - 1) * logits.nbytes
        check(acl.rt.memcpy(acl.util.numpy_to_ptr(logits), logits.nbytes, last_row, logits.nbytes, DEVICE_TO_HOST))
        return logits

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The likeliest token, again and again, until the cache is full."""
        self.past, tokens = 0, prompt
        while self.past + len(tokens) <= self.capacity:
            tokens = [int(self.read(tokens).argmax())]
            yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the .om file, with the tokenizer's files beside it")
    parser.add_argument("prompt", nargs="?", default="What is the capital of France?")
    parser.add_argument("--max-tokens", type=int, default=128, help="default: %(default)s")
    options = parser.parse_args()
    if options.max_tokens < 1:
        parser.error("--max-tokens must be at least 1")
    try:
        from transformers import AutoTokenizer

        tokenizer: Any = AutoTokenizer.from_pretrained(options.model.resolve().parent, local_files_only=True)
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": options.prompt}], add_generation_prompt=True, tokenize=False
        )
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: cannot read the tokenizer beside {options.model}: {error}")
    prompt, answer, times, shown = tokenizer.encode(text, add_special_tokens=False), [], [], ""
    with device(), Decoder(options.model, len(prompt) + options.max_tokens - 1) as decoder:
        for token in decoder.generate(prompt):
            times.append(time.perf_counter())
            if token == tokenizer.eos_token_id:
                break
            answer.append(token)
            text = tokenizer.decode(answer).rstrip("\N{REPLACEMENT CHARACTER}")  # a character may span several tokens
            print(text[len(shown) :], end="", flush=True)
            shown = text
    print()
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    main()
