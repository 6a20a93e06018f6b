//! AdamW and SGD, gradient clipping, and the schedule of the learning rate.

use std::collections::BTreeMap;
use std::f64::consts::PI;
use std::path::Path;

use candle_core::{DType, Tensor};
use rayon::prelude::*;
use rlvr_model::{Model, read_tensors, write_tensors};

use crate::config::{Method, Optim, Schedule};
use crate::{Config, Result};

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

/// The rate of one iteration of one step, in a run that is to have `steps` steps. As in TRL, a warm-up starts at 0.
pub(crate) fn rate(config: &Config, step: u64, iteration: u64, steps: u64) -> f64 {
    let done = (step - 1) as f64 + iteration as f64 / config.grpo.iterations as f64;
    let warmup = config.optim.warmup as f64;
    let progress = (done - warmup) / (steps as f64 - warmup);
    let share = match config.optim.schedule {
        _ if done < warmup => done / warmup,
        Schedule::Constant => 1.0,
        Schedule::Linear => 1.0 - progress,
        Schedule::Cosine => 0.5 * (1.0 + (PI * progress).cos()),
    };
    config.learning_rate() * share
}

pub(crate) struct Optimiser {
    settings: Optim,
    /// Updates that were applied, which AdamW's bias correction counts.
    pub updates: u64,
    /// `NAME.exp_avg` and `NAME.exp_avg_sq` of each weight; absent ones are zero.
    moments: BTreeMap<String, Tensor>,
}

impl Optimiser {
    pub fn new(settings: &Optim) -> Self {
        Self { settings: settings.clone(), updates: 0, moments: BTreeMap::new() }
    }

    pub fn load(settings: &Optim, updates: u64, file: &Path) -> Result<Self> {
        Ok(Self { settings: settings.clone(), updates, moments: read_tensors(file)?.into_iter().collect() })
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        Ok(write_tensors(file, self.moments.iter().map(|(name, moment)| (name.as_str(), moment)))?)
    }

    /// Applies one gradient per trainable weight, and returns their norm before clipping.
    /// Where that is not finite, nothing changes.
    pub fn apply(&mut self, model: &mut Model, gradients: Vec<Tensor>, rate: f64) -> Result<f64> {
        let square = |gradient: &Tensor| {
            gradient.sqr()?.sum_keepdim(gradient.rank() - 1)?.to_dtype(DType::F64)?.sum_all()?.to_scalar()
        };
        let squares: Vec<f64> = gradients.par_iter().map(square).collect::<candle_core::Result<_>>()?;
        let norm = squares.iter().sum::<f64>().sqrt();
        if !norm.is_finite() {
            return Ok(norm);
        }
        let Optim { kind, clip, weight_decay, .. } = self.settings;
        let scale = if clip > 0.0 { (clip / (norm + 1e-6)).min(1.0) } else { 1.0 };
        self.updates += 1;

        let mut gradients = gradients.into_iter();
        model.update(|name, weight| {
            let Some(gradient) = gradients.next() else { return Ok(weight.clone()) };
            let change = match kind {
                Method::Sgd => (gradient * (scale * rate))?,
                Method::Adamw => self.adamw(name, &gradient, scale, rate)?,
            };
            // As in transformers, the gains of the norms do not decay.
            let decays = weight_decay > 0.0 && weight.rank() > 1;
            Ok(if decays { (weight * (1.0 - rate * weight_decay))? - change } else { weight - change }?)
        })?;
        Ok(norm)
    }

    fn adamw(&mut self, name: &str, gradient: &Tensor, scale: f64, rate: f64) -> candle_core::Result<Tensor> {
        let mut average = |suffix: &str, beta: f64, new: Tensor| -> candle_core::Result<Tensor> {
            let name = format!("{name}.{suffix}");
            let moment = match self.moments.remove(&name) {
                Some(old) => ((old * beta)? + new)?,
                None => new,
            };
            self.moments.insert(name, moment.clone());
            Ok(moment)
        };
        let first = average("exp_avg", BETAS[0], (gradient * (scale * (1.0 - BETAS[0])))?)?;
        let second = average("exp_avg_sq", BETAS[1], (gradient.sqr()? * (scale * scale * (1.0 - BETAS[1])))?)?;
        let [first_bias, second_bias] = BETAS.map(|beta| 1.0 - beta.powf(self.updates as f64));
        (first * (rate / first_bias))? / second.sqrt()?.affine(second_bias.sqrt().recip(), EPSILON)?
    }
}
