"""What holds for every call, and for a script's process as a whole."""

import inspect

import pytest

import acl
from tests.acl.scripts import fails, ok, run_script

CALLS = [
    function
    for namespace in (acl, acl.rt, acl.mdl, acl.util)
    for function in vars(namespace).values()
    if hasattr(function, "__wrapped__")
]


@pytest.mark.parametrize("junk", [object(), 2.5, -7, "\0"], ids=["object", "float", "negative", "text"])
def test_junk_arguments_give_a_message_and_never_an_exception(junk, context):
    assert len(CALLS) > 90
    for call in CALLS:
        count = len(inspect.signature(call).parameters)
        is_accepted = not count or (call is acl.rt.create_event and junk == -7)
        for arguments in [[junk] * (count + 1)] + ([] if is_accepted else [[junk] * count]):
            acl.rt.set_device(1)
            before = acl.get_recent_err_msg()
            call(*arguments)
            assert acl.get_recent_err_msg() != before, call
            assert acl.get_recent_err_msg().startswith(f"{call.__name__} failed with 10")


def test_a_failed_call_has_the_form_of_a_successful_one(context):
    dataset = acl.mdl.create_dataset()
    assert acl.mdl.add_dataset_buffer(dataset, 0) == (dataset, 100000)
    assert acl.rt.get_mem_info(9) == (0, 0, 100000)
    assert acl.mdl.get_input_dims(acl.mdl.create_desc(), 0) == ({"name": "", "dimCount": 0, "dims": []}, 100000)
    assert "get_desc" in acl.get_recent_err_msg()
    assert (acl.mdl.get_dataset_buffer(dataset, 0), acl.mdl.get_output_data_type(0, 0)) == (0, -1)


def test_tensor_descriptions():
    desc = acl.create_tensor_desc(1, [2, 5], 0)
    assert (acl.get_tensor_desc_size(desc), acl.get_tensor_desc_type(desc), acl.get_tensor_desc_format(desc)) == (
        20,
        1,
        0,
    )
    fails(acl.get_tensor_desc_dim_v2(desc, 2), 100000, "no axis 2")
    assert [acl.data_type_size(dtype) for dtype in (0, 1, 9, 12, 27, 13)] == [4, 2, 8, 1, 2, 0]


def test_init_and_finalize(tmp_path, monkeypatch):
    config = tmp_path / "acl.json"
    fails(acl.init(str(config)), 100003, "acl.json")
    config.write_text("{}")
    with monkeypatch.context() as patch:
        patch.setenv("GE_SOC_VERSION", "Pentium")
        fails(acl.init(), 100000, "GE_SOC_VERSION")
    fails(acl.rt.malloc(8, 0), 100001, "acl.init")
    ok(acl.init(str(config)))
    fails(acl.init(""), 100002, "already")
    fails(acl.rt.get_device(), 107002, "set_device")
    ok(acl.rt.set_device(0))
    assert (ok(acl.rt.get_device()), ok(acl.rt.get_device_count()), ok(acl.rt.get_run_mode())) == (0, 1, 1)
    pointer, context, stream = ok(acl.rt.malloc(8, 0)), ok(acl.rt.create_context(0)), ok(acl.rt.create_stream())
    ok(acl.rt.reset_device(0))
    fails(acl.rt.get_context(), 107002, "no context")
    ok(acl.finalize())
    fails(acl.finalize(), 100037, "already")
    assert [acl.rt.destroy_context(context), acl.rt.destroy_stream(stream), acl.rt.free(pointer)] == [0, 0, 0]


@pytest.mark.parametrize(("namespace", "name"), [(acl, "media"), (acl, "op"), (acl.mdl, "create_aipp")])
def test_what_is_not_covered_says_so(namespace, name):
    with pytest.raises(AttributeError, match=f"{name} is not provided"):
        getattr(namespace, name)


def test_teardown_from_a_destructor_at_exit():
    script = """
        import os, sys
        import acl

        class Owner:
            def __init__(self):
                context, stream = acl.rt.create_context(0)[0], acl.rt.create_stream()[0]
                pointer = acl.rt.malloc(8, 0)[0]
                acl.rt.memset_async(pointer, 8, 0, 8, stream)
                self.steps = [(acl.rt.synchronize_stream, stream), (acl.rt.destroy_stream, stream)]
                self.steps += [(acl.rt.free, pointer), (acl.rt.destroy_context, context), (acl.rt.reset_device, 0)]

            def __del__(self, write=os.write):
                write(1, b"%r" % [call(argument) for call, argument in self.steps])

        early = Owner()
        os.late, sys.kept = Owner(), list(sys.modules.values())
    """
    assert run_script(script.replace("os.late", "# os.late")) == str([0] * 5)
    assert run_script(script).count("[") == 2  # also once the interpreter has wiped the modules


def test_a_careless_script_exits_cleanly_and_imports_no_compiler(add_om):
    script = """
        import sys, time
        import acl.rt
        from acl import mdl, rt
        from acl.util import start_thread
        from tests.acl.scripts import Net, ok

        class Owner:
            def __del__(self):
                rt.synchronize_stream(self.stream), rt.destroy_stream(self.stream), mdl.unload(self.net.id)
                rt.reset_device(0), acl.finalize(), rt.destroy_context(self.context), acl.util.stop_thread(self.thread)

        def serve(_):
            while True:
                rt.process_report(-1)

        ok(acl.init())
        owner = Owner()
        owner.context, owner.stream = ok(rt.create_context(0)), ok(rt.create_stream())
        net = owner.net = Net.load(sys.argv[1])
        ok(net.execute())
        print([name for name in ("numba", "onnx") if name in sys.modules])

        ok(rt.subscribe_report(ok(start_thread(serve, [])), owner.stream))
        stuck, owner.thread = ok(rt.create_stream()), ok(start_thread(lambda _: time.sleep(999), []))
        ok(rt.subscribe_report(owner.thread, stuck))
        ok(rt.launch_callback(print, [], 1, stuck))
        for _ in range(500):
            ok(mdl.execute_async(net.id, net.inputs, net.outputs, owner.stream))
            ok(rt.launch_callback(len, [], 1, owner.stream))
    """
    assert run_script(script, add_om) == "[]"
