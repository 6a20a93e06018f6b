#!/usr/bin/env python3
"""Runs a config with rlvr and then a peer trainer on the same machine, and prints their speeds and the ratio.

    scripts/benchmark.py CONFIG -- PEER_COMMAND...

The peer must do the same work, and print one JSON line per step with `completion_tokens` and `step_s`. Speed is
sampled tokens over whole steps; loading the model is left out on both sides.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# glibc otherwise returns PyTorch's large buffers to the kernel after every op, which slows the peer.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def run(command: list[str], env: dict[str, str]) -> tuple[str, float]:
    """The command's output, and its peak resident memory in GB."""
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(command, stdout=output, env={**os.environ, **env})
        _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit(f"{command[0]} failed")
        output.seek(0)
        return output.read(), usage.ru_maxrss * 1024 / 1e9


def report(name: str, lines: str, tokens_key: str, seconds_key: str, memory: float) -> float:
    steps = [json.loads(line) for line in lines.splitlines() if line.startswith("{")]
    tokens, seconds = (sum(step[key] for step in steps) for key in (tokens_key, seconds_key))
    print(f"{name}: {tokens} tokens in {seconds:.1f} s, {tokens / seconds:.1f} tokens/s, peak memory {memory:.2f} GB")
    return float(tokens / seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rlvr", default="target/release/rlvr")
    parser.add_argument("config")
    parser.add_argument("peer", nargs="+")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as out:
        _, memory = run([args.rlvr, "train", args.config, "--set", f"out={out}"], {})
        metrics = Path(out, "metrics.jsonl").read_text(encoding="utf-8")
    ours = report("rlvr", metrics, "tokens/sampled", "step_time", memory)
    output, memory = run(args.peer, KEEP_MEMORY)
    print(f"ratio: {ours / report('peer', output, 'completion_tokens', 'step_s', memory):.2f}")


if __name__ == "__main__":
    main()
