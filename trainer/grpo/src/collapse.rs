//! Tells that training has destroyed the policy, and which weights were the last sound ones.
//!
//! What a step samples shows the weights of the step before it. So a checkpoint counts as healthy only once the next
//! step has been seen, and until then the last healthy one is not pruned.

use std::collections::{HashMap, HashSet};

use rlvr_ledger::Episode;
use rlvr_ledger::layout::SEALS;
use rlvr_model::Model;

use crate::advantage::{mean, std};
use crate::checkpoint::Checkpoints;
use crate::job::Job;
use crate::{Config, Error, Metrics, Result};

/// A symptom that may pass must show in so many steps, with no sound one between them.
const PATIENCE: u64 = 5;
/// Or, where the run ends, for enough of them to hold so many groups or examples.
const LEAST_AT_END: u64 = 4;
/// How many times their first size the trainable weights may have. By then nothing of the base model is left.
const MAX_GROWTH: f64 = 100.0;
/// In nats: log-probs that are this close are equal.
const FLAT: f64 = 1e-3;
/// So many tokens are a few, in a reply of at least as many times that.
const FEW: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Symptom {
    Exploded,
    Uniform,
    NotFinite,
    OneToken,
    Noise,
    Diverged,
}

impl Symptom {
    fn may_pass(self) -> bool {
        !matches!(self, Self::Exploded | Self::Uniform)
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Exploded => "its weights are not finite, or over 100 times their first size",
            Self::Uniform => "it gives every token the same chance",
            Self::NotFinite => "its output or its gradient is not finite",
            Self::OneToken => "its replies are one token, or a few in a loop, and earn nothing by it",
            Self::Noise => "its replies have become noise, and none passes",
            Self::Diverged => "its loss is over twice what it was at the start",
        }
    }
}

/// What one step showed of the weights that it began with.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Vitals {
    /// A gradient was not finite.
    skipped: bool,
    uniform: bool,
    /// Of a warm start.
    loss: Option<f64>,
    /// Of a run in which episodes were scored and none passed.
    failed_with: Option<f64>,
    reward: Option<f64>,
    entropy: f64,
    loops: bool,
}

impl Vitals {
    pub fn of_step(config: &Config, episodes: &[Episode], metrics: &Metrics) -> Self {
        let segments = || episodes.iter().flat_map(|episode| &episode.segments);
        let log_probs = || segments().flat_map(|segment| &segment.logprobs).map(|&it| f64::from(it));
        let loops = |episode: &&Episode| {
            let tokens = episode.segments.iter().flat_map(|it| it.tokens.iter().zip(&it.mask));
            let sampled: Vec<u32> = tokens.filter(|&(_, &mask)| mask == 1).map(|(&token, _)| token).collect();
            is_loop(&sampled)
        };
        // A high temperature flattens any model.
        let spread = std(log_probs()).map(|spread| spread * config.sampling.temperature.max(1.0));
        let (reward, entropy) = (metrics.get("reward"), metrics.get("entropy").unwrap_or(0.0));
        Self {
            skipped: metrics.get("updates/skipped") > Some(0.0),
            uniform: spread.is_some_and(|it| it < FLAT) && log_probs().count() >= 16 && mean(log_probs()) < Some(-3.0),
            loss: None,
            failed_with: reward.filter(|_| episodes.iter().all(|episode| !episode.passed)),
            reward,
            entropy,
            loops: 4 * episodes.iter().filter(loops).count() >= 3 * episodes.len(),
        }
    }

    pub fn of_warm_start(job: &Job, metrics: &Metrics) -> Self {
        let loss = metrics.get("loss");
        let is_flat = loss.is_some_and(|loss| (loss - most_entropy(job)).abs() < FLAT);
        Self {
            skipped: metrics.get("updates/skipped") > Some(0.0),
            uniform: is_flat && metrics.get("grad_norm").is_some_and(|norm| norm < 1e-6),
            loss,
            ..Self::default()
        }
    }

    fn is_lost(&self, first: &Self) -> bool {
        self.failed_with.zip(first.reward).is_some_and(|(now, then)| now <= then)
    }

    /// A policy whose entropy has moved far, and that earns nothing, may only have met hard tasks. That is no symptom,
    /// but nor is it a sign of health.
    fn is_sound(&self, first: &Self, most_entropy: f64) -> bool {
        let is_alike = (first.entropy / 2.0..=first.entropy * 2.0).contains(&self.entropy);
        self.symptom(first, most_entropy).is_none() && (is_alike || !self.is_lost(first))
    }

