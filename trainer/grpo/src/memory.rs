//! How many tokens and rollouts are worked on at once.

use bytesize::ByteSize;
use rlvr_model::Model;

use crate::config::Method;
use crate::{Config, Error, Result};

/// Larger batches than these are no faster on a CPU.
const MICRO_BATCH: usize = 512;
const LIVE_ROLLOUTS: usize = 96;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    /// Tokens in one backward pass.
    pub micro_batch: usize,
    /// Rollouts in one batch of decoding.
    pub live_rollouts: usize,
}

impl Sizes {
    /// The largest sizes that fit in what the weights leave of `memory.budget`.
    pub fn fit(config: &Config, model: &Model, training: bool) -> Result<Self> {
        let Some(budget) = config.memory.budget else {
            return Ok(Self { micro_batch: MICRO_BATCH, live_rollouts: LIVE_ROLLOUTS });
        };
        // Every weight is held twice, by rows and packed. Training adds the gradient, the moments and the reference.
        let extra = 1 + 2 * usize::from(config.optim.kind == Method::Adamw) + 2 * usize::from(config.grpo.beta > 0.0);
        let (frozen, trainable) = model.bytes();
        let held = ByteSize((2 * frozen + (2 + if training { extra } else { 0 }) * trainable) as u64);
        if held >= budget {
            let (budget, held) = (budget.display().si(), held.display().si());
            return Err(Error::Input(format!(
                "`memory.budget` is {budget}, but the weights alone need {held}; raise it"
            )));
        }
        // Half is left for prompts, logits and buffers.
        let spare = usize::try_from((budget.0 - held.0) / 2).unwrap_or(usize::MAX);
        let architecture = model.architecture();
        let rollout = architecture.cache_bytes_per_token() * config.sampling.max_tokens.max(config.eval_max_tokens());
        Ok(Self {
            micro_batch: (spare / architecture.training_bytes_per_token()).clamp(1, MICRO_BATCH),
            live_rollouts: (spare / rollout).clamp(1, LIVE_ROLLOUTS),
        })
    }
}
