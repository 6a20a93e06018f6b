//! The shape of a decoder, read from `config.json`. What the decoder would run wrongly is refused by name.

use serde_json::{Value, json};

/// Far above any real model, and low enough that a product of two sizes cannot overflow.
const MAX_SIZE: u64 = 1 << 24;

#[derive(Clone, Debug)]
pub struct Architecture {
    pub(crate) vocab: usize,
    pub(crate) hidden: usize,
    pub(crate) intermediate: usize,
    pub(crate) layers: usize,
    pub(crate) heads: Heads,
    pub(crate) norm_eps: f32,
    rope_theta: f32,
    /// Which of attention's linear layers add a bias.
    pub(crate) qkv_bias: bool,
    pub(crate) output_bias: bool,
    /// Whether each head's queries and keys are normalised before they are turned.
    pub(crate) qk_norm: bool,
    pub(crate) tied: bool,
    /// As in transformers, looking this token up gives its embedding no gradient.
    pub(crate) padding: Option<u64>,
    /// Whether the config says that the checkpoint is bf16.
    pub(crate) bf16: bool,
    context: usize,
}

/// The attention heads of one layer. Each key-value head serves `query / kv` query heads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heads {
    pub query: usize,
    pub kv: usize,
    pub size: usize,
}

impl Heads {
    pub fn group(self) -> usize {
        self.query / self.kv
    }

    pub fn scale(self) -> f32 {
        (self.size as f32).sqrt().recip()
    }
}

impl Architecture {
    /// Absent fields take the defaults of transformers' `LlamaConfig`.
    pub(crate) fn parse(config: &Value) -> Result<Self, String> {
        refuse_unsupported(config)?;
        let field = |name: &str| config.pointer(&format!("/{name}")).filter(|value| !value.is_null());
        let size = |name: &str, default: Option<usize>| match field(name) {
            None => default.ok_or_else(|| format!("`{name}` is missing")),
            Some(value) => (value.as_u64().filter(|size| (1..=MAX_SIZE).contains(size)).map(|size| size as usize))
                .ok_or_else(|| format!("`{name}` is {value}, but must be a whole number from 1 to {MAX_SIZE}")),
        };
        let positive = |name: &str, default: f32| match field(name) {
            None => Ok(default),
            Some(value) => (value.as_f64().filter(|&number| number > 0.0).map(|number| number as f32))
                .ok_or_else(|| format!("`{name}` is {value}, but must be a positive number")),
        };

        let hidden = size("hidden_size", None)?;
        let query = size("num_attention_heads", None)?;
        let kv = size("num_key_value_heads", Some(query))?;
        let head_size = size("head_dim", Some(hidden / query))?;
        if query % kv != 0 {
            return Err(format!("`num_attention_heads` ({query}) is not a multiple of `num_key_value_heads` ({kv})"));
        }
        if head_size == 0 || head_size % 2 != 0 {
            return Err(format!("`head_dim` is {head_size}, but rotary embeddings need a positive, even size"));
        }
        let tied = match field("tie_word_embeddings") {
            None => false,
            Some(value) => value.as_bool().ok_or(format!("`tie_word_embeddings` is {value}, not true or false"))?,
        };
        let theta = positive("rope_scaling/rope_theta", positive("rope_theta", 10_000.0)?)?;
        Ok(Self {
            vocab: size("vocab_size", None)?,
            hidden,
            intermediate: size("intermediate_size", None)?,
            layers: size("num_hidden_layers", None)?,
            heads: Heads { query, kv, size: head_size },
            norm_eps: positive("rms_norm_eps", 1e-6)?,
            rope_theta: positive("rope_parameters/rope_theta", theta)?,
            qkv_bias: false,
            output_bias: false,
            qk_norm: false,
            tied,
            padding: config["pad_token_id"].as_u64(),
            bf16: field("dtype").or(field("torch_dtype")).is_some_and(|dtype| dtype == "bfloat16"),
            context: size("max_position_embeddings", Some(2048))?,
        })
    }

    /// The most tokens that one sequence may hold.
    pub fn context(&self) -> usize {
        self.context
    }

    /// The rotary angle per position of each pair in a head, in f32 as transformers has it.
    pub(crate) fn frequencies(&self) -> Vec<f32> {
        let half = self.heads.size / 2;
        (0..half).map(|i| self.rope_theta.powf(i as f32 / half as f32).recip()).collect()
    }
}

fn refuse_unsupported(config: &Value) -> Result<(), String> {
    if config["model_type"].is_null() {
        return Err("`model_type` is missing".to_owned());
    }
    // Every field that changes what a Llama computes, with the one value that the decoder implements.
    let supported = [
        ("model_type", json!("llama")),
        ("architectures", json!(["LlamaForCausalLM"])),
        ("auto_map", Value::Null),
        ("quantization_config", Value::Null),
        ("hidden_act", json!("silu")),
        ("attention_bias", json!(false)),
        ("mlp_bias", json!(false)),
        ("attention_dropout", json!(0)),
        ("sliding_window", Value::Null),
        ("rope_interleaved", json!(false)),
        ("partial_rotary_factor", json!(1)),
        ("rope_scaling/rope_type", json!("default")),
        ("rope_scaling/type", json!("default")),
        ("rope_scaling/factor", json!(1)),
        ("rope_parameters/rope_type", json!("default")),
        ("rope_parameters/type", json!("default")),
        ("rope_parameters/partial_rotary_factor", json!(1)),
    ];
    for (name, expected) in supported {
        let found = config.pointer(&format!("/{name}")).unwrap_or(&Value::Null);
        let same_number = found.is_number() && found.as_f64() == expected.as_f64();
        if !found.is_null() && *found != expected && !same_number {
            let name = name.replace('/', ".");
            return Err(format!(
                "`{name}` is {found}, which is not supported; rlvr runs models where it is {expected}"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(changes: Value) -> Result<Architecture, String> {
        let mut config = json!({
            "model_type": "llama", "vocab_size": 10, "hidden_size": 8, "intermediate_size": 8,
            "num_hidden_layers": 1, "num_attention_heads": 2, "attention_dropout": 0.0, "rope_scaling": null,
        });
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        Architecture::parse(&config)
    }

    #[test]
    fn both_spellings_of_theta_are_read() {
        assert_eq!(parse(json!({"rope_theta": 5})).unwrap().rope_theta, 5.0);
        let new = json!({"rope_parameters": {"rope_type": "default", "rope_theta": 7.0}});
        assert_eq!(parse(new).unwrap().rope_theta, 7.0);
    }

    #[test]
    fn what_would_run_wrongly_is_refused_by_name() {
        for (changes, name) in [
            (json!({"model_type": "gpt2"}), "gpt2"),
            (json!({"architectures": ["LlamaForSequenceClassification"]}), "architectures"),
            (json!({"hidden_act": "gelu"}), "hidden_act"),
            (json!({"mlp_bias": true}), "mlp_bias"),
            (json!({"attention_dropout": 0.1}), "attention_dropout"),
            (json!({"rope_scaling": {"type": "linear", "factor": 2.0}}), "rope_scaling"),
            (json!({"rope_parameters": {"rope_type": "yarn"}}), "yarn"),
            (json!({"quantization_config": {"bits": 4}}), "quantization_config"),
            (json!({"num_attention_heads": 0}), "num_attention_heads"),
            (json!({"num_key_value_heads": 3}), "num_key_value_heads"),
            (json!({"hidden_size": "8"}), "hidden_size"),
        ] {
            let message = parse(changes).unwrap_err();
            assert!(message.contains(name), "{message}");
        }
    }
}
