import threading

import numpy as np
import pytest

import acl
import ge
from ge.es_api import GraphBuilder
from tests.acl.scripts import ok


@pytest.fixture
def context(monkeypatch):
    for name in ("GE_SOC_VERSION", "GE_DEVICE_COUNT", "GE_RUN_MODE"):
        monkeypatch.delenv(name, raising=False)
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


@pytest.fixture
def worker(context, stream):
    """A thread that takes the stream's callbacks."""
    stopping = threading.Event()

    def serve(arguments):
        ok(acl.rt.set_context(arguments[0]))
        while not stopping.is_set():
            acl.rt.process_report(arguments[1])

    thread_id = ok(acl.util.start_thread(serve, [context, 1000]))
    ok(acl.rt.subscribe_report(thread_id, stream))
    yield thread_id
    stopping.set()
    ok(acl.rt.unsubscribe_report(thread_id, stream))
    ok(acl.util.stop_thread(thread_id))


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
