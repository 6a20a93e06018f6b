"""Trains the benchmark's workload, in the working directory, with TRL and its own generation.

Prints a line of JSON for each step, with the keys of rlvr's metrics.jsonl.
"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any

try:
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import PreTrainedTokenizerFast, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer
except ImportError as error:
    sys.exit(f"{sys.executable} lacks a library ({error}); pip install torch trl peft")


def length(completions: list[list[dict[str, str]]], **_: Any) -> list[float]:
    return [-len(completion[0]["content"]) / 4000 for completion in completions]


class Timer(TrainerCallback):
    def __init__(self, episodes: int, cuda: bool) -> None:
        self.episodes, self.cuda = episodes, cuda

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        if "completions/mean_length" not in logs:
            return
        if self.cuda:
            torch.cuda.synchronize()
        step = {
            "tokens/sampled": round(logs["completions/mean_length"] * self.episodes),
            "step_time": time.perf_counter() - self.started,
            "memory/peak": torch.cuda.max_memory_reserved() if self.cuda else None,
        }
        print(json.dumps(step), flush=True)


def micro_batch(episodes: int) -> int:
    """The largest power of two whose activations should fit the GPU without gradient checkpointing."""
    config = json.loads(Path("model/config.json").read_text(encoding="utf-8"))
    each = 1e5 * config["hidden_size"] * config["num_hidden_layers"]
    fit = int(torch.cuda.get_device_properties(0).total_memory / each)
    return min(1 << max(fit.bit_length() - 1, 0), episodes)


def main() -> None:
    cuda = sys.argv[1] == "cuda"
    steps, prompts, group_size, max_tokens = map(int, sys.argv[2:])
    if cuda and not torch.cuda.is_available():
        sys.exit(f"the torch of {sys.executable} finds no GPU")
    episodes = prompts * group_size
    batch = micro_batch(episodes) if cuda else group_size
    tasks = map(json.loads, Path("tasks.jsonl").read_text(encoding="utf-8").splitlines())
    config = GRPOConfig(
        output_dir="peer",
        model_init_kwargs={"dtype": torch.bfloat16 if cuda else torch.float32},
        use_cpu=not cuda,
        bf16=cuda,
        gradient_checkpointing=False,
        max_steps=steps,
        num_generations=group_size,
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=episodes // batch,
        max_completion_length=max_tokens,
        learning_rate=1e-5,
        lr_scheduler_type="constant",
        shuffle_dataset=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    model = str(Path("model").resolve())
    GRPOTrainer(
        model=model,
        # AutoTokenizer would choose Qwen's own class, which cannot read a vocabulary of whole words.
        processing_class=PreTrainedTokenizerFast.from_pretrained(model, padding_side="left"),
        reward_funcs=[length],
        args=config,
        train_dataset=Dataset.from_list([{"prompt": [{"role": "user", "content": t["question"]}]} for t in tasks]),
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
        callbacks=[Timer(episodes, cuda)],
    ).train()


if __name__ == "__main__":
    main()
