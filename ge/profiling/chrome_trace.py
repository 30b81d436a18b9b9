"""A profile in the JSON object form of the Trace Event Format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

Event: TypeAlias = dict[str, Any]

# Perfetto takes a thread whose id is 0 for the idle task, and one whose id is its process's for the main thread.
_CHIP, _HOST, _HOST_THREAD, _FIRST_STREAM = 1, 2, 10, 100
_PLACE = ("name", "start_us", "us", "stream", "waits")  # what an event says by its own fields


def build(profile: Mapping[str, Any]) -> dict[str, Any]:
    events = [*_chip(profile["estimated"]), *_host(profile["measured"], profile["memory"]["live"])]
    notes = {"model": profile["name"], "estimate": " ".join(profile["estimated"]["caveats"])}
    return {"traceEvents": events, "displayTimeUnit": "ns", "otherData": notes}


def _nanoseconds(task: Mapping[str, Any]) -> tuple[int, int]:
    """A task's start and end. Viewers round a start and a length to nanoseconds apart, which could overlap tasks."""
    return round(task["start_us"] * 1e3), round((task["start_us"] + task["us"]) * 1e3)


def _naming(what: str, pid: int, tid: int, name: str) -> Event:
    return {"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _slice(task: Mapping[str, Any], category: str, pid: int, tid: int) -> Event:
    start, end = _nanoseconds(task)
    details = {key: item for key, item in task.items() if key not in _PLACE and item is not None}
    place = {"pid": pid, "tid": tid, "ts": start / 1e3, "dur": (end - start) / 1e3}
    return {"ph": "X", "name": task["name"], "cat": category, **place, "args": details}


def _chip(chip: Mapping[str, Any]) -> Iterator[Event]:
    tasks = chip["tasks"]
    yield _naming("process", _CHIP, 0, f"{chip['soc']['name']} (estimated, not measured)")
    for stream in range(chip["streams"]):
        yield _naming("thread", _CHIP, _FIRST_STREAM + stream, f"stream {stream}")
    yield from (_slice(task, "estimated", _CHIP, _FIRST_STREAM + task["stream"]) for task in tasks if task["runs"])
    waits = ((tasks[k], task) for task in tasks for k in task["waits"] if task["runs"] and tasks[k]["runs"])
    for number, (earlier, later) in enumerate(waits, 1):
        # Each end of a flow binds to the slice around it, so it lies just inside.
        flow = {"name": "event", "cat": "estimated", "id": number, "pid": _CHIP}
        recorded, awaited = _nanoseconds(earlier)[1] - 1, _nanoseconds(later)[0] + 1
        yield {"ph": "s", **flow, "tid": _FIRST_STREAM + earlier["stream"], "ts": recorded / 1e3}
        yield {"ph": "f", "bp": "e", **flow, "tid": _FIRST_STREAM + later["stream"], "ts": awaited / 1e3}


def _host(host: Mapping[str, Any], live: list[int]) -> Iterator[Event]:
    yield _naming("process", _HOST, 0, "Host CPU (measured)")
    yield _naming("thread", _HOST, _HOST_THREAD, "tasks, one at a time")
    counter = {"ph": "C", "name": "live workspace", "cat": "measured", "pid": _HOST, "tid": _HOST_THREAD}
    for task, nbytes in zip(host["tasks"], live, strict=True):
        if task["runs"]:
            yield (event := _slice(task, "measured", _HOST, _HOST_THREAD))
            yield {**counter, "ts": event["ts"], "args": {"bytes": nbytes}}
    yield {**counter, "ts": round(host["stepped_us"], 3), "args": {"bytes": 0}}