    /// Each is a change for the worse since the `first` step, so a model that began as noise, has learnt to be sure or
    /// brief, or has had nothing to learn from shows none.
    fn symptom(&self, first: &Self, most_entropy: f64) -> Option<Symptom> {
        let is_lost = self.is_lost(first);
        let has_diverged = |(now, then): (f64, f64)| now > 2.0 * then && now > most_entropy / 2.0;
        let is_noise = self.entropy > most_entropy / 2.0 && self.entropy > 2.0 * first.entropy;
        let symptoms = [
            (self.uniform, Symptom::Uniform),
            (self.skipped, Symptom::NotFinite),
            (is_lost && self.loops && !first.loops, Symptom::OneToken),
            (is_lost && is_noise, Symptom::Noise),
            (self.loss.zip(first.loss).is_some_and(has_diverged), Symptom::Diverged),
        ];
        symptoms.into_iter().find_map(|(shows, symptom)| shows.then_some(symptom))
    }
}

/// Whether four fifths of a reply are a few tokens, or repeat phrases. A dead model still draws a stray token at times.
fn is_loop(reply: &[u32]) -> bool {
    let mut counts = HashMap::<u32, usize>::new();
    reply.iter().for_each(|&token| *counts.entry(token).or_default() += 1);
    let mut counts = Vec::from_iter(counts.into_values());
    counts.sort_unstable();
    let commonest: usize = counts.iter().rev().take((reply.len() / FEW).clamp(1, FEW)).sum();
    let phrases = reply.windows(FEW).collect::<HashSet<_>>().len();
    5 * commonest >= 4 * reply.len() || (phrases > 0 && 5 * phrases <= reply.len())
}

/// That of the uniform distribution.
fn most_entropy(job: &Job) -> f64 {
    (job.folder.architecture().vocab as f64).ln()
}

/// The L2 norm of the trainable weights, which are read as for their digest, a piece at a time.
fn weights_norm(model: &Model) -> Result<f64> {
    let (mut sum, mut last) = (0.0, 0.0);
    model.trainable_bytes(|piece| {
        // A lone zero byte says that the piece before it was a name.
        sum += if piece == [0] { 0.0 } else { last };
        last = piece.as_chunks().0.iter().map(|&bytes| f64::from(f32::from_le_bytes(bytes)).powi(2)).sum();
    })?;
    Ok((sum + last).sqrt())
}

pub(crate) struct Health {
    /// The setting to blame, and the groups or examples in a step.
    rate_key: &'static str,
    batch: u64,
    most_entropy: f64,
    first_norm: f64,
    first: Option<Vitals>,
    /// The last step whose weights were seen to be sound, and the last that was looked at.
    healthy: u64,
    seen: u64,
    /// The latest since a sound step, and how many steps have shown one.
    symptom: Option<Symptom>,
    shown: u64,
}

impl Health {
    /// `model` has the weights that training started from.
    pub fn new(job: &Job, model: &Model, rate_key: &'static str, batch: usize) -> Result<Self> {
        Ok(Self {
            rate_key,
            batch: batch as u64,
            most_entropy: most_entropy(job),
            first_norm: weights_norm(model)?,
            first: None,
            healthy: 0,
            seen: 0,
            symptom: None,
            shown: 0,
        })
    }

    /// Takes up the steps to `last`, whose weights `model` has, so that a restart script cannot carry a dead policy to
    /// the end.
    pub fn resume(&mut self, last: u64, model: &Model, vitals: impl Fn(u64) -> Result<Vitals>) -> Result<()> {
        if last == 0 {
            return Ok(());
        }
        let (first, mut latest) = (*self.first.insert(vitals(1)?), Vec::new());
        for step in (1..=last).rev() {
            let shown = vitals(step)?;
            latest.push((step, shown));
            if shown.is_sound(&first, self.most_entropy) {
                break;
            }
        }
        latest.into_iter().rev().for_each(|(step, vitals)| self.note(step, vitals));
        self.weigh(model, true)?;
        // Version 0.1.0 saved such weights, so nothing speaks for its older checkpoints.
        if self.symptom == Some(Symptom::Exploded) {
            self.healthy = 0;
        }
        Ok(())
    }

    pub fn note(&mut self, step: u64, vitals: Vitals) {
        let first = *self.first.get_or_insert(vitals);
        self.seen = step;
        if vitals.is_sound(&first, self.most_entropy) {
            (self.healthy, self.symptom, self.shown) = (step - 1, None, 0);
        } else if let Some(symptom) = vitals.symptom(&first, self.most_entropy) {
            (self.symptom, self.shown) = (Some(symptom), self.shown + 1);
        }
    }

    /// Looks at the weights after the last step that was noted. That reads them all, so it is done before they are
    /// saved, and at ever longer intervals besides.
    pub fn weigh(&mut self, model: &Model, is_saved: bool) -> Result<()> {
        if is_saved || self.seen.is_power_of_two() {
            let norm = weights_norm(model)?;
            if norm.is_nan() || norm > MAX_GROWTH * self.first_norm {
                self.symptom = Some(Symptom::Exploded);
            }
        }
        Ok(())
    }

