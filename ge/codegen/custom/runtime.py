"""What Numba's code expects of its runtime library, as LLVM IR over the C library. Custom ops are linked with it.

An allocation starts with Numba's header: a reference count, a destructor, its argument, the data and their size. An
op runs on one thread and keeps nothing, so counts need not be atomic.

Numba's code releases nothing when it raises. So each block of memory is in a ring (a circular linked list) that
belongs to the call, and `with_cleanup` frees what is left in it.
"""

from __future__ import annotations

import re

from ge.codegen.custom.code import ENTRY

_MEMORY = """
declare ptr @malloc(i64)
declare ptr @realloc(ptr, i64)
declare void @free(ptr)
declare ptr @call_ring()  ; `with_cleanup` puts a parameter in its place

; A block starts with the addresses of the next one and of the one before.
define ptr @enlist(ptr %block) {
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %none, label %link
link:
  %head = call ptr @call_ring()
  %next = load ptr, ptr %head
  store ptr %next, ptr %block
  %back = getelementptr ptr, ptr %block, i64 1
  store ptr %head, ptr %back
  store ptr %block, ptr %head
  %next_back = getelementptr ptr, ptr %next, i64 1
  store ptr %block, ptr %next_back
  %data = getelementptr ptr, ptr %block, i64 2
  ret ptr %data
none:
  ret ptr null
}

define ptr @delist(ptr %data) {
  %is_null = icmp eq ptr %data, null
  br i1 %is_null, label %none, label %unlink
unlink:
  %block = getelementptr ptr, ptr %data, i64 -2
  %back = getelementptr ptr, ptr %data, i64 -1
  %next = load ptr, ptr %block
  %before = load ptr, ptr %back
  store ptr %next, ptr %before
  %next_back = getelementptr ptr, ptr %next, i64 1
  store ptr %before, ptr %next_back
  ret ptr %block
none:
  ret ptr null
}

define ptr @listed_malloc(i64 %size) {
  %room = call i64 @llvm.uadd.sat.i64(i64 %size, i64 16)
  %block = call ptr @malloc(i64 %room)
  %data = call ptr @enlist(ptr %block)
  ret ptr %data
}

define ptr @listed_realloc(ptr %old, i64 %size) {
  %room = call i64 @llvm.uadd.sat.i64(i64 %size, i64 16)
  %before = call ptr @delist(ptr %old)
  %after = call ptr @realloc(ptr %before, i64 %room)
  %failed = icmp eq ptr %after, null
  %block = select i1 %failed, ptr %before, ptr %after
  %data = call ptr @enlist(ptr %block)
  %result = select i1 %failed, ptr null, ptr %data
  ret ptr %result
}

define void @listed_free(ptr %data) {
  %block = call ptr @delist(ptr %data)
  call void @free(ptr %block)
  ret void
}

%header = type { i64, ptr, ptr, ptr, i64, ptr }  ; the last field is separately allocated data, if any

define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) {
  %room = call i64 @llvm.uadd.sat.i64(i64 %size, i64 112)
  %info = call ptr @listed_malloc(i64 %room)
  %failed = icmp eq ptr %info, null
  br i1 %failed, label %done, label %fill
fill:
  %beyond = getelementptr i8, ptr %info, i64 111
  %data = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  %a = insertvalue %header { i64 1, ptr null, ptr null, ptr null, i64 0, ptr null }, ptr %data, 3
  %b = insertvalue %header %a, i64 %size, 4
  store %header %b, ptr %info
  br label %done
done:
  ret ptr %info
}

define ptr @NRT_MemInfo_alloc(i64 %size) {
  %info = call ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 64)
  ret ptr %info
}

define ptr @NRT_MemInfo_alloc_dtor(i64 %size, ptr %destructor) {
  %info = call ptr @NRT_MemInfo_alloc(i64 %size)
  %failed = icmp eq ptr %info, null
  br i1 %failed, label %done, label %fill
fill:
  %field = getelementptr %header, ptr %info, i32 0, i32 1
  store ptr %destructor, ptr %field
  br label %done
done:
  ret ptr %info
}

define ptr @NRT_MemInfo_varsize_realloc(ptr %info, i64 %size) {
  %external = getelementptr %header, ptr %info, i32 0, i32 5
  %old = load ptr, ptr %external
  %room = call i64 @llvm.umax.i64(i64 %size, i64 1)
  %data = call ptr @listed_realloc(ptr %old, i64 %room)
  %failed = icmp eq ptr %data, null
  br i1 %failed, label %done, label %fill
fill:
  store ptr %data, ptr %external
  %field = getelementptr %header, ptr %info, i32 0, i32 3
  store ptr %data, ptr %field
  br label %done
done:
  ret ptr %data
}

; A set moves its entries from the old data to the new, and then frees the old itself.
define ptr @NRT_MemInfo_varsize_alloc(ptr %info, i64 %size) {
  %external = getelementptr %header, ptr %info, i32 0, i32 5
  store ptr null, ptr %external
  %data = call ptr @NRT_MemInfo_varsize_realloc(ptr %info, i64 %size)
  ret ptr %data
}

define void @NRT_MemInfo_varsize_free(ptr %info, ptr %data) {
  %external = getelementptr %header, ptr %info, i32 0, i32 5
  %own = load ptr, ptr %external
  %is_own = icmp eq ptr %own, %data
  %left = select i1 %is_own, ptr null, ptr %own
  store ptr %left, ptr %external
  call void @listed_free(ptr %data)
  ret void
}

define ptr @NRT_MemInfo_new_varsize_dtor(i64 %size, ptr %destructor) {
  %info = call ptr @NRT_MemInfo_alloc_dtor(i64 0, ptr %destructor)
  %failed = icmp eq ptr %info, null
  br i1 %failed, label %none, label %grow
grow:
  %data = call ptr @NRT_MemInfo_varsize_realloc(ptr %info, i64 %size)
  %is_empty = icmp eq ptr %data, null
  br i1 %is_empty, label %none, label %done
none:
  call void @listed_free(ptr %info)
  ret ptr null
done:
  ret ptr %info
}

define ptr @NRT_MemInfo_new_varsize(i64 %size) {
  %info = call ptr @NRT_MemInfo_new_varsize_dtor(i64 %size, ptr null)
  ret ptr %info
}

define void @NRT_MemInfo_call_dtor(ptr %info) noinline {
  %fields = load %header, ptr %info
  %destructor = extractvalue %header %fields, 1
  %is_plain = icmp eq ptr %destructor, null
  br i1 %is_plain, label %release, label %destroy
destroy:
  %data = extractvalue %header %fields, 3
  %size = extractvalue %header %fields, 4
  call void %destructor(ptr %data, i64 %size, ptr null)
  br label %release
release:
  %external = extractvalue %header %fields, 5
  call void @listed_free(ptr %external)
  call void @listed_free(ptr %info)
  ret void
}

; Inputs and outputs have no header, so once these are inlined, views of them cost nothing.
define void @NRT_incref(ptr %info) {
  %is_borrowed = icmp eq ptr %info, null
  br i1 %is_borrowed, label %done, label %count
count:
  %old = load i64, ptr %info
  %new = add i64 %old, 1
  store i64 %new, ptr %info
  br label %done
done:
  ret void
}

define void @NRT_decref(ptr %info) {
  %is_borrowed = icmp eq ptr %info, null
  br i1 %is_borrowed, label %done, label %count
count:
  %old = load i64, ptr %info
  %new = sub i64 %old, 1
  store i64 %new, ptr %info
  %is_last = icmp eq i64 %new, 0
  br i1 %is_last, label %release, label %done
release:
  call void @NRT_MemInfo_call_dtor(ptr %info)
  br label %done
done:
  ret void
}

define ptr @NRT_Allocate(i64 %size) {
  %data = call ptr @listed_malloc(i64 %size)
  ret ptr %data
}

define void @NRT_Free(ptr %data) {
  call void @listed_free(ptr %data)
  ret void
}
"""

