"""Notices a reward that keeps something between calls, which several workers would each keep for themselves."""

from __future__ import annotations

import collections
import functools
import itertools
import random
import sys
import types
from typing import Any

import rlvr_imports

# Of a larger container only the length and so many items are looked at, and of all objects only `OBJECTS`.
ITEMS = 100
OBJECTS = 5000


@functools.cache
def is_own(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None)
    return path is not None and rlvr_imports.is_own(path)


def named(attributes: Any) -> list[Any]:
    return [value for name, value in list(attributes.items()) if not name.startswith("__")]


def look(it: Any) -> tuple[Any, list[Any]]:
    """What can change of an object, and the objects that it holds. Those of installed packages are not entered."""
    kind = type(it)
    if it is None or kind in (bool, int, str, bytes):
        return hash(it), []
    if kind in (float, itertools.count):
        return repr(it), []
    if kind is random.Random:
        return hash(it.getstate()), []
    if issubclass(kind, dict):
        return len(it), list(itertools.islice(dict.values(it), ITEMS))
    if issubclass(kind, (list, tuple, set, collections.deque)):
        return len(it), list(itertools.islice(it, ITEMS))
    if kind is types.CellType:
        return None, [] if it == types.CellType() else [it.cell_contents]
    if kind is types.FunctionType:
        return None, [it.__closure__, it.__defaults__, it.__kwdefaults__, vars(it)] if is_own(it.__module__) else []
    if kind is types.MethodType:
        return None, [it.__self__]
    if kind is functools.partial:
        return None, [it.func, it.args, it.keywords]
    if kind is types.ModuleType:
        return None, named(vars(it)) if is_own(it.__name__) else []
    if issubclass(kind, type):
        return None, named(vars(it)) if is_own(it.__module__) else []
    if kind is types.SimpleNamespace or is_own(kind.__module__):
        return None, [kind, *named(getattr(it, "__dict__", {}))]
    if kind.__module__ == "numpy":
        return hash(it.flat[:ITEMS].tobytes()) if hasattr(it, "flat") else None, []
    return kind, []


def fingerprint(*roots: Any) -> list[Any]:
    """Differs once something that the roots lead to has changed."""
    marks: list[Any] = []
    waiting, seen = collections.deque(roots), {}
    while waiting and len(marks) < OBJECTS:
        it = waiting.popleft()
        try:
            mark, held = look(it)
        except RuntimeError:
            # Another thread is changing it.
            mark, held = object(), []
        marks.append(mark)
        if held and id(it) not in seen:
            seen[id(it)] = it
            waiting.extend(held)
    return marks
