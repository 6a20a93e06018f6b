//! A whole training job that needs no download: a model with random weights, its tokenizer, tasks and a config.

use std::fs;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use rayon::prelude::*;
use rlvr_ledger::SigningKey;
use rlvr_model::{Folder, random, write_tensors};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::{Config, Error, Hub, Result};

/// The steps of a workload, and as many sets of tasks.
pub(crate) const STEPS: usize = 3;
const SPECIAL: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message['content'] }}<|im_end|>{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>{% endif %}";

/// The sizes of a Qwen model with tied embeddings, and of a step on it.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub name: &'static str,
    /// Qwen3 has norms of its heads where Qwen2 has biases.
    pub qwen3: bool,
    pub vocab: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub layers: usize,
    /// Of queries, and of keys and values.
    pub heads: [usize; 2],
    pub prompts: usize,
    pub group_size: usize,
    pub max_tokens: usize,
    /// Words that every prompt starts with, and the fewest that follow. Some prompts have twice as many.
    pub words: [usize; 2],
}

pub(crate) const QWEN_0_5B: Shape = Shape {
    name: "Qwen2.5-0.5B",
    qwen3: false,
    vocab: 151_936,
    hidden: 896,
    intermediate: 4864,
    layers: 24,
    heads: [14, 2],
    prompts: 64,
    group_size: 8,
    max_tokens: 256,
    words: [24, 50],
};

pub(crate) const QWEN_1_5B: Shape =
    Shape { name: "Qwen2.5-1.5B", hidden: 1536, intermediate: 8960, layers: 28, heads: [12, 2], ..QWEN_0_5B };

/// Its prompts share an opening, some of its replies end early, and the others outgrow a page of the cache.
pub(crate) const TOY: Shape = Shape {
    name: "a toy",
    qwen3: false,
    vocab: 200,
    hidden: 64,
    intermediate: 96,
    layers: 2,
    heads: [4, 2],
    prompts: 2,
    group_size: 3,
    max_tokens: 70,
    words: [50, 12],
};

/// A workload's files are all local.
pub(crate) struct Offline;

impl rlvr_envs::Hub for Offline {
    fn list(&self, repo: &str, _: &str) -> std::result::Result<Vec<String>, String> {
        Err(format!("{repo} is not a local file"))
    }

    fn fetch(&self, repo: &str, _: &str, _: &str) -> std::result::Result<PathBuf, String> {
        Err(format!("{repo} is not a local file"))
    }
}

impl Hub for Offline {
    fn model(&self, id: &str, _: &str) -> std::result::Result<PathBuf, String> {
        Err(format!("{id} is not a local folder"))
    }

    fn weights(&self, id: &str, _: &Folder) -> std::result::Result<(), String> {
        Err(format!("{id} is not a local folder"))
    }
}

/// A temporary folder with `model`, `tasks.jsonl`, `key.pem` and `run.toml`, whose run goes to `run`.
pub(crate) struct Workload(TempDir);

impl Shape {
    fn config(self) -> Value {
        let family = if self.qwen3 { "Qwen3" } else { "Qwen2" };
        json!({
            "model_type": family.to_lowercase(),
            "architectures": [format!("{family}ForCausalLM")],
            "vocab_size": self.vocab,
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads[0],
            "num_key_value_heads": self.heads[1],
            "head_dim": self.hidden / self.heads[0],
            "hidden_act": "silu",
            "max_position_embeddings": 32_768,
            "rms_norm_eps": 1e-6,
            "rope_theta": 1e6,
            "tie_word_embeddings": true,
            "torch_dtype": "bfloat16",
            "eos_token_id": 2,
        })
    }

