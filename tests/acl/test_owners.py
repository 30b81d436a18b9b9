import acl
from ge.acl import contexts, handles, memory
from ge.acl.codes import Code
from tests.acl.scripts import ok


def test_replacing_the_owners_gives_a_new_process_state(context, monkeypatch):
    pointer = ok(acl.rt.malloc(1 << 20, 0))
    before = ok(acl.rt.get_mem_info(0))
    with monkeypatch.context() as patch:
        patch.setattr(contexts, "runtime", contexts.Runtime())
        patch.setattr(handles, "table", handles.HandleTable())
        patch.setattr(memory, "heap", memory.Heap())
        assert acl.finalize() == Code.NOT_INITIALISED
        assert acl.rt.set_context(context) == Code.BAD_PARAMETER
        assert acl.rt.free(pointer) == Code.BAD_RUNTIME_PARAMETER
        ok(acl.rt.set_device(0))
        free, total = ok(acl.rt.get_mem_info(0))
        assert free == total
    assert ok(acl.rt.get_mem_info(0)) == before
    ok(acl.rt.free(pointer))