    /// The checkpoints up to this step are healthy.
    pub fn healthy(&self) -> u64 {
        self.healthy
    }

    /// The same once training is over, when no step will show more.
    pub fn healthy_at_end(&self) -> u64 {
        if self.symptom.is_none() { self.seen } else { self.healthy }
    }

    pub fn is_dead(&self, config: &Config) -> bool {
        let steps = self.shown;
        // One skipped update has changed nothing.
        let is_telling = steps * self.batch >= LEAST_AT_END && (steps > 1 || self.symptom != Some(Symptom::NotFinite));
        let is_long = steps >= PATIENCE || (self.seen == config.steps && is_telling);
        self.symptom.is_some_and(|symptom| !symptom.may_pass() || is_long)
    }

    pub fn check(&self, config: &Config) -> Result<()> {
        self.symptom.filter(|_| self.is_dead(config)).map_or(Ok(()), |symptom| Err(self.stop(config, symptom)))
    }

    /// Sampling refuses an output that is not finite, which after an update is a collapse too.
    pub fn explain(&self, config: &Config, error: Error) -> Error {
        let is_collapse = self.seen > 0 && error.to_string() == rlvr_model::Error::NotFinite.to_string();
        if is_collapse { self.stop(config, Symptom::NotFinite) } else { error }
    }

    /// `latest` is what people load, so it goes back to the last healthy checkpoint, unless a seal covers it.
    fn stop(&self, config: &Config, symptom: Symptom) -> Error {
        let checkpoints = Checkpoints(config);
        let healthy = checkpoints.steps().into_iter().find(|&step| step <= self.healthy.min(self.seen - 1));
        if SEALS.steps(config.out()).is_ok_and(|seals| seals.last() < Some(&self.seen)) {
            checkpoints.link(healthy);
        }
        let way_on = match healthy {
            Some(step) => format!(
                "The last healthy checkpoint is {}: start anew with a lower rate and --from that",
                checkpoints.dir(step).display()
            ),
            None => "No checkpoint is known to be healthy: start anew with a lower rate".to_owned(),
        };
        Error::Failed(format!(
            "stopped at step {}, because the model has collapsed: {}. The likely cause is too high a learning rate \
             (`{}` is {}). {way_on}",
            self.seen,
            symptom.describe(),
            self.rate_key,
            config.learning_rate()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_may_have_stray_tokens_and_a_short_answer_is_none() {
        let strays = Vec::from_iter((0..500).map(|at| if at % 10 == 0 { at } else { 7 }));
        let phrase = Vec::from_iter((0..500).map(|at| at % 12));
        assert!([&[2][..], &[7; 16], &strays, &phrase].into_iter().all(is_loop));
        let prose = Vec::from_iter((0..500).map(|at| if at % 2 == 0 { at } else { at % 8 }));
        assert!(![&[5, 2][..], &[5, 5, 2], &prose].into_iter().any(is_loop));
    }

    /// With the entropy and the rewards of a real model, whose vocabulary has 11 nats.
    #[test]
    fn only_a_change_for_the_worse_is_a_symptom() {
        let step = |entropy, reward, passes: bool, loops| Vitals {
            entropy,
            reward: Some(reward),
            failed_with: (!passes).then_some(reward),
            loops,
            ..Vitals::default()
        };
        let loss = |loss| Vitals { loss: Some(loss), ..Vitals::default() };
        let (able, unable) = (step(1.0, 0.3, true, false), step(1.0, 0.0, false, false));
        for (first, now, expected) in [
            (able, step(0.0, 0.0, false, true), Some(Symptom::OneToken)),
            (unable, step(0.0, 0.0, false, true), Some(Symptom::OneToken)),
            (able, step(8.0, 0.0, false, false), Some(Symptom::Noise)),
            (able, Vitals { skipped: true, ..able }, Some(Symptom::NotFinite)),
            (loss(1.5), loss(8.0), Some(Symptom::Diverged)),
            // Converged, without signal, on hard tasks, paid for brevity, and random from the start.
            (able, step(0.0, 1.0, true, true), None),
            (unable, unable, None),
            (able, unable, None),
            (unable, step(0.0, 0.9, false, true), None),
            (step(10.0, 0.0, false, false), step(10.5, 0.0, false, false), None),
            (loss(0.1), loss(2.0), None),
            (loss(11.5), loss(12.0), None),
        ] {
            assert_eq!(now.symptom(&first, 11.0), expected, "{first:?} to {now:?}");
        }
    }
}
