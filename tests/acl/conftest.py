import numpy as np
import pytest

import acl
import ge
from ge.es_api import GraphBuilder
from tests.acl.scripts import ok


@pytest.fixture
def context(monkeypatch):
    monkeypatch.delenv("GE_SOC_VERSION", raising=False)
    ok(acl.init())
    ok(acl.rt.set_device(0))
    created = ok(acl.rt.create_context(0))
    yield created
    for ret in [acl.rt.destroy_context(created), acl.rt.reset_device(0), acl.finalize()]:
        ok(ret)


@pytest.fixture
def stream(context):
    created = ok(acl.rt.create_stream())
    yield created
    ok(acl.rt.destroy_stream(created))


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Writes the .om file of a function. An input is a shape, or a shape and a dtype."""

    def save(function, inputs, **options):
        builder = GraphBuilder("net")
        specs = {name: spec if isinstance(spec, tuple) else (spec, np.float32) for name, spec in inputs.items()}
        tensors = [builder.create_input(name=name, shape=shape, dtype=dtype) for name, (shape, dtype) in specs.items()]
        path = tmp_path_factory.mktemp("om") / "net.om"
        ge.compile(builder.build(function(*tensors)), **options).save(path)
        return str(path)

    return save


@pytest.fixture(scope="session")
def add_om(save):
    return save(lambda x, y: {"sum": x + y, "less": x < y}, {"x": [2, 3], "y": [2, 3]})
