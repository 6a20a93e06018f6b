//! Plays groups of episodes. All live rollouts decode in one batch, while environments and verifiers work on
//! threads of their own. Random numbers are keyed by rollout and position, so no timing can change a token.

pub(crate) mod record;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::Scope;
use std::time::{Duration, Instant};

use rlvr_envs::{Score, Transition};
use rlvr_ledger::{Episode, Split};
use rlvr_model::{Chat, Kept, Model, Request, Sampler, Sampling, Slot, random, uniform};

use self::record::{Limits, Record};
use crate::tasks::Assignment;
use crate::{Error, Result};

/// Tell the random streams apart.
pub(crate) const TRAIN: u64 = u64::from_le_bytes(*b"training");
const EVAL: u64 = u64::from_le_bytes(*b"evaluate");
pub(crate) const RESET: u64 = u64::from_le_bytes(*b"resetenv");

/// So many waiting prompts are searched for an opening that they share with those that start.
const FORESIGHT: usize = 32;

/// How often a wait for a slow environment looks at the stop flag.
const PATIENCE: Duration = Duration::from_millis(50);

pub(crate) struct Rollouts<'a> {
    pub model: &'a Model,
    pub chat: &'a Chat,
    pub sampling: Sampling,
    pub split: Split,
    pub seed: u64,
    /// Keys the random streams.
    pub step: u64,
    pub group_size: usize,
    pub max_tokens: usize,
    pub max_turn_tokens: Option<usize>,
    pub live_rollouts: usize,
    /// Bytes in which to keep activations for the backward pass.
    pub kept: usize,
    pub stop: &'a AtomicBool,
}

pub(crate) struct Played {
    /// Group after group, with no advantages yet.
    pub episodes: Vec<Episode>,
    /// The mean over all sampled tokens.
    pub entropy: f64,
    /// How long the model had nothing to do but wait for environments and verifiers.
    pub waited: Duration,
    pub activations: Option<Activations>,
}

/// What the sampler kept, and the slot of each episode in it.
pub(crate) struct Activations {
    pub kept: Kept,
    pub slots: Vec<Option<usize>>,
}

type Harness = Box<dyn rlvr_envs::Episode>;

/// A rollout that holds a slot of the sampler.
struct Live {
    index: usize,
    slot: Slot,
    harness: Harness,
}

/// What another thread has finished.
enum Done {
    Step(Live, std::result::Result<Transition, String>),
    Scores(usize, Vec<Score>),
}

#[derive(Default)]
struct Group {
    prefix: Option<Slot>,
    ended: usize,
    scores: Vec<Score>,
}

struct Driver<'scope, 'a> {
    settings: &'a Rollouts<'a>,
    assignments: &'a [Assignment<'a>],
    scope: &'scope Scope<'scope, 'a>,
    sender: Sender<Done>,
    sampler: Sampler<'a>,
    groups: Vec<Group>,
    /// Of the rollouts that have started, in order, with the sum of their tokens' entropies.
    records: Vec<(Record, f64)>,
    slots: Vec<Option<usize>>,
    decoding: Vec<Live>,
    ended: usize,
    /// Groups whose episodes have all ended, and how many are being scored and have been.
    unscored: VecDeque<usize>,
    scoring: usize,
    scored: usize,
}

impl Rollouts<'_> {
    pub fn play(&self, assignments: &[Assignment<'_>]) -> Result<Played> {
        let (sender, receiver) = channel();
        std::thread::scope(|scope| {
            let driver = Driver {
                settings: self,
                assignments,
                scope,
                sender,
                sampler: Sampler::new(self.model, self.sampling, self.kept),
                groups: assignments.iter().map(|_| Group::default()).collect(),
                records: Vec::new(),
                slots: vec![None; assignments.len() * self.group_size],
                decoding: Vec::new(),
                ended: 0,
                unscored: VecDeque::new(),
                scoring: 0,
                scored: 0,
            };
            driver.run(&receiver)
        })
    }

    fn stream(&self) -> u64 {
        if self.split == Split::Train { TRAIN } else { EVAL }
    }
}

impl<'scope, 'a> Driver<'scope, 'a> {
    fn run(mut self, receiver: &Receiver<Done>) -> Result<Played> {
        let mut waited = Duration::ZERO;
        loop {
            // Also after the last verdict: the signal that asked for the stop may have killed a verifier too.
            if self.settings.stop.load(Ordering::Relaxed) {
                self.decoding.into_iter().for_each(|live| live.harness.close());
                return Err(Error::Interrupted);
            }
            if self.scored == self.groups.len() {
                break;
            }
            self.admit()?;
            self.score()?;
            let first = if self.decoding.is_empty() {
                let (started, first) = (Instant::now(), receiver.recv_timeout(PATIENCE).ok());
                waited += started.elapsed();
                first
            } else {
                self.decode().map(|()| None)?
            };
            for done in first.into_iter().chain(receiver.try_iter()) {
                self.receive(done)?;
            }
        }
        let tokens: usize = self.records.iter().map(|(record, _)| record.sampled()).sum();
        let entropy = self.records.iter().map(|(_, entropy)| entropy).sum::<f64>() / tokens.max(1) as f64;
        let mut records = self.records.into_iter();
        let mut episodes = Vec::new();
        for group in self.groups {
            let mut scores = group.scores.into_iter();
            episodes
                .extend(records.by_ref().take(self.settings.group_size).map(|(record, _)| record.finish(&mut scores)));
        }
        let activations = self.sampler.into_kept().map(|kept| Activations { kept, slots: self.slots });
        Ok(Played { episodes, entropy, waited, activations })
    }

