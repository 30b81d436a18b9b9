import io
import json
import re
import sys

import numpy as np
import pytest

import ge
from ge.cli.main import main
from ge.zoo import Chat, Decoder
from ge.zoo.template import render
from tests.zoo.checkpoints import BYTE_TOKENS, END, START, write, write_json


@pytest.fixture
def script(monkeypatch):
    """Makes the model say the given tokens, and lists the prompts that it then gets."""

    def say(*tokens):
        remaining, prompts = iter(tokens), []

        def logits(self, ids):
            prompts.append(ids.tolist())
            return 50 * np.eye(264, dtype=np.float32)[next(remaining)]

        monkeypatch.setattr(Decoder, "compile", lambda self: None)
        monkeypatch.setattr(Decoder, "_logits", logits)
        return prompts

    return say


def test_the_template_is_applied_and_characters_come_whole(tmp_path, script):
    prompts = script(*"é東".encode(), 263, *"🙂!".encode(), END, *"東".encode()[:2])
    chat = Chat(write(tmp_path), system="Be")
    assert list(chat.stream("{{ 7 }}")) == ["é", "東", "🙂", "!"]
    assert prompts[0] == [START, *b"s:Be", END, *b"u:{{ 7 }}", END, *b"a:"]
    assert chat.reply("Go", max_tokens=2) == "\N{REPLACEMENT CHARACTER}"
    assert prompts[-2] == [*prompts[0], *"é東🙂!".encode(), END, *b"u:Go", END, *b"a:"]
    assert [message["role"] for message in chat.messages] == ["system", "user", "assistant", "user", "assistant"]


def test_the_end_tokens_come_from_the_first_file_that_applies(tmp_path, script):
    prompts = script(*b"a1b3c2")
    write_json(write(tmp_path, template=None, eos_token_id=49) / "generation_config.json", {"eos_token_id": [50, 51]})
    chat = Chat(tmp_path)
    assert [chat.reply(text) for text in "xy"] == ["a1b", "c"]
    assert prompts[-1] == list(b"xa1byc")
    (tmp_path / "generation_config.json").unlink()
    script(*b"a", END, *b"21b", END)
    assert Chat(tmp_path).reply("x") == "a2"
    assert Chat(write(tmp_path)).reply("x") == "b"


def test_the_length_of_an_answer_is_the_checkpoints_unless_given(tmp_path, script, capsys):
    script(*b"a" * 99)
    write_json(write(tmp_path, template=None) / "generation_config.json", {"max_length": 5})
    assert [Chat(tmp_path).reply("xy"), Chat(tmp_path).reply("x" * 9, 4)] == ["aaa", "aaaa"]
    with pytest.raises(ge.GEError, match=r"max_length in generation_config\.json"):
        Chat(tmp_path).reply("x" * 5)
    write_json(tmp_path / "generation_config.json", {"max_length": 5, "max_new_tokens": 7})
    assert main(["chat", str(tmp_path), "--prompt", "x"]) == 0
    assert capsys.readouterr().out == "aaaaaaa\n"


@pytest.mark.parametrize(
    ("file", "field", "others"),
    [
        ("generation_config", {"num_beams": 4}, {}),
        ("generation_config", {"stop_strings": ["."]}, {}),
        ("generation_config", {"typical_p": 0.5}, {"do_sample": True}),
        ("generation_config", {"penalty_alpha": 0.6}, {}),
        ("generation_config", {"cache_implementation": "quantized"}, {}),
        ("generation_config", {"bad_words_ids": [1]}, {}),
        ("generation_config", {"suppress_tokens": ["a"]}, {}),
        ("generation_config", {"min_p": 2}, {}),
        ("config", {"forced_eos_token_id": 2}, {}),
        ("tokenizer_config", {"tokenizer_class": "GemmaTokenizer"}, {}),
        ("tokenizer_config", {"sanitize_control_tokens": True}, {}),
        ("tokenizer_config", {"fast_tokenizer_files": ["tokenizer.4.0.json"]}, {}),
        ("tokenizer_config", {"chat_template": [{"name": "rag", "template": "x"}]}, {}),
        ("tokenizer_config", {"added_tokens_decoder": {"x": {"content": "a"}}}, {}),
        ("special_tokens_map", {"bos_token": 1}, {}),
        ("added_tokens", {"<new>": "x"}, {}),
    ],
)
def test_an_unsupported_or_wrong_field_is_named(tmp_path, file, field, others):
    path = write(tmp_path) / f"{file}.json"
    write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | field | others)
    with pytest.raises(ge.GEError, match=next(iter(field))):
        Chat(tmp_path)


def test_infilling_is_refused(tmp_path):
    path = write(tmp_path, tokenizer_class="CodeLlamaTokenizer") / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    tokenizer["model"]["vocab"] = {token: number for number, token in enumerate([*BYTE_TOKENS, "<s>", "</s>", "<unk>"])}
    write_json(path, tokenizer)
    with pytest.raises(ge.GEError, match="fill_token"):
        Chat(tmp_path).reply("a <FILL_ME> b")


