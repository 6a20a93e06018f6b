//! Whether the recorded tokens are the ones that the seeded sampler draws, with the recorded log-probs.
//!
//! The sampler reads the recorded tokens and not its own, so a draw that rounding tips the other way changes no
//! later one.

use rlvr_ledger::Episode;
use rlvr_model::{Model, Pass, Pick, Request, Sampler, Sampling, Sequence, uniform};

use super::episode_fault;
use crate::rollout::TRAIN;
use crate::{Config, Memory, Result};

/// The episodes must have been rebuilt, which shows that each is one segment of known tokens that starts with a prompt.
pub(super) struct Draws<'a> {
    pub model: &'a Model,
    pub config: &'a Config,
    pub memory: Memory,
    pub micro_batch: usize,
    pub tolerance: f64,
}

#[derive(Default)]
pub(super) struct Agreement {
    pub tokens: u64,
    /// Tokens that were not drawn again, but lie within the tolerance of the draw.
    pub near_draws: u64,
    pub log_prob_gap: f64,
}

/// Where the sampled tokens are.
fn positions(episode: &Episode) -> Vec<usize> {
    let mask = &episode.segments[0].mask;
    (0..mask.len()).filter(|&at| mask[at] == 1).collect()
}

fn sampled(episode: &Episode) -> impl Iterator<Item = u32> {
    positions(episode).into_iter().map(|at| episode.segments[0].tokens[at])
}

impl Draws<'_> {
    pub fn check(&self, episodes: &[Episode]) -> Result<Agreement> {
        let (indices, played): (Vec<usize>, Vec<&Episode>) =
            episodes.iter().enumerate().filter(|(_, episode)| !episode.turns.is_empty()).unzip();
        let picks = self.picks(&played, 0.0)?;
        let in_doubt =
            |at: &usize| self.tolerance > 0.0 && !sampled(played[*at]).eq(picks[*at].iter().map(|it| it.token));
        let doubts: Vec<usize> = (0..played.len()).filter(in_doubt).collect();

        // Ids rise with the random number, and log-probs that are off by t move no boundary between ids by over t / 2.
        let doubted: Vec<&Episode> = doubts.iter().map(|&at| played[at]).collect();
        let (lowest, highest) =
            (self.picks(&doubted, -self.tolerance / 2.0)?, self.picks(&doubted, self.tolerance / 2.0)?);
        let log_probs = self.log_probs(&doubted)?;

        let mut agreement = Agreement::default();
        for (at, (index, episode)) in indices.into_iter().zip(played).enumerate() {
            let doubt = doubts.binary_search(&at).ok();
            for (nth, (token, &recorded)) in sampled(episode).zip(&episode.segments[0].logprobs).enumerate() {
                let pick = picks[at][nth];
                let (near, log_prob) = match doubt {
                    Some(doubt) => (lowest[doubt][nth].token..=highest[doubt][nth].token, log_probs[doubt][nth]),
                    None => (pick.token..=pick.token, pick.log_prob),
                };
                let gap = (f64::from(log_prob) - f64::from(recorded)).abs();
                let cause = if !near.contains(&token) {
                    format!("sampled token {nth} is {token}, but the run's seed and weights draw {}", pick.token)
                } else if gap.is_nan() || gap > self.tolerance {
                    format!("the log-prob of sampled token {nth} is {recorded}, but the weights give {log_prob}")
                } else {
                    agreement.tokens += 1;
                    agreement.near_draws += u64::from(token != pick.token);
                    agreement.log_prob_gap = agreement.log_prob_gap.max(gap);
                    continue;
                };
                return Err(episode_fault(index, episode, format!("{cause} (the tolerance is {})", self.tolerance)));
            }
        }
        Ok(agreement)
    }

    /// What the sampler draws at each sampled position, with `shift` added to each random number.
    fn picks(&self, episodes: &[&Episode], shift: f64) -> Result<Vec<Vec<Pick>>> {
        let waves = episodes.chunks(self.memory.live_rollouts).map(|wave| self.wave(wave, shift));
        Ok(waves.collect::<Result<Vec<_>>>()?.concat())
    }

    fn wave(&self, episodes: &[&Episode], shift: f64) -> Result<Vec<Vec<Pick>>> {
        let mut sampler = Sampler::new(self.model, Sampling::at(self.config.sampling.temperature as f32), 0);
        let positions: Vec<Vec<usize>> = episodes.iter().map(|episode| positions(episode)).collect();
        // The prompt's last token is each rollout's first request.
        let prefixes: Vec<&[u32]> =
            episodes.iter().zip(&positions).map(|(episode, at)| &episode.segments[0].tokens[..at[0] - 1]).collect();
        let groups: Vec<&[&[u32]]> = prefixes.chunk_by(|a, b| a == b).collect();
        let shared = sampler.share(&groups.iter().map(|group| group[0]).collect::<Vec<_>>())?;
        let parents = shared.iter().zip(&groups).flat_map(|(prefix, group)| std::iter::repeat_n(prefix, group.len()));
        let mut slots: Vec<_> = parents.map(|prefix| sampler.fork(prefix)).collect();

        let mut picks = vec![Vec::new(); episodes.len()];
        for nth in 0..positions.iter().map(Vec::len).max().unwrap_or(0) {
            let (mut live, mut requests) = (Vec::new(), Vec::new());
            for (at, slot) in slots.iter_mut().enumerate().filter(|(at, _)| nth < positions[*at].len()) {
                let Episode { step, group, rollout, segments, .. } = episodes[at];
                let key = [TRAIN, self.config.seed, *step, u64::from(*group), u64::from(*rollout), nth as u64];
                let uniform = (uniform(&key) + shift).clamp(0.0, 1f64.next_down());
                requests.push(Request {
                    tokens: &segments[0].tokens[slot.position()..positions[at][nth]],
                    slot,
                    uniform,
                });
                live.push(at);
            }
            live.into_iter().zip(sampler.next(&mut requests)?).for_each(|(at, pick)| picks[at].push(pick));
        }
        Ok(picks)
    }

    fn log_probs(&self, episodes: &[&Episode]) -> Result<Vec<Vec<f32>>> {
        let sequences = episodes.iter().map(|Episode { group, segments, .. }| Sequence {
            group: *group as usize,
            tokens: &segments[0].tokens,
            mask: &segments[0].mask,
            slot: None,
        });
        let pass = Pass {
            model: self.model,
            temperature: self.config.sampling.temperature as f32,
            micro_batch: self.micro_batch,
            kept: None,
            allowance: self.memory.activations,
        };
        Ok(pass.log_probs(&sequences.collect::<Vec<_>>())?)
    }
}
