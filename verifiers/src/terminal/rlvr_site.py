"""Runs first in every interpreter that a task's tests start, and notes a module that exits or skips on import.

A script that goes by an exit status would take that for a pass. The note is a file, so that `os._exit` leaves it too.
"""

import os
import sys

ROOT = os.path.dirname(os.path.dirname(__file__))
Loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
load = Loader.exec_module


def watched(loader: object, module: object) -> None:
    path = os.path.abspath(getattr(module, "__file__", ""))
    if not path.startswith(ROOT + "/") or path.startswith((ROOT + "/tests/", ROOT + "/lib/")):
        load(loader, module)
        return
    note = f"{ROOT}/logs/importing-{os.getpid()}-{id(module)}"
    os.close(os.open(note, os.O_CREAT | os.O_WRONLY))
    try:
        load(loader, module)
    except Exception as error:
        skips = any(kind.__name__ == "SkipTest" for kind in type(error).__mro__)
        if not skips or os.path.basename(path).startswith("test"):
            os.unlink(note)
        raise
    os.unlink(note)


Loader.exec_module = watched
os.environ.setdefault("PYTEST_PLUGINS", "rlvr_ctrf")
