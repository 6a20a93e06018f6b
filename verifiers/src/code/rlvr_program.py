"""Loads a candidate's source as a module, and runs it as a script on one input.

This shares a process with the candidate, so nothing here is trusted and nothing here knows an expected answer.
"""
# ruff: noqa: BLE001, S102, S110, SIM115

import builtins
import os
import sys

import rlvr_channel


def load(name: str, preludes: list[str], readings: list[str]) -> dict[str, object]:
    """Runs whichever preludes work, and then the first reading of the response that is valid Python."""
    # The interpreter started without `site`, which is what usually defines these.
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    sys.argv = ["solution.py"]
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = "solution.py"
    for prelude in preludes:
        try:
            exec(prelude, vars(module))
        except Exception:
            pass
    for reading in readings[:-1]:
        try:
            compile(reading, "<string>", "exec")
            break
        except SyntaxError:
            pass
    else:
        reading = readings[-1]
    exec(reading, vars(module))
    return vars(module)


def main() -> None:
    preludes, readings = rlvr_channel.receive_texts(), rlvr_channel.receive_texts()
    # A real file, because fast readers ask for the size of their input.
    with open("input.txt", "wb") as file:
        file.write(rlvr_channel.receive())
    os.dup2(os.open("input.txt", os.O_RDONLY), 0)
    os.dup2(rlvr_channel.outgoing, 1)
    sys.stdin = open(0, encoding="utf-8", closefd=False)
    sys.stdout = open(1, "w", encoding="utf-8", closefd=False)
    load("__main__", preludes, readings)
