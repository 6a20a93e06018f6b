#!/usr/bin/env python3
"""Writes tests/fixtures/families: a tiny random checkpoint of each model family, and what transformers makes of it.

Each folder has the checkpoint, an adapter that PEFT wrote, and reference.safetensors with the log-probs and gradients
of both. configs.json has what transformers reads from each of many config files. The models take the tokenizer of
tests/fixtures/tiny. Install: pip install torch transformers peft
"""

from __future__ import annotations

import copy
import json
import shutil
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

FAMILIES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "families"
# Two sequences that share a prompt. The first is longer than the unscaled context of the llama3 model.
PROMPT, LENGTHS = 9, [48, 14]
# The tokenizer has 267 tokens.
SHAPE = {"vocab_size": 267, "hidden_size": 24, "intermediate_size": 20, "num_hidden_layers": 2, "eos_token_id": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}

# Each model's type, the dtype that it is stored in, its largest shard, and its config.
MODELS: dict[str, tuple[str, torch.dtype, str, dict[str, Any]]] = {
    "qwen2": ("qwen2", torch.bfloat16, "1GB", {"vocab_size": 288, "tie_word_embeddings": True, "rope_theta": 1e6}),
    "qwen3": ("qwen3", torch.float16, "20KB", {"vocab_size": 272, "head_dim": 10, "rope_theta": 1e3}),
    "llama3": (
        "llama",
        torch.float32,
        "1GB",
        {
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "eos_token_id": [0, 2, 5],
            "tie_word_embeddings": True,
            "rms_norm_eps": 1e-3,
            # Of the six frequencies one is kept, two are blended and three are slowed.
            "rope_parameters": {**LLAMA3, "rope_theta": 100.0, "original_max_position_embeddings": 32},
        },
    ),
    "llama-bias": ("llama", torch.bfloat16, "1GB", {"attention_bias": True, "num_key_value_heads": 4}),
}


def published(kind: str, sizes: tuple[int, ...], **more: Any) -> dict[str, Any]:
    names = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    common = {"attention_dropout": 0.0, "hidden_act": "silu", "torch_dtype": "bfloat16"}
    head = {"architectures": [f"{kind.capitalize()}ForCausalLM"], "model_type": kind}
    return {**head, **dict(zip(names.split(), sizes)), **common, **more}


QWEN = {"rms_norm_eps": 1e-6, "rope_theta": 1e6, "use_sliding_window": False, "tie_word_embeddings": True}
LLAMA = {"rms_norm_eps": 1e-5, "rope_theta": 5e5, "max_position_embeddings": 131072, "mlp_bias": False}
SCALING = {**LLAMA3, "original_max_position_embeddings": 8192}
SMALL = {**SHAPE, **HEADS}

# The settings of published models, in transformers 4's spelling, and then the corners of each default.
CONFIGS: dict[str, dict[str, Any]] = {
    "Qwen2.5-0.5B": published(
        "qwen2",
        (151936, 896, 4864, 24, 14, 2),
        **QWEN,
        max_position_embeddings=32768,
        max_window_layers=21,
        sliding_window=32768,
    ),
    "Qwen3-0.6B": published(
        "qwen3",
        (151936, 1024, 3072, 28, 16, 8),
        **QWEN,
        max_position_embeddings=40960,
        head_dim=128,
        attention_bias=False,
        rope_scaling=None,
        sliding_window=None,
    ),
    "Llama-3.1-8B": published("llama", (128256, 4096, 14336, 32, 32, 8), **LLAMA, rope_scaling=SCALING),
    "Llama-3.2-1B": published(
        "llama",
        (128256, 2048, 8192, 16, 32, 8),
        **LLAMA,
        head_dim=64,
        rope_scaling={**SCALING, "factor": 32.0},
        tie_word_embeddings=True,
    ),
    "SmolLM2-135M": published(
        "llama",
        (49152, 576, 1536, 30, 9, 3),
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        rope_interleaved=False,
        rope_scaling=None,
        rope_theta=100000,
        tie_word_embeddings=True,
    ),
    **{f"{kind} defaults": {"model_type": kind} for kind in ["llama", "qwen2", "qwen3"]},
    "absent key-value heads": {"model_type": "qwen2", **SHAPE, "hidden_size": 256, "num_attention_heads": 64},
    "null key-value heads": {"model_type": "qwen3", **SMALL, "num_key_value_heads": None},
    "qwen2 with its own head size": {"model_type": "qwen2", **SMALL, "head_dim": 8},
    "qwen2 ignores the bias flags": {"model_type": "qwen2", **SMALL, "attention_bias": False, "mlp_bias": True},
    "qwen3 with biases": {"model_type": "qwen3", **SMALL, "head_dim": 8, "attention_bias": True},
    "a window that is switched off": {"model_type": "qwen2", **SMALL, "sliding_window": 4, "max_window_layers": 0},
    "a window on no layer": {"model_type": "qwen2", **SMALL, "use_sliding_window": True, "max_window_layers": 2},
    "layer types overrule the window": {
        "model_type": "qwen2",
        **SMALL,
        "use_sliding_window": True,
        "max_window_layers": 0,
        "layer_types": ["full_attention"] * 2,
    },
    "theta in both places": {"model_type": "llama", **SMALL, "rope_theta": 5.0, "rope_parameters": {"rope_theta": 7.0}},
    "both rope tables": {
        "model_type": "llama",
        **SMALL,
        "rope_scaling": SCALING,
        "rope_parameters": {"rope_theta": 7.0},
    },
    "the oldest name of the rope type": {
        "model_type": "llama",
        **SMALL,
        "rope_scaling": {"type": "llama3", "factor": 2.0, "low_freq_factor": 1.0, "high_freq_factor": 32.0},
    },
    "padding counted from the end": {"model_type": "llama", **SMALL, "pad_token_id": -1},
}


