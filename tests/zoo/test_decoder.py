import mmap

import numpy as np
import pytest

import ge
from ge.zoo import Decoder, Sampler
from ge.zoo import decoder as decoding
from ge.zoo.decoder import PIECE
from tests.marks import heavy
from tests.zoo import checkpoints
from tests.zoo.checkpoints import uncompiled_logits

TOKENS = np.random.default_rng(0).integers(0, 264, 300).tolist()


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return Decoder(checkpoints.write(tmp_path_factory.mktemp("tiny")))


@pytest.fixture
def runs(decoder, monkeypatch):
    """The start and the length of each run, from an empty cache on."""
    decoder.compile()
    seen, step = [], decoding._run

    def spy(model, tokens, start, cache):
        seen.append((int(start), len(tokens)))
        return step(model, tokens, start, cache)

    decoder._cached = decoder._cached[:0]
    monkeypatch.setattr(decoding, "_run", spy)
    return seen


def test_prefill_decode_and_rewinding_match_the_undecorated_function(decoder):
    for tokens in [TOKENS[:1], TOKENS[:9], TOKENS[:10], TOKENS, TOKENS[:5], [*TOKENS[:3], 7, 7], TOKENS[::-1]]:
        expected = uncompiled_logits(decoder, tokens)
        np.testing.assert_allclose(decoder.logits(tokens), expected, atol=1e-4 * abs(expected).max(), strict=True)


def test_generating_neither_copies_the_cache_nor_compiles_again(decoder):
    def addresses():
        return [array.ctypes.data for layer in decoder._cache for array in layer]

    before = addresses()
    for keys, values in decoder._cache:
        keys[:, 40:] = values[:, 40:] = 0.5
    decoder._cached = decoder._cached[:0]
    assert len(list(decoder.generate(TOKENS[:20], 21))) == 21
    assert addresses() == before
    assert all((array[:, 40:] == 0.5).all() and (array[:, 39] != 0.5).all() for array in decoder._cache[-1])
    assert (decoder._step.cache_info().misses, decoder.compile().variants) == (1, [])
    assert all(task["unit"] != "host" for task in decoder.compile().report({"tokens": [1]})["tasks"])


def test_a_decode_step_has_no_room_for_a_copy_of_the_cache(tmp_path):
    decoder = Decoder(checkpoints.write(tmp_path, max_position_embeddings=1 << 14))
    keys = decoder._cache[0][0]
    assert decoder.compile().report({"tokens": [1]})["workspace_bytes"] < keys.nbytes


def test_a_long_prompt_is_read_in_pieces_and_only_once(decoder, runs):
    decoder.logits(TOKENS[:290])
    decoder.logits(TOKENS[:293])
    decoder.logits(TOKENS[:293])
    decoder.logits([*TOKENS[:4], TOKENS[4] ^ 1, *TOKENS[5:9]])
    assert runs == [(0, PIECE), (PIECE, 290 - PIECE), (290, 3), (292, 1), (4, 5)]


def test_an_interrupted_run_leaves_no_stale_keys(decoder, monkeypatch):
    expected, step = decoder.logits(TOKENS[:12]), decoding._run

    def interrupted(*arguments):
        step(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(decoding, "_run", interrupted)
        decoder.logits(TOKENS[20:30])
    np.testing.assert_allclose(decoder.logits(TOKENS[:12]), expected, atol=1e-4)


def test_generation_stops_for_each_reason(decoder):
    def generated(*arguments, **keywords):
        tokens = list(decoder.generate(*arguments, sampler=Sampler(temperature=3, seed=0), **keywords))
        return tokens, decoder.statistics.stop

    tokens, stop = generated(TOKENS[:5], 6)
    assert (len(set(tokens)), stop) == (6, "max_tokens")
    assert generated(TOKENS[:5], end_tokens={tokens[3]}) == (tokens[:3], "end_token")
    assert generated(TOKENS[:5], 0) == ([], "max_tokens")
    tokens, stop = generated(TOKENS[:298])
    assert (len(tokens), stop) == (3, "context_length")


@pytest.mark.parametrize(
    ("tokens", "builtin", "message"),
    [
        ([1] * 301, ValueError, "301 tokens, and the context length is 300"),
        ([], ValueError, "at least one integer"),
        ("text", TypeError, "at least one integer"),
        ([[1], [2, 3]], TypeError, "at least one integer"),
        ([1, 264], IndexError, "token 264"),
        ([-1], IndexError, "token -1"),
    ],
)
def test_bad_tokens_are_refused_at_once(decoder, tokens, builtin, message):
    with pytest.raises(ge.GEError, match=message) as caught:
        decoder.generate(tokens)
    assert isinstance(caught.value, builtin)


def test_a_batch_gives_what_its_prompts_give_in_turn(decoder):
    prompts = [TOKENS[:5], TOKENS[:297], TOKENS[9:10], TOKENS[30:60], TOKENS[7:9], TOKENS[50:53], TOKENS[:5]]
    limits, ends = [4, None, 12, 0, 1, 9, 30], [list(decoder.generate(TOKENS[:5], 7, sampler=Sampler(seed=6)))[-1]]
    expected = [
        list(decoder.generate(prompt, limit, end_tokens=ends, sampler=Sampler(seed=seed)))
        for seed, (prompt, limit) in enumerate(zip(prompts, limits, strict=True))
    ]
    assert len(expected[1]) == 4  # the context is full
    assert len(expected[6]) < 7  # an end token came
    for size in (1, 3, 16):
        samplers = [Sampler(seed=seed) for seed in range(len(prompts))]
        assert decoder.generate_batch(prompts, limits, end_tokens=ends, sampler=samplers, batch_size=size) == expected
        assert decoder.statistics.sequences == 6
    assert decoder.generate_batch([]) == []
    for arguments in ({"batch_size": 0}, {"max_tokens": [1]}, {"max_tokens": -1}, {"sampler": [Sampler()]}):
        with pytest.raises(ge.GEError, match=next(iter(arguments))):
            decoder.generate_batch(prompts, **arguments)


@pytest.mark.parametrize(("flag", "margin"), [("int8", 0.1), heavy("int4", 0.6)])
def test_quantized_weights_take_less_and_stay_close(flag, margin, tmp_path):
    weights = checkpoints.tensors()
    weights["model.embed_tokens.weight"] = np.tile(weights["model.embed_tokens.weight"], (16, 1))
    folder = checkpoints.write(tmp_path, weights, vocab_size=16 * 264)
    decoder, expected = Decoder(folder, **{flag: True}), uncompiled_logits(Decoder(folder), TOKENS[:9])
    assert 1e-4 < abs(decoder.logits(TOKENS[:9]) - expected).max() / abs(expected).max() < margin
    assert decoder.compile().report()["weight_bytes"] < sum(array.nbytes for array in weights.values())


def test_tied_weights_are_held_once(tmp_path):
    decoder = Decoder(checkpoints.write(tmp_path))
    assert decoder._weights["lm_head.weight"] is decoder._weights["embed_tokens.weight"]


def test_an_untouched_cache_takes_no_memory(tmp_path):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE

    folder, before = checkpoints.write(tmp_path, max_position_embeddings=1 << 21), resident()
    cache = [array for layer in Decoder(folder)._cache for array in layer]
    for array in cache:
        array[:, :100] = 1
    assert resident() - before < 8 << 20 < sum(array.nbytes for array in cache) // 32
