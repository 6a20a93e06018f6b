#!/usr/bin/env python3
"""Runs a CUDA build of rlvr with no GPU, on a stand-in driver that computes nothing (cuda_dry_run.c).

    CUDA_HOME=/usr/local/cuda scripts/cuda_dry_run.py target/cuda/release/rlvr

It shows that candle's CUDA backend takes every op that rlvr gives it, that all of them are launched by one thread, and
what a decode step costs in launches and copies. It says nothing about any value, or about speed.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from itertools import dropwhile
from pathlib import Path

from mpi_check import MPIRUN

ROOT = Path(__file__).resolve().parent.parent
TOKENS = 70
# Every reply is the same, so only the KL term makes a backward pass necessary.
CONFIG = f"""
model = {{ name = {json.dumps(str(ROOT / "tests/fixtures/tiny"))}, device = "cuda" }}
steps = 1
grpo.beta = 0.1
sampling.max_tokens = {TOKENS}
signing.key = "key.pem"
env = [{{ kind = "math", tasks = "tasks.jsonl" }}]
"""


class DryRun:
    def __init__(self, rlvr: Path, toolkit: Path, folder: Path) -> None:
        self.rlvr, self.folder = rlvr.resolve(), folder
        libraries = toolkit / f"targets/{platform.machine()}-linux/lib"
        (folder / "libcuda.so.1").symlink_to(libraries / "stubs/libcuda.so")
        source, driver = ROOT / "scripts/cuda_dry_run.c", folder / "driver.so"
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", driver, source], check=True)
        self.env = {
            **os.environ,
            "LD_LIBRARY_PATH": f"{folder}:{libraries}",
            "LD_PRELOAD": str(driver),
            "DRY_RUN_LOG": str(folder / "log"),
        }
        opening = "Work this sum out with care, and then give the answer alone. "
        tasks = ({"question": f"{opening}What is {n}{' + 1' * n}?", "answer": str(2 * n)} for n in range(1, 17))
        (folder / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks), encoding="utf-8")
        (folder / "run.toml").write_text(CONFIG, encoding="utf-8")
        self.run("keygen key.pem")

    def run(self, line: str, status: int = 0, ranks: int = 1) -> str:
        launcher = [*MPIRUN, "-n", str(ranks)] if ranks > 1 else []
        command = [*launcher, str(self.rlvr), *line.split()]
        ran = subprocess.run(command, check=False, cwd=self.folder, env=self.env, capture_output=True, text=True)
        if ran.returncode != status or "dry run:" in ran.stderr:
            sys.exit(f"rlvr {line} exited with {ran.returncode}:\n{ran.stdout}{ran.stderr}")
        return ran.stdout

    def decode_costs(self, prompts: int, group_size: int) -> set[tuple[int, ...]]:
        """The (launches, uploads) of each decode step but the first, which also reads the prompts."""
        rollouts = prompts * group_size
        sizes = f"--set sampling.prompts={prompts} --set sampling.group_size={group_size}"
        self.run(f"train run.toml {sizes} --set out=run-{rollouts}")
        lines = (self.folder / "log").read_text(encoding="utf-8").splitlines()
        logged = (tuple(map(int, line.split())) for line in lines)
        # The weights come first, for their digest.
        copies = list(dropwhile(lambda copy: copy[0] != 12 * rollouts, logged))[:TOKENS]
        if len(copies) < TOKENS or any(copy[0] != 12 * rollouts for copy in copies):
            sys.exit(f"a decode step of {rollouts} rollouts copies more to the host than its picks: {copies}")
        costs = {copy[1:3] for copy in copies[1:]}
        print(
            f"{rollouts:4} rollouts: (launches, uploads) {sorted(costs)} and one copy of {12 * rollouts} bytes a step"
        )
        return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rlvr", type=Path)
    parser.add_argument("--ranks", type=int, default=1, help="train under mpirun, for a build with the mpi feature")
    args = parser.parse_args()
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    with tempfile.TemporaryDirectory() as folder:
        dry = DryRun(args.rlvr, toolkit, Path(folder))
        costs = [dry.decode_costs(*sizes) for sizes in [(2, 2), (8, 8), (16, 32)]]
        if len(set.union(*costs)) != 1:
            sys.exit("the cost of a decode step depends on the batch")

        for nth, setting in enumerate(["lora.rank=0", "model.dtype=f32", "optim.kind=sgd"]):
            for steps in (1, 2):
                line = f"train run.toml --resume --set out=case-{nth} --set {setting} --set steps={steps}"
                dry.run(line, ranks=args.ranks)
            dry.run(f"verify case-{nth} --retrain")
            for sampling in ["temperature=0", "top_k=5", "top_p=0.9"]:
                dry.run(f"eval run.toml --checkpoint case-{nth}/checkpoints/latest --set eval.{sampling}")
            print(f"{setting}: trained, resumed, retrained and evaluated")

        # Every value is wrong here, so the doctor must fail. But each op must have run.
        report = dry.run("doctor --device cuda", status=1).splitlines()
        refused = [line for line in report if "FAILED:" in line and "no gradient to compare" not in line]
        if refused or not any(line.endswith("FAILED") for line in report):
            sys.exit("\n".join(report))
        print("doctor: every op was launched, and the values were found wrong")


if __name__ == "__main__":
    main()