# Numba's names for functions of the C library, with their parameters. T is the float type.
_MATHS = {
    "gamma": ("tgamma", "T"),
    "nextafter": ("nextafter", "T T"),
    "ldexp": ("ldexp", "T i32"),
    "frexp": ("frexp", "T ptr"),
}


def _maths(real: str, suffix: str) -> str:
    functions = []
    for name, (function, kinds) in _MATHS.items():
        listed = ", ".join(f"{kind} %x{k}" for k, kind in enumerate(kinds.replace("T", real).split()))
        functions.append(f"""
            declare {real} @{function}{suffix}({listed})
            define {real} @numba_{name}{suffix}({listed}) {{
              %y = call {real} @{function}{suffix}({listed})
              ret {real} %y
            }}""")
    # In place of llvm.powi, which would call a function that only a C compiler's own library has.
    functions.append(f"""
        define {real} @powi.{real}({real} %x, i32 %count) {{
          %exponent = sitofp i32 %count to {real}
          %y = call {real} @llvm.pow({real} %x, {real} %exponent)
          ret {real} %y
        }}""")
    return "".join(functions)


TEXT = _MEMORY + _maths("double", "") + _maths("float", "f")

_RELEASING_ENTRY = f"""
define i64 @{ENTRY}(ptr %words) {{
start:
  %ring = alloca [2 x ptr]
  store ptr %ring, ptr %ring
  %status = call i64 @{ENTRY}.loops(ptr %ring, ptr %words)
  %first = load ptr, ptr %ring
  br label %test
test:
  %block = phi ptr [%first, %start], [%next, %release]
  %is_done = icmp eq ptr %block, %ring
  br i1 %is_done, label %done, label %release
release:
  %next = load ptr, ptr %block
  call void @free(ptr %block)
  br label %test
done:
  ret i64 %status
}}
"""
_NAME = r'@(?:"[^"\n]+"|[-\w.$]+)'
_DEFINITION = re.compile(rf"^define [^@\n]*({_NAME})\(.*?^}}", re.MULTILINE | re.DOTALL)
_CALLEE = re.compile(rf"({_NAME})\((\))?")  # in a call or a definition


def with_cleanup(text: str) -> str:
    """The module `text`, whose `ENTRY` now frees all that it allocates, however it ends.

    Each function that allocates gets the ring as a further parameter, since threads could not share a global one.
    """
    callees = {match[1]: {name for name, _ in _CALLEE.findall(match[0])} for match in _DEFINITION.finditer(text)}
    allocating = {"@call_ring"}
    while found := {name for name, called in callees.items() if called & allocating} - allocating:
        allocating |= found
    if f"@{ENTRY}" not in allocating:
        return text

    def with_ring(match: re.Match[str]) -> str:
        return f"{match[1]}(ptr %call.ring{match[2] or ', '}" if match[1] in allocating else match[0]

    text = text.replace("call ptr @call_ring()", "getelementptr i8, ptr %call.ring, i64 0")
    text = _DEFINITION.sub(lambda definition: _CALLEE.sub(with_ring, definition[0]), text)
    return text.replace(f"@{ENTRY}(", f"@{ENTRY}.loops(") + _RELEASING_ENTRY
