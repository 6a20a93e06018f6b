"""Gives pytest the option `--ctrf FILE`, which Harbor's scripts use, where pytest-json-ctrf is not installed."""

import importlib.util
import json
from pathlib import Path
from typing import Any

# A test's parameters count as one test there, which passes if they all do.
statuses: dict[str, str] = {}
IS_INSTALLED = importlib.util.find_spec("ctrf") is not None


def pytest_addoption(parser: Any) -> None:
    if not IS_INSTALLED:
        parser.addoption("--ctrf")


def pytest_runtest_logreport(report: Any) -> None:
    name = report.nodeid.split("[")[0]
    if statuses.get(name, "passed") == "passed":
        statuses[name] = report.outcome


def pytest_sessionfinish(session: Any) -> None:
    if not IS_INSTALLED and (path := session.config.getoption("ctrf")):
        counts = {it: [*statuses.values()].count(it) for it in ("passed", "failed", "skipped", "pending", "other")}
        tests = [{"name": name, "status": status} for name, status in statuses.items()]
        results = {"tool": {"name": "pytest"}, "summary": {"tests": len(tests), **counts}, "tests": tests}
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(json.dumps({"results": results}))
