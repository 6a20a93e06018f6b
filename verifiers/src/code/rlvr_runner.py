"""Loads a candidate and answers the tests' calls to it.

This shares a process with the candidate, so nothing here is trusted and nothing here knows an expected answer.
"""
# ruff: noqa: BLE001

import rlvr_channel
import rlvr_program
import rlvr_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Objects that are not plain stay here, and the tests get their index.
objects: "list[Any]" = []
names: "dict[str, Any]" = {}


class Undefined(BaseException):
    pass


def refer(value: object) -> tuple[int, bool]:
    objects.append(value)
    return len(objects) - 1, bool(value)


def resolve(key: "int | str") -> "Any":
    if isinstance(key, int):
        return objects[key]
    if key in names:
        return names[key]
    if hasattr(names.get("Solution"), key):
        return getattr(names["Solution"](), key)
    raise Undefined(key)


def perform(action: str, target: "Any", *rest: "Any") -> "Any":
    if action == "call":
        args, kwargs, shared = rest
        result = target(*args, **kwargs)
        # A function that returns nothing may have done its work in its arguments.
        watched = args if shared or result is None else ()
        return result, [arg if type(arg) in (list, dict, set, bytearray) else None for arg in watched]
    if action == "next":
        for item in target:
            return [item]
        return []
    actions: dict[str, Any] = {"get": getattr, "set": setattr, "iter": iter}
    return actions[action](target, *rest)


def answer(request: bytes) -> bytes:
    try:
        return rlvr_wire.encode(("value", perform(*rlvr_wire.decode(request, resolve))), refer)
    except Undefined as name:
        return rlvr_wire.encode(("undefined", str(name)), refer)
    except Exception as error:
        base = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        return rlvr_wire.encode(("raised", (base.__name__, str(error)[:200])), refer)


def main() -> None:
    global names
    try:
        # Not `__main__`, so that a demonstration under the usual guard does not run.
        names = rlvr_program.load("solution", rlvr_channel.receive_texts(), rlvr_channel.receive_texts())
    except Exception as error:
        rlvr_channel.send(f"{type(error).__name__}: {error}"[:200].encode(errors="replace"))
        return
    rlvr_channel.send(b"")
    while True:
        rlvr_channel.send(answer(rlvr_channel.receive()))
