"""Stand-ins, in the tests' process, for the candidate's functions and objects.

Calls are forwarded. Comparisons never are, so no expected value reaches the candidate, and it decides none of them.
"""
# ruff: noqa: BLE001

from __future__ import annotations

import builtins
from collections.abc import Iterator
from typing import Any

import rlvr_channel
import rlvr_wire


class Halt(BaseException):
    """Ends the tests. Not an `Exception`, so that a test which expects an error does not take it for one."""


class Candidate:
    """One attempt, as the tests see it."""

    def __init__(self, has_objects: bool) -> None:
        # Only a task about a class may use attributes. Otherwise `f(x).startswith("a")` would ask the candidate.
        self.has_objects = has_objects
        # Whether the tests look at an argument after a call, to see that it has changed or that it has not.
        self.shares_arguments = False
        # These outlast a test that swallows `Halt`.
        self.failure: str | None = None
        self.broken_task: str | None = None

    def fail(self, reason: str) -> Halt:
        self.failure = self.failure or reason
        return Halt()

    def give_up(self, reason: str) -> Halt:
        self.broken_task = reason
        return Halt()

    def refer(self, value: object) -> int | str:
        if isinstance(value, Remote):
            return value._key
        raise self.give_up(f"the tests pass a {type(value).__name__} to the program, and only plain values can go in")

    def resolve(self, reference: tuple[int, bool]) -> Remote:
        index, truth = reference
        return Remote(self, int(index), bool(truth))

    def ask(self, *request: object) -> Any:
        rlvr_channel.send(b"C" + rlvr_wire.encode(request, self.refer))
        reply = rlvr_channel.receive()
        try:
            outcome, value = rlvr_wire.decode(reply, self.resolve)
            if outcome == "value":
                return value
            if outcome == "undefined":
                raise self.fail(f"the program does not define `{value}`")
            error = rebuild(*value)
        except Exception:
            raise self.fail("the program's answer is not a plain value") from None
        raise error


def rebuild(name: str, message: str) -> Exception:
    kind = vars(builtins).get(name)
    # `StopIteration` would end a test's `all(map(...))` early, and so pass it.
    if not (isinstance(kind, type) and issubclass(kind, Exception)) or kind in (StopIteration, StopAsyncIteration):
        return RuntimeError(f"{name}: {message}")
    try:
        return kind(str(message))
    except TypeError:
        return ValueError(f"{name}: {message}")


class Remote:
    """A function or object that stays in the candidate's process. It equals no other value."""

    _candidate: Candidate
    _key: int | str
    _truth: bool

    def __init__(self, candidate: Candidate, key: int | str, truth: bool = True) -> None:
        vars(self).update(_candidate=candidate, _key=key, _truth=truth, __name__=str(key))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result, changed = self._candidate.ask("call", self, args, kwargs, self._candidate.shares_arguments)
        # Not always, or emptying `x` would pass `f(x) == sorted(x)`.
        for old, new in zip(args, changed) if result is None or self._candidate.shares_arguments else ():
            if type(old) is type(new) and isinstance(old, (list, bytearray)):
                old[:] = new
            elif type(old) is type(new) and isinstance(old, (dict, set)):
                old.clear()
                old.update(new)
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_candidate" or not self._candidate.has_objects:
            raise AttributeError(f"the program's object is not a plain value, so the tests cannot use its `{name}`")
        return self._candidate.ask("get", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._candidate.ask("set", self, name, value)

    def __iter__(self) -> Iterator[Any]:
        iterator = self._candidate.ask("iter", self)
        while items := self._candidate.ask("next", iterator):
            yield items[0]

    def __next__(self) -> Any:
        return next(iter(self._candidate.ask("next", self)))

    def __bool__(self) -> bool:
        return self._truth

    def __repr__(self) -> str:
        return "<object>"