def test_a_template_file_wins_and_named_templates_have_a_default(tmp_path, script):
    prompts = script(END, END)
    write(tmp_path, template=[{"name": "tool_use", "template": "no"}, {"name": "default", "template": "yes"}])
    Chat(tmp_path).reply("")
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbf  {% if think %}\r\nfile\r\n{% endif %}\r\n")
    Chat(tmp_path, template_variables={"think": True}).reply("")
    assert prompts == [list(b"yes"), list(b"file\n")]


def test_sampling_defaults_are_the_checkpoints(tmp_path):
    def settings(**given):
        sampler = Chat(tmp_path, **given)._generation.sampler
        return sampler._temperature, sampler._top_k, sampler._top_p

    write(tmp_path)
    assert (settings(), settings(top_k=5), settings(temperature=2)) == ((0, 50, 1), (1, 5, 1), (2, 50, 1))
    write_json(tmp_path / "generation_config.json", {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.9})
    assert (settings(), settings(temperature=0, top_k=0)) == ((0.6, 20, 0.9), (0, 0, 0.9))
    write_json(tmp_path / "generation_config.json", {"top_p": 7})
    with pytest.raises(ge.GEError, match=r"generation_config\.json.*top_p is 7"):
        settings()


def test_a_refused_prompt_leaves_the_conversation_as_it_was(tmp_path):
    chat = Chat(write(tmp_path, template=None), context_length=20)
    for prompt, message in [("x" * 21, "context length is 20"), ("\udcff", "Unicode"), ("", "no tokens"), (7, "is 7")]:
        with pytest.raises(ge.GEError, match=message):
            chat.stream(prompt)
    assert chat.messages == []


def test_templates_have_what_transformers_gives_them():
    template = (
        "{% for x in xs %}{% generation %}{{ x | tojson }}{% endgeneration %}{% break %}{% endfor %}"
        "{{ strftime_now('%Y') | length }}"
    )
    assert render(template, {"xs": [{"é": "<"}, 2]}, "model") == '{"é": "<"}4'


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ ''.__class__.__mro__ }}", "SecurityError"),
        ("{{ messages.append(1) }}", "SecurityError"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "TemplateSyntaxError"),
        ("{{ 'x' * 2**31 }}", "MemoryError"),
        ("{{ 'x' * 2**21 }}", "characters"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "at most 1 s"),
    ],
)
def test_a_template_is_confined(template, message, monkeypatch):
    monkeypatch.setattr("ge.zoo.template._CPU_SECONDS", 1)
    with pytest.raises(ge.GEError, match=message):
        render(template, {"messages": []}, "model")


def test_the_command_answers_a_prompt(tmp_path, script, capsys):
    script(*"Grüße".encode(), END)
    assert main(["chat", str(write(tmp_path)), "--prompt", "Hi", "--top-p", "0.9", "--seed", "1"]) == 0
    out, err = capsys.readouterr()
    assert out == "Grüße\n"
    assert re.fullmatch(r"\[read 8 tokens in [\d.]+ s; wrote 8 at [\d.]+ tokens/s\]\n", err)


def test_the_command_takes_turns_that_reuse_the_cache(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\ufeffHi\r\n\nMore\n/clear\nHi\n"))
    assert main(["chat", str(write(tmp_path)), "--max-tokens", "3"]) == 0
    first, second, afresh = capsys.readouterr().err.splitlines()
    assert first.startswith("[read 8 tokens") and "cached" not in first
    assert int(re.search(r"(\d+) more were cached", second)[1]) >= 8
    assert afresh.startswith("[read 1 tokens") and "7 more were cached" in afresh


@pytest.mark.parametrize("package", ["tokenizers", "jinja2"])
def test_a_missing_extra_says_how_to_install_it(tmp_path, package, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    assert main(["chat", str(write(tmp_path)), "--prompt", "Hi"]) == 1
    assert re.search(rf'{package}.*pip install "\.\[chat\]"', capsys.readouterr().err, re.DOTALL)


def test_a_missing_or_damaged_tokenizer_is_named(tmp_path):
    (write(tmp_path) / "tokenizer.json").write_text("{}")
    with pytest.raises(ge.GEError, match=r"cannot read tokenizer\.json"):
        Chat(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no tokenizer\.json"):
        Chat(tmp_path)


def test_replies_are_those_that_each_prompt_alone_would_get(tmp_path):
    chat, prompts, expected = Chat(write(tmp_path), system="Be brief."), ["One", "And another"], []
    for prompt in prompts:
        expected.append(chat.reply(prompt, 6))
        del chat.messages[1:]
    assert chat.replies(prompts, 6) == expected
    assert len(chat.messages) == 1
    with pytest.raises(ge.GEError, match="one string"):
        chat.replies("One")
