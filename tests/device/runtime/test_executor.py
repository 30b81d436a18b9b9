"""What only a new process can show: the disk cache, thread counts and signals."""

import signal
import time

import numpy as np
import pytest

import ge
from ge.device import host
from ge.device.runtime import pool
from ge.errors import GEError
from tests.device.runtime.processes import finished, output_of, started

WORK = """
import hashlib
numbers = np.random.default_rng(0)
x, w = numbers.standard_normal((1500, 700), np.float32), numbers.standard_normal((700, 90), np.float32)

def work(x, y):
    return x.sum(), x.sum(0), x.var(1), x @ w, x[:1] @ y, x[:, :9].T @ x[:, :40], x.ravel() @ x.ravel()

results = [*ge.jit(work)(x, w), *ge.jit(work, dynamic={"x": {0: "n"}})(x, w)]
print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
print(threading.active_count(), "numba" in sys.modules)
"""


def test_results_do_not_depend_on_the_thread_count():
    outputs = [output_of(WORK, GE_NUM_THREADS=threads).split() for threads in (1, 2, 5)]
    assert len({digest for digest, _, _ in outputs}) == 1
    assert [threads for _, threads, _ in outputs] == ["1", "2", "5"]


def test_a_warm_cache_compiles_nothing_and_does_not_import_numba():
    logged = {"ASCEND_GLOBAL_LOG_LEVEL": 1, "ASCEND_SLOG_PRINT_TO_STDOUT": 1}
    output_of(WORK, PYTHONHASHSEED=1)
    warm = output_of(WORK, PYTHONHASHSEED=2, **logged)
    assert "built work" in warm
    assert "compiled kernel" not in warm
    assert warm.endswith("False")


@pytest.mark.parametrize("size", [1, 1 << 20])
def test_ctrl_c_ends_an_endless_loop(size):
    script = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = np.zeros({size}, np.int32)
        count = ge.jit(lambda x, end: ge.while_loop(lambda s: (s[0] & 7) != end, lambda s: s + 1, x))
        count(x, 3)
        try:
            print("looping", flush=True)
            count(x, 8)
        except KeyboardInterrupt:
            print(count(x, 5).min())
    """
    with started(script, GE_NUM_THREADS=2) as child:
        assert child.stdout.readline() == "looping\n"
        time.sleep(0.2)  # so that the signal finds native code running
        child.send_signal(signal.SIGINT)
        assert finished(child)[0] == "5\n"


@pytest.mark.parametrize("setting", ["0", "-1", "many", "1.5", "100000"])
def test_a_bad_thread_count(setting, monkeypatch):
    monkeypatch.setenv("GE_NUM_THREADS", setting)
    with pytest.raises(GEError, match="GE_NUM_THREADS"):
        host.thread_count()


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, float("inf")),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, float("inf")),
    ],
)
def test_a_containers_cpu_quota(files, cpus, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert host._cpu_quota(tmp_path) == cpus


def test_a_replaced_pool_has_its_own_thread_count(monkeypatch):
    x = np.arange(1 << 20)
    before = ge.jit(lambda x: x * 3).compile(x)
    monkeypatch.setenv("GE_NUM_THREADS", "1")
    monkeypatch.setattr(pool, "shared", pool.Workers())
    after = ge.jit(lambda x: x * 3).compile(x)
    assert after.executable.pool.threads == 1 and after.executable.pool is not before.executable.pool
    for model in (before, after):
        np.testing.assert_array_equal(model.run([x])[0], x * 3)