    /// Starts as many waiting rollouts as there is room for. A group's prompt is read when its first one starts.
    fn admit(&mut self) -> Result<()> {
        let size = self.settings.group_size;
        let starting = self.records.len()..(self.ended + self.settings.live_rollouts).min(self.groups.len() * size);
        let opening = starting.start.div_ceil(size)..starting.end.div_ceil(size);
        let seen = self.assignments[opening.start..].iter().take(if opening.is_empty() {
            0
        } else {
            opening.len() + FORESIGHT
        });
        // The prompt's last token is each rollout's first request.
        let prefixes: Vec<&[u32]> = seen.map(|it| &it.prompt[..it.prompt.len() - 1]).collect();
        let slots = self.sampler.share_first(opening.len(), &prefixes)?;
        for (group, prefix) in self.groups[opening].iter_mut().zip(slots) {
            group.prefix = Some(prefix);
        }
        starting.into_iter().try_for_each(|index| self.start(index))
    }

    fn start(&mut self, index: usize) -> Result<()> {
        let settings = self.settings;
        let group = index / settings.group_size;
        let Assignment { env, task, prompt } = &self.assignments[group];
        let seed = random(&[RESET, settings.stream(), settings.seed, settings.step, group as u64]);
        let episode = Episode {
            split: settings.split,
            group: group as u32,
            rollout: (index % settings.group_size) as u32,
            policy_step: settings.step.saturating_sub(1),
            env_id: env.config.id().to_owned(),
            env_version: env.environment.version().to_owned(),
            task_id: task.id.clone(),
            seed,
            max_reward: Some(env.max_reward),
            ..Episode::default()
        };
        let limits = Limits {
            max_tokens: settings.max_tokens,
            max_turn_tokens: settings.max_turn_tokens.unwrap_or(usize::MAX),
            max_turns: env.config.max_turns(),
            context: settings.model.architecture().context(),
        };
        self.records.push((Record::new(episode, &task.prompt, prompt, limits), 0.0));
        match (env.environment.reset(task, seed), &self.groups[group].prefix) {
            (Ok(harness), Some(prefix)) => {
                let slot = self.sampler.fork(prefix);
                self.slots[index] = Some(slot.id());
                self.decoding.push(Live { index, slot, harness });
            }
            (reset, _) => {
                self.records[index].0.abandon(reset.err().unwrap_or_default());
                self.end(index);
            }
        }
        Ok(())
    }

    /// One more token for every rollout whose turn it is.
    fn decode(&mut self) -> Result<()> {
        let Rollouts { seed, step, group_size, chat, .. } = *self.settings;
        let stream = self.settings.stream();
        let mut requests = Vec::new();
        for Live { index, slot, .. } in &mut self.decoding {
            let record = &self.records[*index].0;
            let key = [
                stream,
                seed,
                step,
                (*index / group_size) as u64,
                (*index % group_size) as u64,
                record.sampled() as u64,
            ];
            requests.push(Request { tokens: &record.tokens()[slot.position()..], slot, uniform: uniform(&key) });
        }
        let picks = self.sampler.next(&mut requests)?;
        for (mut live, pick) in std::mem::take(&mut self.decoding).into_iter().zip(picks) {
            let (record, entropy) = &mut self.records[live.index];
            *entropy += f64::from(pick.entropy);
            match record.push(pick, chat)? {
                None => self.decoding.push(live),
                Some(action) => self.spawn(move || {
                    let step = catch_unwind(AssertUnwindSafe(|| live.harness.step(&action)));
                    Done::Step(live, step.unwrap_or_else(|_| Err("the environment crashed".to_owned())))
                })?,
            }
        }
        Ok(())
    }

    fn receive(&mut self, done: Done) -> Result<()> {
        match done {
            Done::Scores(group, scores) => {
                self.groups[group].scores = scores;
                self.scoring -= 1;
                self.scored += 1;
            }
            Done::Step(live, step) => {
                let record = &mut self.records[live.index].0;
                match step {
                    Ok(transition) if record.observe(&transition, self.settings.chat)? => {
                        self.decoding.push(live);
                        return Ok(());
                    }
                    Ok(_) => {}
                    Err(reason) => record.abandon(reason),
                }
                live.harness.close();
                self.sampler.release(live.slot);
                self.end(live.index);
            }
        }
        Ok(())
    }

    /// Counts an episode as over, and its group too if it was the last.
    fn end(&mut self, index: usize) {
        let size = self.settings.group_size;
        let group = &mut self.groups[index / size];
        self.ended += 1;
        group.ended += 1;
        if let Some(prefix) = group.prefix.take_if(|_| group.ended == size) {
            self.sampler.release(prefix);
            self.unscored.push_back(index / size);
        }
    }

    /// Starts on waiting groups, but only on a few at a time, because a stop has to wait for those.
    fn score(&mut self) -> Result<()> {
        let size = self.settings.group_size;
        while self.scoring <= rayon::current_num_threads()
            && let Some(number) = self.unscored.pop_front()
        {
            let attempts: Vec<_> =
                self.records[number * size..][..size].iter().filter_map(|(record, _)| record.attempt()).collect();
            let Assignment { env, task, .. } = self.assignments[number];
            self.scoring += 1;
            self.spawn(move || {
                // A crash gives no scores, which makes the group ungradable.
                let scores = catch_unwind(AssertUnwindSafe(|| env.environment.score(task, &attempts)));
                Done::Scores(number, scores.unwrap_or_default())
            })?;
        }
        Ok(())
    }

    fn spawn(&self, work: impl FnOnce() -> Done + Send + 'scope) -> Result<()> {
        let sender = self.sender.clone();
        let thread = std::thread::Builder::new().spawn_scoped(self.scope, move || _ = sender.send(work()));
        thread.map(drop).map_err(|error| Error::Failed(format!("cannot start a thread for the environment: {error}")))
    }
}
