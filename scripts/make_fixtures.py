#!/usr/bin/env python3
"""Writes tests/fixtures: a tiny random model made by transformers, and short runs of TRL's GRPOTrainer on it.

Each run records what TRL sampled, its rewards, advantages and metrics, and the adapter before and after. The test
suite replays them through rlvr's own update. Install: pip install torch trl peft
"""

from __future__ import annotations

import json
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import torch
import trl
from datasets import Dataset
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
MODEL = FIXTURES / "tiny"
TEMPLATE = """{% for message in messages %}
{{ '<|im_start|>' + message.role + '\\n' + message.content.strip() }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""
QUESTIONS = ["What is 6 * 7?", " Name a prime. ", "Is π > 3?", "1 + 1"]
STEPS, PROMPTS, GROUP, MAX_TOKENS, RANK, ALPHA, TEMPERATURE = 2, 2, 4, 10, 2, 6, 0.8

# rlvr's settings for each run. The rates are high enough that later iterations are clipped.
RUNS: dict[str, dict[str, dict[str, Any]]] = {
    "dapo": {
        "grpo": {"loss": "dapo", "scale_rewards": "group", "beta": 0.0, "iterations": 2, "epsilon_high": 0.28},
        "optim": {"kind": "adamw", "lr": 0.01, "schedule": "constant", "clip": 1.0, "weight_decay": 0.0, "warmup": 0},
    },
    "grpo": {
        "grpo": {"loss": "grpo", "scale_rewards": "batch", "beta": 0.1, "iterations": 2, "epsilon_high": 0.2},
        "optim": {"kind": "sgd", "lr": 0.3, "schedule": "linear", "clip": 0.5, "weight_decay": 0.0, "warmup": 0},
    },
    "dr_grpo": {
        "grpo": {"loss": "dr_grpo", "scale_rewards": "none", "beta": 0.05, "iterations": 3, "epsilon_high": 0.2},
        "optim": {"kind": "adamw", "lr": 0.02, "schedule": "cosine", "clip": 0.0, "weight_decay": 0.5, "warmup": 1},
    },
}


def write_model() -> None:
    """No size is a multiple of 16, so every edge of the kernels is used."""
    merges = [("i", "s"), ("a", "t"), ("h", "at"), ("W", "hat"), ("Ġ", "is"), ("e", "r"), ("s", "t")]
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = special + sorted(pre_tokenizers.ByteLevel.alphabet()) + [a + b for a, b in merges]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(special)
    backend.add_tokens(["<tool>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=special[2], pad_token=special[0])
    tokenizer.chat_template = TEMPLATE

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=40,
        intermediate_size=72,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=1024,
        initializer_range=0.15,
        tie_word_embeddings=True,
        bos_token_id=1,
        eos_token_id=2,
    )
    model = LlamaForCausalLM(config)
    with torch.no_grad():
        # A loud stop token gives replies of many lengths, and gains other than 1 show a norm that ignores them.
        model.model.embed_tokens.weight[2] *= 5
        for gain in (weight for weight in model.parameters() if weight.dim() == 1):
            gain.uniform_(0.7, 1.3)
    shutil.rmtree(MODEL, ignore_errors=True)
    model.to(torch.bfloat16).save_pretrained(MODEL)
    tokenizer.save_pretrained(MODEL)


class Recorder(GRPOTrainer):
    def _calculate_rewards(self, *args: Any, **kwargs: Any) -> Any:
        self.rewards = super()._calculate_rewards(*args, **kwargs)
        return self.rewards

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        batch = super()._generate_and_score_completions(inputs)
        self.batches.append(
            [
                {
                    "question": row["prompt"][0]["content"],
                    "prompt": batch["prompt_ids"][i][batch["prompt_mask"][i].bool()].tolist(),
                    "completion": batch["completion_ids"][i][batch["completion_mask"][i].bool()].tolist(),
                    "reward": self.rewards[i].item(),
                    "advantage": batch["advantages"][i].item(),
                }
                for i, row in enumerate(inputs)
            ]
        )
        return batch


def checksum(completions: list[list[dict[str, str]]], **_: Any) -> list[float]:
    return [zlib.crc32(completion[0]["content"].encode()) / 2**32 for completion in completions]


def write_run(name: str, settings: dict[str, dict[str, Any]], scratch: str) -> None:
    grpo, optim = settings["grpo"], settings["optim"]
    config = GRPOConfig(
        output_dir=scratch,
        model_init_kwargs={"dtype": torch.float32},
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        shuffle_dataset=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        num_generations=GROUP,
        per_device_train_batch_size=PROMPTS * GROUP,
        max_completion_length=MAX_TOKENS,
        temperature=TEMPERATURE,
        # TRL's steps are updates; rlvr's are batches.
        max_steps=STEPS * grpo["iterations"],
        warmup_steps=optim["warmup"] * grpo["iterations"],
        num_iterations=grpo["iterations"],
        loss_type=grpo["loss"],
        scale_rewards=grpo["scale_rewards"],
        beta=grpo["beta"],
        epsilon_high=grpo["epsilon_high"],
        optim={"adamw": "adamw_torch", "sgd": "sgd"}[optim["kind"]],
        learning_rate=optim["lr"],
        lr_scheduler_type=optim["schedule"],
        max_grad_norm=optim["clip"],
        weight_decay=optim["weight_decay"],
    )
    torch.manual_seed(1)
    trainer = Recorder(
        model=str(MODEL),
        reward_funcs=checksum,
        args=config,
        train_dataset=Dataset.from_list([{"prompt": [{"role": "user", "content": text}]} for text in QUESTIONS]),
        peft_config=LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear"),
    )
    trainer.batches = []
    adapters = {f"before/{key}": value.clone() for key, value in get_peft_model_state_dict(trainer.model).items()}
    trainer.train()
    adapters |= {f"after/{key}": value for key, value in get_peft_model_state_dict(trainer.model).items()}

    kept = ["loss", "grad_norm", "learning_rate", "kl", "clip_ratio/region_mean"]
    run = {
        "made_by": f"trl {trl.__version__}",
        "config": {
            "steps": STEPS,
            "lora": {"rank": RANK, "alpha": ALPHA},
            "sampling": {"prompts": PROMPTS, "group_size": GROUP, "max_tokens": MAX_TOKENS, "temperature": TEMPERATURE},
            **settings,
        },
        "batches": trainer.batches,
        "updates": [{key: log.get(key) for key in kept} for log in trainer.state.log_history if "loss" in log],
    }
    (FIXTURES / "trl").mkdir(exist_ok=True)
    (FIXTURES / "trl" / f"{name}.json").write_text(json.dumps(run) + "\n", encoding="utf-8")
    save_file(adapters, FIXTURES / "trl" / f"{name}.safetensors")


def main() -> None:
    write_model()
    for name, settings in RUNS.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_run(name, settings, scratch)


if __name__ == "__main__":
    main()
