"""Runs tasks' tests, one attempt after another, in a process that never runs a candidate's code.

It sends `C` and a request for the candidate, or `V` and a report in JSON, which ends the attempt.
"""
# ruff: noqa: BLE001, S102, SIM115, SIM905

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib
import json
import os
import random
import re
import sys
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import rlvr_channel
from rlvr_remote import Candidate, Halt, Remote

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

RUNNER = r"(unittest|pytest)\.main\(|unittest\.TextTestRunner\("
PURE = {name: vars(builtins)[name] for name in "abs all any bool float int len max min pow round set str sum".split()}
PREPARATION = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign, ast.AugAssign)
USUAL_IMPORTS = [
    "from collections import Counter, OrderedDict, defaultdict, deque",
    "from copy import deepcopy",
    "from decimal import Decimal",
    "from fractions import Fraction",
    "from math import inf, isclose",
]


class BrokenTask(Exception):
    pass


def evaluate(source: str, *scopes: dict[str, Any]) -> Any:
    """The tests' `eval`. Its text may be the candidate's, so it takes formulas only."""
    tree = ast.parse(source.strip(), mode="eval")
    if any(isinstance(node, (ast.Attribute, ast.Lambda, ast.comprehension)) for node in ast.walk(tree)):
        raise ValueError("`eval` in tests takes only literals, operators and simple calls")
    given = {name: value for scope in scopes for name, value in scope.items()}
    return eval(compile(tree, "<eval>", "eval"), {**given, "__builtins__": dict(PURE)})


class Fallback(dict[str, Any]):
    """The tests' builtins, and what they use without defining it, since MBPP runs them after the solution."""

    def __init__(self, candidate: Candidate, wanted: set[str], reference: str) -> None:
        super().__init__(vars(builtins), eval=evaluate, exec=self.refuse_exec)
        self.candidate, self.wanted, self.reference = candidate, wanted, reference
        # What the tests call to build an expected value. The candidate must not be the one to answer.
        self.expectations: set[str] = set()

    def refuse_exec(self, *_: object) -> None:
        raise self.candidate.give_up("the tests call `exec`, which could run the program's text beside the answers")

    def __missing__(self, name: str) -> Any:
        imported: dict[str, Any] = {}
        for line in [*USUAL_IMPORTS, *re.findall(r"^(?:import|from) .*", self.reference, re.MULTILINE)]:
            with contextlib.suppress(Exception):
                exec(line, imported)
        if name in imported:
            self[name] = imported[name]
        elif name not in self.wanted:
            try:
                self[name] = importlib.import_module(name)
            except ImportError:
                raise KeyError(name) from None
        elif name in self.expectations:
            raise self.candidate.give_up(f"the tests get an expected value from `{name}`, which they do not define")
        else:
            self[name] = Remote(self.candidate, name)
        return self[name]


def called(node: ast.AST) -> set[str]:
    return {call.func.id for call in ast.walk(node) if isinstance(call, ast.Call) and isinstance(call.func, ast.Name)}


def expectations(tree: ast.AST, entry: str) -> Iterator[str]:
    """The functions called on the other side of a comparison with the entry's result."""
    for node in ast.walk(tree):
        sides = [called(side) for side in (node.left, *node.comparators)] if isinstance(node, ast.Compare) else []
        if any(entry in side for side in sides):
            yield from (name for side in sides if entry not in side for name in side)


def checks_an_argument(tree: ast.AST, entry: str) -> bool:
    """Whether a variable that is passed to the program is also asserted to equal something, as in `x == [3, 1]`."""
    passed, compared = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in (entry, "candidate"):
            passed |= {argument.id for argument in node.args if isinstance(argument, ast.Name)}
        elif isinstance(node, ast.Assert) and isinstance(node.test, ast.Compare) and not called(node.test):
            compared.add(getattr(node.test.left, "id", None))
    return not passed.isdisjoint(compared)