def differentiate(model: Any, data: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    """The log-probs of what follows the prompt, and the gradient of their sum weighted by `slopes`."""
    parts = []
    for index in range(len(LENGTHS)):
        tokens = data[f"tokens.{index}"]
        parts.append(model(tokens[None, :-1]).logits[0].log_softmax(-1).gather(1, tokens[1:, None])[PROMPT - 1 :, 0])
    log_probs = torch.cat(parts)
    (log_probs * data["slopes"]).sum().backward()
    trained = {name.replace(".default", ""): it.grad for name, it in model.named_parameters() if it.requires_grad}
    return {f"{prefix}/{name}": tensor for name, tensor in {"log_probs": log_probs.detach(), **trained}.items()}


def write_model(folder: Path, kind: str, dtype: torch.dtype, shard: str, settings: dict[str, Any]) -> None:
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **{**SMALL, "initializer_range": 0.2, **copy.deepcopy(settings)})
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # transformers starts biases at 0 and gains at 1, where leaving them out would change nothing.
        for name, weight in model.named_parameters():
            if weight.dim() == 1:
                weight.uniform_(*((-0.5, 0.5) if name.endswith("bias") else (0.6, 1.4)))
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)

    prompt = torch.randint(config.vocab_size, [PROMPT])
    data = {
        f"tokens.{index}": torch.cat([prompt, torch.randint(config.vocab_size, [length - PROMPT])])
        for index, length in enumerate(LENGTHS)
    }
    data["tokens.0"][-2] = config.vocab_size - 1
    data["slopes"] = torch.randn(sum(LENGTHS) - PROMPT * len(LENGTHS))
    data |= differentiate(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), data, "full")

    lora = LoraConfig(r=2, lora_alpha=3, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM")
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), lora)
    adapted.save_pretrained(folder / "adapter")
    (folder / "adapter" / "README.md").unlink()
    file = folder / "adapter" / "adapter_config.json"
    saved = json.loads(file.read_text(encoding="utf-8"))
    saved |= {"base_model_name_or_path": folder.name, "target_modules": sorted(saved["target_modules"])}
    file.write_text(json.dumps(saved, indent=2) + "\n", encoding="utf-8")
    save_file(data | differentiate(adapted, data, "lora"), folder / "reference.safetensors")


def understood(settings: dict[str, Any]) -> dict[str, Any]:
    """Read off the model that transformers builds from a config, which has no weights here."""
    config = AutoConfig.for_model(**copy.deepcopy(settings))
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    attention = model.model.layers[0].self_attn
    assert all(getattr(layer.self_attn, "sliding_window", None) is None for layer in model.model.layers)
    return {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "heads": [config.num_attention_heads, config.num_key_value_heads, attention.head_dim],
        "biases": [attention.q_proj.bias is not None, attention.o_proj.bias is not None],
        "context": config.max_position_embeddings,
        "padding": model.model.embed_tokens.padding_idx,
        "norm_eps": model.model.norm.variance_epsilon,
        "frequencies": [float(f"{it:.8g}") for it in type(model.model.rotary_emb)(config).inv_freq.tolist()],
    }


def main() -> None:
    shutil.rmtree(FAMILIES, ignore_errors=True)
    for name, model in MODELS.items():
        write_model(FAMILIES / name, *model)
    rows = [json.dumps({"name": name, "config": it, "expected": understood(it)}) for name, it in CONFIGS.items()]
    (FAMILIES / "configs.json").write_text("[\n" + ",\n".join(rows) + "\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
