"""Runs `test_*.py` files of a folder, with pytest where it is installed, and writes the reward.

The reward is 1 only once every test was seen to pass, so neither an early exit nor a skip earns it. The exit
status says the same, because a program that a test started could write over the reward.
"""

import ast
import importlib.util
import inspect
import os
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def imported(files: list[Path]) -> Iterator[str]:
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


class Witness:
    """A pytest plugin that keeps the tests which have yet to pass."""

    def __init__(self) -> None:
        self.open = {"collection"}

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.open.add(report.nodeid)

    def pytest_collection_finish(self, session: Any) -> None:
        self.open = self.open - {"collection"} | {item.nodeid for item in session.items}

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" and report.passed:
            self.open.discard(report.nodeid)


def with_pytest(folder: str, files: list[Path]) -> bool:
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    witness = Witness()
    options = ["-x", "-q", "-p", "no:cacheprovider", "-c", os.devnull, "--rootdir", folder, "--confcutdir", folder]
    return importlib.import_module("pytest").main([*options, *map(str, files)], [witness]) == 0 and not witness.open


def cases(file: Path) -> Iterator[Any]:
    sys.path.insert(0, str(file.parent))
    # Another folder may have had a file of this name.
    sys.modules.pop(file.stem, None)
    module = importlib.import_module(file.stem)
    yield unittest.defaultTestLoader.loadTestsFromModule(module)
    for name, value in list(vars(module).items()):
        if name.startswith("test") and inspect.isfunction(value):
            yield unittest.FunctionTestCase(value)
        elif name.startswith("Test") and inspect.isclass(value) and not issubclass(value, unittest.TestCase):
            yield from (unittest.FunctionTestCase(getattr(value(), it)) for it in dir(value) if it.startswith("test"))


def without_pytest(files: list[Path]) -> bool:
    suite = unittest.TestSuite(case for file in files for case in cases(file))
    count, result = suite.countTestCases(), unittest.TestResult()
    suite.run(result)
    for test, trace in (result.errors + result.failures + result.skipped)[:1]:
        print(f"{test.id()}: {(trace.strip() or 'skipped').splitlines()[-1]}")
    return result.testsRun == count > 0 and result.wasSuccessful() and not result.skipped


def main(folder: str, files: list[Path]) -> None:
    sys.path.append(folder)
    # Tests that import nothing of the episode's must never run its code, not even as some library's optional import.
    names = {name.split(".")[0] for name in imported(sorted(Path(folder).rglob("*.py")))}
    if not all(name in sys.modules or importlib.util.find_spec(name) for name in names):
        sys.path.append(os.getcwd())
    passed = with_pytest(folder, files) if importlib.util.find_spec("pytest") else without_pytest(files)
    (Path(folder).parent / "logs/verifier/reward.txt").write_text(str(int(passed)))
    sys.exit(not passed)


if __name__ == "__main__":
    main(sys.argv[1], [*map(Path, sys.argv[2:])])
