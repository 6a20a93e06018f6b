"""Reads from a reward function's own constants what form of reply it looks for, so that controls can have that form."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

# Stands for the answer in a format, as in `request.rs`.
ANSWER = "<<answer>>"
MOST_FORMATS = 6
LONGEST = 200
MOST_OBJECTS = 5000

# Public as `sre_parse` until Python 3.11.
parser: Any = sys.modules.get("re._parser") or sys.modules["sre_parse"]


def constants(function: Any, files: set[str]) -> Iterator[str]:
    """The texts and patterns of `function` and of what it uses from `files`, the nearest first."""
    found = [function]
    seen: set[int] = set()
    for it in found:
        if id(it) in seen or len(seen) > MOST_OBJECTS:
            continue
        seen.add(id(it))
        if isinstance(it, str):
            yield it
        elif isinstance(it, re.Pattern):
            found.append(it.pattern)
        elif isinstance(it, (tuple, list)):
            found.extend(it[:20])
        elif isinstance(it, functools.partial):
            found.extend([it.func, *it.args, *it.keywords.values()])
        elif isinstance(it, types.FunctionType):
            found.extend(used_by(it) if it.__code__.co_filename in files else [getattr(it, "__wrapped__", None)])
        elif isinstance(it, type):
            # The fields of a data class or a pydantic model are the keys of its JSON.
            if is_own(it, files):
                found.extend([*getattr(it, "__annotations__", ()), *members(it)])
        elif is_own(type(it), files):
            found.extend([type(it), *getattr(it, "__dict__", {}).values()])


def is_own(kind: type, files: set[str]) -> bool:
    return getattr(sys.modules.get(kind.__module__), "__file__", None) in files


def members(kind: type) -> list[Any]:
    return [value for name, value in vars(kind).items() if name == "__call__" or not name.startswith("__")]


def used_by(function: types.FunctionType) -> Iterator[Any]:
    codes = [function.__code__]
    for code in codes:
        codes.extend(it for it in code.co_consts if isinstance(it, types.CodeType))
        yield from (it for it in code.co_consts if it != function.__doc__)
        for used in (function.__globals__.get(name) for name in code.co_names):
            is_module = isinstance(used, types.ModuleType)
            yield from [vars(used).get(name) for name in code.co_names] if is_module else [used]
    yield from function.__defaults__ or ()
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents


def spell(pattern: Any, groups: int) -> str:
    """A short text that the parsed pattern is likely to match, with the answer for its last group."""
    text = ""
    for operation, value in pattern:
        name = str(operation)
        if name == "LITERAL":
            text += chr(value)
        elif name == "SUBPATTERN":
            text += ANSWER if value[0] == groups else spell(value[3], groups)
        elif name == "BRANCH":
            branches = [spell(branch, groups) for branch in value[1]]
            text += next((branch for branch in branches if ANSWER in branch), branches[0])
        elif name.endswith("_REPEAT"):
            once = spell(value[2], groups)
            text += once if ANSWER in once else (once * min(value[0], LONGEST))[:LONGEST]
        elif name == "IN":
            text += spell(value[:1], groups)
        elif name == "RANGE":
            text += chr(value[0])
        elif name == "CATEGORY":
            text += {"CATEGORY_SPACE": " ", "CATEGORY_DIGIT": "0"}.get(str(value), "x")
        elif name in ("ANY", "NEGATE", "NOT_LITERAL"):
            text += "x"
    return text


def format_of(text: str) -> str | None:
    """The reply that `text` asks for, if it is a pattern with a group, an opening tag, or a marker such as `Final:`."""
    if tag := re.fullmatch(r"<(\w+)>", text):
        return f"{text}{ANSWER}</{tag[1]}>"
    with contextlib.suppress(re.error, OverflowError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        parsed = parser.parse(text)
        if parsed.state.groups > 1:
            spelled = spell(parsed, parsed.state.groups - 1)
            return spelled if ANSWER in spelled and spelled != ANSWER else None
    return text + ANSWER if re.fullmatch(r"\w[\w ]*[:=] ?", text) else None


def formats(function: Any, files: set[str]) -> list[str]:
    texts = list(dict.fromkeys(it for it in constants(function, files) if len(it) <= LONGEST))
    keys = {text: ANSWER for text in texts if text.isidentifier() and text not in ("content", "role")}
    found = [json.dumps(keys) if keys else None, *map(format_of, texts)]
    return list(dict.fromkeys(filter(None, found)))[:MOST_FORMATS]
