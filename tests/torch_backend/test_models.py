"""Models of transformers, whole and with nothing left to PyTorch."""

import pytest
import torch
import transformers

import ge
from bench.pytorch import TOLERANCE, relative_error
from examples import torch_compile
from tests.torch_backend.harness import record_graphs, strictly

pytestmark = pytest.mark.models

SMALL = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}


def padded_tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - 2 :] = 0
    return {"input_ids": torch.randint(0, 99, (batch, length)), "attention_mask": mask}


def test_resnet50():
    net, x = (
        transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"),
        torch.randn(1, 3, 224, 224),
    )
    assert relative_error(strictly(net)(x).logits, net(x).logits) < TOLERANCE


def test_bert_at_any_size(monkeypatch):
    graphs = record_graphs(monkeypatch)
    net = transformers.BertModel(transformers.BertConfig(**SMALL)).eval()
    compiled = strictly(net, dynamic=True)
    for inputs in (padded_tokens(2, 9), padded_tokens(3, 21)):
        assert relative_error(compiled(**inputs)[0], net(**inputs)[0]) < TOLERANCE
    assert len(graphs) == 1


@pytest.fixture
def qwen2():
    return transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**SMALL, num_key_value_heads=2)).eval()


def test_qwen2_generates(qwen2):
    settings = {"max_new_tokens": 5, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    prompt = torch.randint(0, 99, (1, 6))
    expected = qwen2.generate(prompt, **settings)
    qwen2.forward = strictly(qwen2.forward)
    actual = qwen2.generate(prompt, **settings)
    assert relative_error(torch.cat(actual.logits), torch.cat(expected.logits)) < TOLERANCE


def test_qwen2_exported(qwen2):
    inputs = padded_tokens(2, 7)
    model = ge.compile(torch.export.export(qwen2, (), {**inputs, "use_cache": False}))
    assert relative_error(torch.from_numpy(model.run(inputs)[0]), qwen2(**inputs).logits) < TOLERANCE


def test_the_example(tmp_path, capsys):
    torch_compile.main(str(tmp_path / "net.om"))
    differences = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(differences) == 3
    assert max(differences) < 1e-5
