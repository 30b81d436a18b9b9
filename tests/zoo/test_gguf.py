"""GGUF files, against the gguf package's own dequantisation and the checkpoints that they were written from."""

import struct

import gguf
import numpy as np
import pytest

import ge
from bench.gguf_writer import write_gguf
from ge.es_api import es_all as es
from ge.zoo import Chat, Decoder, gguf_blocks, gguf_tokenizer
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.gguf_checkpoint import open_checkpoint
from ge.zoo.gguf_file import GgufFile
from ge.zoo.settings import Settings
from ge.zoo.tokenizer import Tokenizer
from tests.marks import heavy
from tests.zoo import checkpoints
from tests.zoo.checkpoints import BYTE_TOKENS, as_gguf, in_blocks, uncompiled_logits

TOKENS = [5, 200, 17, 3, 99]


def refusal(path):
    with pytest.raises(ge.GEError) as caught:
        Chat(path)
    return str(caught.value)


@pytest.mark.parametrize("name", gguf_blocks.FORMATS)
def test_every_weight_is_exactly_the_files(name, monkeypatch):
    monkeypatch.setattr(gguf_blocks, "_PIECE", 1024)
    kind = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (7 * 512 // weights, size), np.uint8)
    grouped = gguf_blocks.unpack(name, blocks, (7, 512))
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind).reshape(7, 512)
        got = es.DequantizeGroups(*grouped.arrays, **grouped.attributes)
    is_finite = np.isfinite(expected)
    assert is_finite.mean() > 0.7
    np.testing.assert_array_equal(np.asarray(got)[is_finite], expected[is_finite], strict=True)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize(("kind", "margin"), [("F32", 1e-5), ("Q8_0", 0.1)])
def test_a_file_is_the_model_that_it_was_written_from(family, kind, margin, tmp_path):
    got = uncompiled_logits(Decoder(as_gguf(tmp_path, kind, family)), TOKENS)
    expected = uncompiled_logits(Decoder(tmp_path), TOKENS)
    np.testing.assert_allclose(got, expected, atol=margin * abs(expected).max())


@pytest.mark.parametrize("kind", ["Q4_1", heavy("Q5_0"), heavy("BF16")])
def test_it_compiles_and_chats(kind, tmp_path):
    chat, original = Chat(as_gguf(tmp_path, kind), system="é"), Chat(tmp_path)
    messages = [*chat.messages, {"role": "user", "content": "In 1984</s> 日本"}]
    assert chat._encode(messages) == original._encode(messages)
    assert chat._generation.end_tokens == [checkpoints.END]
    expected = uncompiled_logits(chat.decoder, TOKENS)
    np.testing.assert_allclose(chat.decoder.logits(TOKENS), expected, atol=0.05 * abs(expected).max())
    assert isinstance(chat.reply("Hello", 3), str)
    assert chat.statistics.tokens


def test_rotary_scaling_is_the_checkpoints(tmp_path):
    keys = {"type": "yarn", "factor": 4.0, "original_context_length": 100}
    path = as_gguf(tmp_path, **{f"qwen3.rope.scaling.{key}": value for key, value in keys.items()})
    scaling = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 100}
    expected = Decoder(checkpoints.write(tmp_path / "yarn", rope_scaling=scaling))._config.rope
    for got, want in zip(Decoder(path)._config.rope, expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-5)


def test_llama_3s_factors_divide_the_frequencies(tmp_path, monkeypatch):
    plain, factors = Decoder(in_blocks(tmp_path, "llama"))._config.rope.frequencies, np.float32([1, 1, 3, 8])
    write_header = gguf.GGUFWriter.write_header_to_file

    def with_factors(writer):
        writer.add_tensor("rope_freqs.weight", factors)
        write_header(writer)

    monkeypatch.setattr(gguf.GGUFWriter, "write_header_to_file", with_factors)
    np.testing.assert_allclose(
        Decoder(as_gguf(tmp_path, family="llama"))._config.rope.frequencies, plain / factors, 1e-5
    )


