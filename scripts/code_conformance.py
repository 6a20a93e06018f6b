#!/usr/bin/env python3
"""Grades the reference solutions of HumanEval and MBPP with `rlvr grade`, and measures what a sample costs.

    python scripts/code_conformance.py DATA --rlvr target/release/rlvr

DATA holds humaneval/HumanEval.jsonl.gz and mbpp/sanitized-mbpp.json as published. The exit status is 1 if a
reference solution is scored as wrong, too few pass, a wrong answer passes, or a sample costs too much.
"""

from __future__ import annotations

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MAX_RATIO = 4.0
BATCH = 150
Row = dict[str, Any]


def grade(rlvr: str, python: str, rows: list[Row]) -> tuple[list[Row], float]:
    """The verdicts, and the seconds that one worker took over them, starting up included."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.jsonl")
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [rlvr, "grade", "--env", "code", str(file)]
        command += ["--set", "sandbox.workers=1", "--set", f"sandbox.python={python}"]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
    verdicts = [json.loads(line) for line in done.stdout.splitlines()]
    if len(verdicts) != len(rows):
        sys.exit(f"{rlvr} gave {len(verdicts)} verdicts for {len(rows)} rows:\n{done.stderr}")
    return verdicts, seconds


def bare_start(python: str, count: int = 20) -> float:
    start = time.perf_counter()
    for _ in range(count):
        subprocess.run([python, "-c", "pass"], check=True)
    return (time.perf_counter() - start) / count


def check(rlvr: str, python: str, name: str, rows: list[Row], responses: list[str], needed: int | None) -> bool:
    """With `needed`, that many must pass and the rest be ungradable. Without, none may pass."""
    rows = [{**row, "response": response} for row, response in zip(rows, responses)]
    verdicts: list[Row] = []
    seconds = bare = 0.0
    # Taking turns keeps a change in the machine's speed out of the ratio.
    for at in range(0, len(rows), BATCH):
        batch = rows[at : at + BATCH]
        before = bare_start(python)
        graded, took = grade(rlvr, python, batch)
        verdicts += graded
        seconds += took
        bare += len(batch) * (before + bare_start(python)) / 2
    passed = sum(bool(verdict["passed"]) for verdict in verdicts)
    ungradable = sum(verdict["outcome"] == "ungradable" for verdict in verdicts)
    failed = len(rows) - passed - ungradable
    print(
        f"{name}: {passed} passed, {failed} failed, {ungradable} ungradable; {1000 * seconds / len(rows):.1f} ms a "
        f"sample, {seconds / bare:.2f} times a bare start of {1000 * bare / len(rows):.1f} ms"
    )
    for row, verdict in zip(rows, verdicts):
        if verdict["outcome"] == "ungradable" or bool(verdict["passed"]) != (needed is not None):
            print(f"  {row['task_id']}: {verdict['outcome']}: {verdict['reason']}")
    if needed is None:
        return passed == 0
    return passed >= needed and failed == 0 and seconds / bare <= MAX_RATIO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rlvr", default="rlvr", help="the binary")
    parser.add_argument("--python", default="python3", help="the interpreter that runs the solutions")
    args = parser.parse_args()
    python = subprocess.check_output([args.python, "-c", "import sys; print(sys.executable)"], text=True).strip()
    with gzip.open(args.data / "humaneval/HumanEval.jsonl.gz", "rt", encoding="utf-8") as file:
        humaneval = [json.loads(line) for line in file]
    mbpp = json.loads((args.data / "mbpp/sanitized-mbpp.json").read_text(encoding="utf-8"))
    whole = [f"```python\n{row['prompt']}{row['canonical_solution']}\n```" for row in humaneval]
    checks = [
        ("HumanEval, whole functions", humaneval, whole, 164),
        ("HumanEval, bodies", humaneval, [row["canonical_solution"] for row in humaneval], 164),
        ("MBPP", mbpp, [f"```python\n{row['code']}\n```" for row in mbpp], 420),
        ("HumanEval, empty bodies", humaneval, ["    pass\n"] * len(humaneval), None),
    ]
    print(f"interpreter: {python}")
    results = [check(args.rlvr, python, *arguments) for arguments in checks]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
