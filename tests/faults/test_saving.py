"""Saving a model and its external weights over an older one, when the disk fills or the process is killed."""

import contextlib
import os
import resource

import numpy as np
import pytest

import ge
from ge.errors import ModelFileError
from tests.device.runtime.processes import output_of
from tests.model.saved import WEIGHT, linear_graph

X = np.eye(20, dtype=np.float32)


@contextlib.contextmanager
def room_for(nbytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def weight_in(path):
    return ge.load(path).run([X])[0]


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("room", [0, 500, 4096])
def test_a_full_disk_leaves_the_old_model(tmp_path, is_external, room):
    old, new = (ge.compile(linear_graph(w), external_weight=is_external) for w in (WEIGHT, -WEIGHT))
    old.save(path := tmp_path / "m.om")
    with pytest.raises(ModelFileError, match=r"cannot write .*File too large"), room_for(room):
        new.save(path)
    np.testing.assert_array_equal(weight_in(path), WEIGHT)
    assert not list(tmp_path.rglob(".*"))
    assert len({file.stat().st_size for file in tmp_path.glob("weight/*")}) == is_external
    new.save(path)
    np.testing.assert_array_equal(weight_in(path), -WEIGHT)


@pytest.mark.parametrize("has_unnamed_files", [False, True])
def test_a_kill_at_any_step_leaves_the_old_model_or_the_new(tmp_path, has_unnamed_files):
    for name, weight in (("old", WEIGHT), ("new", -WEIGHT)):
        (tmp_path / name).mkdir()
        ge.compile(linear_graph(weight), external_weight=True).save(tmp_path / name / "m.om")
    script = f"""
        import itertools, shutil
        os.chdir({str(tmp_path)!r})
        if not {has_unnamed_files}:
            vars(os).pop("O_TMPFILE", None)
        model, calls = ge.load("new/m.om"), itertools.count()
        WRITES = {{"open", "writelines", "flush", "fsync", "link", "replace", "unlink"}}

        def kill(frame, event, function):
            if event == "c_return" and function.__name__ in WRITES and next(calls) == step:
                os.kill(os.getpid(), 9)

        for step in itertools.count():
            shutil.copytree("old", str(step))
            if (child := os.fork()) == 0:
                sys.setprofile(kill)
                model.save(f"{{step}}/m.om")
                os._exit(0)
            if os.waitpid(child, 0)[1] != 9:
                break
        print(step)
    """
    paths = [tmp_path / str(step) / "m.om" for step in range(int(output_of(script)))]
    found = [weight_in(path) for path in paths]
    is_new = [np.array_equal(weight, -WEIGHT) for weight in found]
    assert is_new == sorted(is_new)
    assert 10 < is_new.index(True) == sum(np.array_equal(weight, WEIGHT) for weight in found)
    model = ge.load(tmp_path / "new/m.om")
    for path in paths:
        model.save(path)
        np.testing.assert_array_equal(weight_in(path), -WEIGHT)
        assert not any(os.path.getsize(left) for left in path.parent.rglob(".*"))