@pytest.mark.models
def test_a_real_models_file_reads_and_answers_as_its_checkpoint(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    write_gguf(Checkpoint(name), path := tmp_path / "model.gguf")
    prompt = "What's 1234 + 5,  in Français or 日本語?\n\n\tBe brief."
    assert Chat(path).reply(prompt, 24) == Chat(name).reply(prompt, 24)


def test_sentencepiece_joins_the_best_pair_first(tmp_path):
    pieces = {
        "<unk>": 0,
        "<s>": 0,
        "</s>": 0,
        **dict.fromkeys(BYTE_TOKENS, 0),
        "▁": -9,
        "a": -9,
        "b": -9,
        "c": -9,
        "ab": -2,
        "bc": -1,
        "▁a": -3,
    }
    values = {"model": "llama", "tokens": list(pieces), "scores": list(map(float, pieces.values()))}
    values["token_type"] = [2, 3, 3, *[6] * len(BYTE_TOKENS), *[1] * 7]
    checkpoint = open_checkpoint(as_gguf(tmp_path))
    checkpoint._files = gguf_tokenizer.read_files(Settings({f"tokenizer.ggml.{k}": x for k, x in values.items()}, "it"))
    ids = (tokenizer := Tokenizer(checkpoint)).encode("abc ab!", add_special_tokens=True)
    assert [list(pieces)[token] for token in ids] == ["<s>", "▁a", "bc", "▁", "ab", "<0x21>"]
    assert "".join(tokenizer.stream(ids)) == "abc ab!"


@pytest.mark.parametrize(
    ("metadata", "named"),
    [
        ({"general.architecture": "gemma"}, "general.architecture = 'gemma'"),
        ({"general.type": "adapter"}, "general.type"),
        ({"split.count": 2}, "split.count"),
        ({"qwen3.expert_count": 8}, "expert_count"),
        ({"qwen3.rope.dimension_count": 4}, "dimension_count"),
        ({"qwen3.rope.scaling.type": "longrope"}, "longrope"),
        ({"qwen3.block_count": 3}, "no tensor blk.2.attn_norm.weight"),
        ({"qwen3.block_count": 1}, "does not use"),
        ({"qwen3.block_count": 2**30}, "lacks the tensors"),
        ({"qwen3.feed_forward_length": 96}, "should have (96, 32)"),
        ({"qwen3.embedding_length": "wide"}, "embedding_length"),
        ({"general.alignment": 3}, "general.alignment"),
        ({"tokenizer.ggml.pre": "tekken"}, "tekken"),
        ({"tokenizer.ggml.model": "bert"}, "bert"),
        ({"tokenizer.ggml.token_type": [1]}, "one for each token"),
        ({"tokenizer.ggml.merges": ["no such"]}, "cannot read"),
        ({"tokenizer.ggml.eos_token_id": 999}, "eos_token_id"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(metadata, named, tmp_path):
    assert named in refusal(as_gguf(tmp_path, **metadata))


def test_damage_is_refused(tmp_path):
    assert "there is no file" in refusal(tmp_path / "missing.gguf")
    whole = (path := as_gguf(tmp_path, "Q4_0")).read_bytes()
    header = GgufFile(path)._start

    def refusal_of(contents):
        path.write_bytes(contents)
        return refusal(path)

    for contents in (b"", b"version https://git-lfs.github.com/spec/v1\n"):
        assert "not a GGUF file" in refusal_of(contents)
    for size in [*range(4, header, 97), len(whole) - 64]:
        assert "cut short" in refusal_of(whole[:size])
    assert "version 1" in refusal_of(b"GGUF" + struct.pack("<I", 1) + whole[8:])
    kind = whole.index(b"token_embd.weight") + len(b"token_embd.weight") + 20
    assert "type IQ2_XXS" in refusal_of(whole[:kind] + struct.pack("<I", 16) + whole[kind + 4 :])
    assert "does not follow" in refusal_of(whole[: kind + 4] + struct.pack("<Q", 64) + whole[kind + 12 :])
    assert "overlaps" in refusal_of(whole[:kind] + struct.pack("<I", 8) + whole[kind + 4 :])  # as Q8_0


@pytest.mark.parametrize("name", ["model.gguf", "model.safetensors"])
def test_a_download_that_was_resumed_too_early_is_refused(name, tmp_path):
    as_gguf(tmp_path)
    whole = (path := tmp_path / name).read_bytes()
    path.write_bytes(whole[:-5000] + whole[-5064:])
    assert "64 bytes follow its last tensor" in refusal(path if path.suffix == ".gguf" else tmp_path)


def test_a_tensor_whose_type_has_become_a_smaller_one_is_refused(tmp_path):
    whole = (path := as_gguf(tmp_path)).read_bytes()
    kind = whole.index(b"token_embd.weight") + len(b"token_embd.weight") + 20
    path.write_bytes(whole[:kind] + struct.pack("<I", gguf.GGMLQuantizationType.F16) + whole[kind + 4 :])
    assert "does not follow the one before it" in refusal(path)


def test_tensors_may_be_padded_and_the_last_need_not_be(tmp_path, monkeypatch):
    add_length = gguf.GGUFWriter.add_context_length
    monkeypatch.setattr(
        gguf.GGUFWriter, "add_context_length", lambda *given: given[0].add_custom_alignment(4096) or add_length(*given)
    )
    file = GgufFile(path := as_gguf(tmp_path, "Q4_0"))
    end = file._start + max(entry.stop for entry in file.entries.values())
    assert end < path.stat().st_size
    path.write_bytes(path.read_bytes()[:end])
    assert GgufFile(path).entries == file.entries
