"""Run by test_servers.py, in Triton's environment and a network namespace. The argument is a Python with NumPy 2."""

import contextlib
import os
import runpy
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from examples.serving.classifier import classify
from ge.serving.triton_server import launch
from tests.serving.isolation import ROOT, check_isolated
from tests.serving.models import check_embedded, embed_inputs

CLIENTS, ROUNDS = 8, 12


def connect():
    return triton.InferenceServerClient("127.0.0.1:8000", network_timeout=300, connection_timeout=300)


@contextlib.contextmanager
def serving():
    with subprocess.Popen([sys.executable, "-m", "ge.cli", "triton", "serve", "models"]) as server:
        try:
            while not is_ready():
                assert server.poll() is None, "the server ended"
                time.sleep(0.2)
            yield
        finally:
            server.terminate()


def is_ready():
    with contextlib.suppress(OSError), connect() as client:
        return client.is_server_ready()


def infer(client, model, **arrays):
    inputs = [triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in arrays.items()]
    return client.infer(model, [item.set_data_from_numpy(x) for item, x in zip(inputs, arrays.values(), strict=True)])


def refusal(client, model, **arrays):
    try:
        infer(client, model, **arrays)
    except InferenceServerException as error:
        return str(error)
    raise AssertionError("a wrong request was answered")


def embed_client(number, barrier):
    """In each round one client is wrong, and the others ask at the same moment with their own sizes."""
    with connect() as client:
        for turn in range(ROUNDS):
            ids, scale = embed_inputs([number, turn], rows=1 + number % 3, length=3 + number % 2)
            barrier.wait(300)
            if turn % CLIENTS == number:
                ids[-1, -1] = 777
                message = refusal(client, "embed", ids=ids, scale=scale[:, None])
                assert "[400]" in message and "777" in message, message
            else:
                result = infer(client, "embed", ids=ids, scale=scale[:, None])
                check_embedded([result.as_numpy("total")[:, 0], result.as_numpy("vectors")], [ids, scale])


def check_concurrent_clients(client):
    barrier = threading.Barrier(CLIENTS)
    with ThreadPoolExecutor(CLIENTS) as pool:
        jobs = [pool.submit(embed_client, number, barrier) for number in range(CLIENTS)]
        for job in jobs:
            job.add_done_callback(lambda job: job.exception() and barrier.abort())
    errors = [job.exception() for job in jobs if job.exception()]
    assert not errors, errors
    (statistics,) = client.get_inference_statistics("embed")["model_stats"]
    print(f"{CLIENTS * ROUNDS} requests came in {statistics['execution_count']} batches")
    assert 0 < statistics["execution_count"] < CLIENTS * ROUNDS / 2


def check_malformed_requests(client):
    ids, scale = embed_inputs(0)
    assert "data-type" in refusal(client, "embed", ids=ids.astype(np.int32), scale=scale[:, None])
    assert "expected 2 inputs" in refusal(client, "embed", ids=ids)
    assert "batch size" in refusal(client, "embed", ids=ids, scale=scale[:1, None])
    assert "shape" in refusal(client, "classifier", x=np.ones((1, 63), np.float32))


def check_oddities(client):
    for limit, large in [(1.0, [2.5, 3.0]), (9.0, [])]:
        arrays = {'x "é"\\': np.float32([1, 2.5, -4, 3]), "limit": np.float32([limit])}
        result = infer(client, "oddities", **arrays)
        np.testing.assert_array_equal(result.as_numpy("large"), np.float32(large), strict=True)
        np.testing.assert_array_equal(result.as_numpy("any"), np.array([bool(large)]), strict=True)


def check_example():
    example = runpy.run_path(str(ROOT / "examples/serving/ask_triton.py"))
    np.testing.assert_array_equal(example["labels"].ravel(), classify(example["rows"])["label"])


def check_numpy_2_is_refused(python):
    """As for someone who starts the server by hand, from their usual environment."""
    flags = ["--model-control-mode=explicit", "--load-model=embed", "--disable-auto-complete-config"]
    command, environment = launch(Path("models"), flags)
    environment["PATH"] = os.pathsep.join([os.path.dirname(python), environment["PATH"]])
    server = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert server.returncode and "garbles tensors on NumPy 2" in server.stderr, server.stderr


if __name__ == "__main__":
    check_isolated()
    with serving(), connect() as main_client:
        check_malformed_requests(main_client)
        check_concurrent_clients(main_client)
        check_oddities(main_client)
        check_example()
    check_numpy_2_is_refused(sys.argv[1])