def asserts_something(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return bool(
            re.search("assert|check|raises|test|^debug$", getattr(node.func, "id", getattr(node.func, "attr", "")))
        )
    return isinstance(node, ast.Raise) or (isinstance(node, ast.Assert) and not is_trivial(node))


def is_trivial(node: ast.Assert) -> bool:
    return isinstance(node.test, ast.Constant) and bool(node.test.value)


def is_case(statement: ast.stmt) -> bool:
    """`assert True` and `print(...)` must not earn a share of the reward."""
    return not isinstance(statement, PREPARATION) and any(map(asserts_something, ast.walk(statement)))


def with_calls(source: str, everything: str) -> str:
    """Adds a call for each test that is only defined, as pytest and unittest would find and run it."""
    calls = []
    for node in ast.parse(source).body:
        if is_test(node) and len(re.findall(rf"\b{node.name}\b", everything)) == 1 and not node.args.args:
            calls.append(f"{node.name}()")
        elif isinstance(node, ast.ClassDef):
            is_unittest = any(ast.unparse(base).endswith("TestCase") for base in node.bases)
            call = "{}({!r}).debug()" if is_unittest else "{}().{}()"
            if is_unittest or node.name.startswith("Test"):
                calls += [call.format(node.name, method.name) for method in node.body if is_test(method)]
    return "\n".join([source, *calls])


def is_test(node: ast.stmt) -> TypeGuard[ast.FunctionDef]:
    return isinstance(node, ast.FunctionDef) and node.name.startswith("test")


def as_script(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that run in a script, less those that start a test runner, whose result nothing would read."""
    for node in body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            yield from as_script(node.body)
        elif not (isinstance(node, ast.Expr) and re.match(RUNNER, ast.unparse(node))):
            yield node


class Tests:
    """One run of a task's tests."""

    def __init__(self, partial: str, entry: str, reference: str, stub: str, setup: str, *tests: str) -> None:
        self.partial, self.entry, self.stub, self.setup, self.tests = bool(partial), entry, stub, setup, tests
        self.labels: list[str] = []
        self.passed = 0
        self.failure: str | None = None
        text = "\n".join([setup, *tests])
        # With a stub, the helpers that the tests call are the task's own, and only the entry is the candidate's.
        wanted = set() if stub else set(re.findall(r"(?<![\w.])(\w+)\s*\(", text))
        wanted -= {*re.findall(r"\b(?:def|class)\s+(\w+)", text), *vars(builtins)}
        classes = re.findall(r"^class\s+(\w+)", reference + "\n" + stub, re.MULTILINE)
        if not reference and not stub:
            classes = [name for name in wanted if re.fullmatch("[A-Z][A-Za-z]*", name)]
        self.candidate = Candidate(has_objects=not (wanted | {entry}).isdisjoint(classes))
        self.fallback = Fallback(self.candidate, wanted, reference)
        self.names: dict[str, Any] = {"__name__": "tests", "__builtins__": self.fallback, "__case__": self.case}

    @contextlib.contextmanager
    def case(self, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note(f"`{self.labels[index]}`", error)
            if not self.partial:
                raise Halt from None
        else:
            if self.candidate.failure:
                raise Halt
            self.passed += 1

    def note(self, what: str, error: BaseException) -> None:
        how = "failed" if isinstance(error, AssertionError) else f"raised {type(error).__name__}: {error}"
        self.failure = self.failure or f"{what} {how}"

    def mark_cases(self, body: list[ast.stmt], source: str) -> None:
        lines = source.split("\n")
        for at, statement in enumerate(body):
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Compare):
                statement = ast.copy_location(ast.Assert(statement.value, None), statement)
            if is_case(statement):
                wrapper: Any = ast.parse(f"with __case__({len(self.labels)}): pass").body[0]
                wrapper.body = [statement]
                body[at] = wrapper
                label = lines[statement.lineno - 1].strip()
                self.labels.append(label if len(label) <= 160 else label[:160] + "...")

    def prepare(self) -> list[Any]:
        trees = [ast.parse(self.setup)]
        for source in self.tests:
            source = with_calls(source, "\n".join(self.tests)) if "def test" in source else source
            tree = ast.parse(source)
            if "main" in source or "Runner" in source:
                tree.body = list(as_script(tree.body))
            if self.fallback.wanted - {self.entry}:
                self.fallback.expectations.update(expectations(tree, self.entry))
            if re.search(r"assert \w+ *==", source) and checks_an_argument(tree, self.entry):
                self.candidate.shares_arguments = True
            checks = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "check"]
            if checks and len(self.tests) == 1 and len(checks[-1].args.args) == 1:
                self.mark_cases(checks[-1].body, source)
                # Some copies of HumanEval end in the call, and the original does not.
                tree.body = [n for n in tree.body if not (isinstance(n, ast.Expr) and ast.unparse(n)[:6] == "check(")]
                tree.body += ast.parse(f"check({self.entry})").body
            else:
                self.mark_cases(tree.body, source)
            trees.append(tree)
        if not self.labels:
            raise BrokenTask("the tests assert nothing")
        exec(self.stub, self.names)
        self.names[self.entry] = Remote(self.candidate, self.entry)
        return [compile(tree, "<tests>", "exec") for tree in trees]

    def run(self) -> dict[str, Any]:
        try:
            pieces = self.prepare()
        except (Exception, Halt) as error:
            reason = f"the tests do not load: {type(error).__name__}: {error}"
            return {"broken": str(error) if isinstance(error, BrokenTask) else reason}
        try:
            for piece in pieces:
                exec(piece, self.names)
        except Halt:
            pass
        except BaseException as error:
            self.note("the tests", error)
        failure = self.failure or self.candidate.failure
        return {"broken": self.candidate.broken_task, "failure": failure, "passed": self.passed, "of": len(self.labels)}


def main() -> None:
    warnings.simplefilter("ignore")
    # The log would otherwise grow from one attempt to the next.
    sys.stdout = sys.stderr = open(os.devnull, "w")
    while True:
        tests = Tests(*rlvr_channel.receive_texts())
        # Tests that draw their inputs draw the same ones for every attempt.
        random.seed(0)
        report = {key: value[:400] if isinstance(value, str) else value for key, value in tests.run().items()}
        rlvr_channel.send(b"V" + json.dumps(report, ensure_ascii=False).encode(errors="replace"))