    /// Every token is a word, and words differ in length.
    fn tokenizer(self) -> Value {
        let word = |id: usize| SPECIAL.get(id).map_or_else(|| format!("w{id}"), |&token| token.to_owned());
        let added = (0..).zip(SPECIAL).map(|(id, token)| {
            json!({
                "id": id, "content": token, "special": true,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        });
        let vocab: Map<String, Value> = (0..self.vocab).map(|id| (word(id), id.into())).collect();
        json!({
            "version": "1.0",
            "added_tokens": added.collect::<Vec<_>>(),
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": vocab, "unk_token": SPECIAL[0]},
        })
    }

    fn tasks(self) -> String {
        let words = |task: u64, count: u64| {
            (0..count).map(move |nth| format!("w{}", 3 + random(&[task, nth]) % (self.vocab as u64 - 3)))
        };
        let [shared, own] = self.words.map(|count| count as u64);
        let task = |task: u64| {
            let question: Vec<String> = words(0, shared).chain(words(task, own + random(&[task]) % own)).collect();
            format!("{}\n", json!({"question": question.join(" "), "answer": task.to_string()}))
        };
        (1..=(STEPS * self.prompts) as u64).map(task).collect()
    }

    /// No answer is ever right. The length reward differs within every group, so no backward pass is skipped.
    fn settings(self) -> String {
        let Self { prompts, group_size, max_tokens, .. } = self;
        format!(
            r#"steps = {STEPS}
out = "run"
model.name = "./model"
lora.rank = 16
signing.key = "key.pem"
sampling = {{ prompts = {prompts}, group_size = {group_size}, max_tokens = {max_tokens} }}

[[env]]
kind = "math"
tasks = "tasks.jsonl"
shuffle = false
reward = [{{ kind = "correct" }}, {{ kind = "length", unit = "chars", max = 4000 }}]
"#
        )
    }

    /// The name and shape of every weight.
    fn weights(self) -> Vec<(String, Vec<usize>)> {
        let Self { hidden, intermediate, .. } = self;
        let (size, keys) = (hidden / self.heads[0], hidden / self.heads[0] * self.heads[1]);
        let mut block = vec![
            ("input_layernorm.weight", vec![hidden]),
            ("post_attention_layernorm.weight", vec![hidden]),
            ("self_attn.q_proj.weight", vec![hidden, hidden]),
            ("self_attn.k_proj.weight", vec![keys, hidden]),
            ("self_attn.v_proj.weight", vec![keys, hidden]),
            ("self_attn.o_proj.weight", vec![hidden, hidden]),
            ("mlp.gate_proj.weight", vec![intermediate, hidden]),
            ("mlp.up_proj.weight", vec![intermediate, hidden]),
            ("mlp.down_proj.weight", vec![hidden, intermediate]),
        ];
        if self.qwen3 {
            block.extend([("self_attn.q_norm.weight", vec![size]), ("self_attn.k_norm.weight", vec![size])]);
        } else {
            block.push(("self_attn.q_proj.bias", vec![hidden]));
            block.extend([("self_attn.k_proj.bias", vec![keys]), ("self_attn.v_proj.bias", vec![keys])]);
        }
        let blocks = (0..self.layers).flat_map(|layer| {
            block.iter().map(move |(name, shape)| (format!("model.layers.{layer}.{name}"), shape.clone()))
        });
        let outer = [("model.embed_tokens.weight", vec![self.vocab, hidden]), ("model.norm.weight", vec![hidden])];
        outer.into_iter().map(|(name, shape)| (name.to_owned(), shape)).chain(blocks).collect()
    }
}

/// Values of a size that keeps activations and logits near 1.
fn random_weight(seed: u64, name: &str, shape: &[usize]) -> candle_core::Result<Tensor> {
    let (mean, bound) = match shape {
        [_, inputs] => (0.0, (3.0 / *inputs as f32).sqrt()),
        _ => (if name.ends_with("bias") { 0.0 } else { 1.0 }, 0.2),
    };
    let mut values = vec![0.0; shape.iter().product()];
    values.par_chunks_mut(8).enumerate().for_each(|(index, values)| {
        for (value, byte) in values.iter_mut().zip(random(&[seed, index as u64]).to_le_bytes()) {
            *value = mean + bound * (f32::from(byte) / 127.5 - 1.0);
        }
    });
    Tensor::from_vec(values, shape, &Device::Cpu)?.to_dtype(DType::BF16)
}

impl Workload {
    pub fn new(shape: Shape) -> Result<Self> {
        let (workload, weights) = (Self::without_weights(shape)?, shape.weights());
        let values = (0..).zip(&weights).map(|(seed, (name, shape))| random_weight(seed, name, shape));
        let values = values.collect::<candle_core::Result<Vec<_>>>()?;
        let names = weights.iter().map(|(name, _)| name.as_str());
        write_tensors(&workload.path("model").join(Folder::WEIGHTS), names.zip(&values))?;
        Ok(workload)
    }

    /// Enough to plan a job with: the file of weights is empty.
    pub fn without_weights(shape: Shape) -> Result<Self> {
        let workload = Self(tempfile::tempdir().map_err(Error::io(&std::env::temp_dir()))?);
        fs::create_dir(workload.path("model")).map_err(Error::io(workload.dir()))?;
        let tokenizer_config = json!({"eos_token": SPECIAL[2], "pad_token": SPECIAL[0], "chat_template": TEMPLATE});
        for (name, text) in [
            ("model/config.json", shape.config().to_string()),
            ("model/tokenizer.json", shape.tokenizer().to_string()),
            ("model/tokenizer_config.json", tokenizer_config.to_string()),
            ("model/model.safetensors", String::new()),
            ("tasks.jsonl", shape.tasks()),
            ("run.toml", shape.settings()),
        ] {
            fs::write(workload.path(name), text).map_err(Error::io(&workload.path(name)))?;
        }
        SigningKey::create(&workload.path("key.pem"))?;
        Ok(workload)
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn config(&self, sets: &[&str]) -> Result<Config> {
        Config::load(&self.path("run.toml"), &sets.iter().map(|&set| set.to_owned()).collect::<Vec<_>>())
    }
}
