//! The linear layers of a decoder block, and the settings and first values of a LoRA adapter on them.

use candle_core::{DType, Device, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::{Architecture, uniform};

/// Tells the adapter's random stream from the others that share the run's seed.
const STREAM: u64 = u64::from_le_bytes(*b"lora-ini");

/// A linear layer, named as in transformers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Target {
    #[serde(rename = "q_proj")]
    Query,
    #[serde(rename = "k_proj")]
    Key,
    #[serde(rename = "v_proj")]
    Value,
    #[serde(rename = "o_proj")]
    Output,
    #[serde(rename = "gate_proj")]
    Gate,
    #[serde(rename = "up_proj")]
    Up,
    #[serde(rename = "down_proj")]
    Down,
}

impl Target {
    pub const ALL: [Self; 7] = [Self::Query, Self::Key, Self::Value, Self::Output, Self::Gate, Self::Up, Self::Down];

    /// The module's path within a block, and its weight's outputs and inputs.
    pub(crate) fn module(self, architecture: &Architecture) -> (&'static str, [usize; 2]) {
        let Architecture { hidden, intermediate, heads, .. } = *architecture;
        match self {
            Self::Query => ("self_attn.q_proj", [heads.query * heads.size, hidden]),
            Self::Key => ("self_attn.k_proj", [heads.kv * heads.size, hidden]),
            Self::Value => ("self_attn.v_proj", [heads.kv * heads.size, hidden]),
            Self::Output => ("self_attn.o_proj", [hidden, heads.query * heads.size]),
            Self::Gate => ("mlp.gate_proj", [intermediate, hidden]),
            Self::Up => ("mlp.up_proj", [intermediate, hidden]),
            Self::Down => ("mlp.down_proj", [hidden, intermediate]),
        }
    }
}

/// An adapter adds `alpha / rank · B · A` to the weight of each target.
#[derive(Clone, Debug, PartialEq)]
pub struct Lora {
    pub rank: usize,
    pub alpha: f64,
    /// Sorted, without repeats.
    pub targets: Vec<Target>,
}

impl Lora {
    pub(crate) fn scale(&self) -> f64 {
        self.alpha / self.rank as f64
    }

    /// A and B as PEFT starts them: A uniform within `1 / sqrt(inputs)`, and B zero.
    pub(crate) fn initial(
        &self,
        [outputs, inputs]: [usize; 2],
        seed: u64,
        layer: usize,
        target: Target,
    ) -> Result<[Tensor; 2]> {
        let bound = (inputs as f64).sqrt().recip();
        let value = |i| ((2.0 * uniform(&[STREAM, seed, layer as u64, target as u64, i as u64]) - 1.0) * bound) as f32;
        let a = Tensor::from_iter((0..self.rank * inputs).map(value), &Device::Cpu)?.reshape((self.rank, inputs))?;
        Ok([a, Tensor::zeros((outputs, self.rank), DType::F32, &Device::Cpu)?])
    }
}
