#!/usr/bin/env python3
"""Kills a run at random moments, resumes it on one and on two threads, and compares it with an unbroken run.

The tokens, log-probs, SFT rows and the final checkpoint must be the same bytes, and `rlvr verify` must pass.
Options that this script does not know, such as `--set steps=6`, go to `rlvr train`.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def outcome(run: Path) -> dict[str, object]:
    files = [run / "sft.jsonl", *sorted((run / "checkpoints" / "latest").iterdir())]
    found: dict[str, object] = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    for file in sorted((run / "trajectories").glob("step-*.jsonl")):
        found[file.name] = [json.loads(line)["segments"] for line in file.read_bytes().splitlines()]
    found["metrics.jsonl"] = [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_bytes().splitlines()]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("config")
    parser.add_argument("--rlvr", default="target/release/rlvr")
    parser.add_argument("--kills", type=int, default=10, help="the most kills")
    parser.add_argument("--span", type=float, default=0.5, help="the longest life, as a share of the unbroken run's")
    args, options = parser.parse_known_args()
    rng = random.Random(0)

    with tempfile.TemporaryDirectory() as scratch:
        unbroken, killed = Path(scratch, "unbroken"), Path(scratch, "killed")

        def train(out: Path, threads: int, timeout: float | None = None) -> None:
            settings = ["--set", f"out={out}", "--set", f"threads={threads}"]
            command = [args.rlvr, "train", args.config, "--resume", *options, *settings]
            # On a time-out, `run` sends SIGKILL.
            subprocess.run(command, check=True, timeout=timeout, stdout=subprocess.DEVNULL)

        started = time.monotonic()
        train(unbroken, 2)
        whole, kills = time.monotonic() - started, 0
        while True:
            try:
                train(killed, 1 + kills % 2, rng.uniform(0, args.span * whole) if kills < args.kills else None)
                break
            except subprocess.TimeoutExpired:
                kills += 1
        subprocess.run([args.rlvr, "verify", killed], check=True)
        expected, found = outcome(unbroken), outcome(killed)

    different = sorted(name for name in {*expected, *found} if expected.get(name) != found.get(name))
    print(f"{kills} kills; {len(expected)} files compared; different: {', '.join(different) or 'none'}")
    sys.exit(1 if different else 0)


if __name__ == "__main__":
    main()
