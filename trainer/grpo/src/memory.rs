//! What a job needs of `memory.budget`, and how it spends the rest. With the tuned ops, no result depends on it.

use bytesize::ByteSize;
use rlvr_envs::Split;
use rlvr_model::{Footprint, Settings};
use sysinfo::{ProcessesToUpdate, System};

use crate::config::Method;
use crate::job::{Env, Job};
use crate::{Error, Result};

/// Tokens in one batch of the backward pass, and rollouts in one of decoding. More are no faster on a CPU.
pub(crate) const MICRO_BATCH: usize = 512;
const LIVE_ROLLOUTS: u64 = 96;
/// The default budget, as a share of the machine's or the container's memory.
const DEFAULT_SHARE: f64 = 0.8;
/// What the allocator holds beyond what is in use: a share of it, and bytes for each thread.
const SLACK: f64 = 0.2;
const SLACK_PER_THREAD: u64 = 24 << 20;
/// Bytes of an episode in memory, as a record and as text: for each token, and besides.
const RECORD: (u64, u64) = (40, 4 << 10);
/// Only the tasks with the most text are tokenised to find the longest prompt.
const LONGEST: usize = 8;

/// A job's memory, in bytes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Memory {
    pub budget: u64,
    /// The estimated peak with one rollout at a time and nothing kept.
    pub least: u64,
    /// The estimated peak within the budget, if every episode is as long as it may be.
    pub expected: u64,
    pub(crate) live_rollouts: usize,
    /// For the activations that sampling keeps, and for all those of a backward pass.
    pub(crate) kept: usize,
    pub(crate) activations: usize,
}

/// The memory of the machine or its container, and how much of it this process holds already.
fn measure() -> (u64, u64) {
    let mut system = System::new();
    system.refresh_memory();
    let pid = sysinfo::get_current_pid().ok();
    system.refresh_processes(ProcessesToUpdate::Some(pid.as_slice()), false);
    let process = pid.and_then(|pid| system.process(pid));
    let limits = [process.and_then(|process| process.cgroup_limits()), system.cgroup_limits()];
    let total = limits.into_iter().flatten().map(|limits| limits.total_memory).fold(system.total_memory(), u64::min);
    (total, process.map_or(0, |process| process.memory()))
}

/// The most that this process has held, where the system says.
pub(crate) fn peak() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes: u64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes * 1024)
}

impl Job {
    fn longest_prompt(&self, max_tokens: usize) -> Result<u64> {
        let mut longest = 0;
        for env in &self.envs {
            let mut tasks: Vec<_> = env.tasks(Split::Train).iter().chain(env.tasks(Split::Eval)).collect();
            tasks.sort_by_cached_key(|task| task.prompt.iter().map(|message| message.content.len()).sum::<usize>());
            for task in tasks.iter().rev().take(LONGEST) {
                longest = longest.max(self.prompt(env, task)?.len());
            }
        }
        Ok(longest.min(self.prompt_limit(max_tokens)?) as u64)
    }

    /// Refuses a job that cannot fit. Without `training` it only evaluates.
    pub(crate) fn memory(&self, settings: Settings<'_>, training: bool) -> Result<Memory> {
        let config = &self.config;
        let Footprint {
            weights, trainable, largest_trainable, cache, least_kept, most_kept, block, logits, head, ..
        } = self.folder.architecture().footprint(settings);
        let evaluates = !training || config.evaluates_at(config.steps);
        let lengths = [training.then_some(config.sampling.max_tokens), evaluates.then(|| config.eval_max_tokens())];
        let [shortest, reply] =
            [usize::min, usize::max].map(|pick| lengths.into_iter().flatten().reduce(pick).unwrap_or(0));
        let (prompt, reply) = (self.longest_prompt(shortest)?, reply as u64);
        let (total, process) = measure();
        let budget = config.memory.budget.map_or((total as f64 * DEFAULT_SHARE) as u64, |budget| budget.0);

        // Training holds the moments and the reference throughout, and the gradient during the update.
        let copies = 2 * u64::from(config.optim.kind == Method::Adamw) + 2 * u64::from(config.grpo.beta > 0.0);
        let state = weights + if training { copies * trainable } else { 0 };
        let (prompts, episodes) =
            (config.sampling.prompts as u64, (config.sampling.prompts * config.sampling.group_size) as u64);
        let most_tasks = |env: &Env| env.tasks(if self.has_eval_tasks() { Split::Eval } else { Split::Train }).len();
        let evaluated: usize =
            self.envs.iter().map(|env| most_tasks(env).min(config.eval.limit.unwrap_or(usize::MAX))).sum();
        let records =
            (u64::from(training) * episodes).max(u64::from(evaluates) * (evaluated * config.eval.samples) as u64);
        let held = state + records * (RECORD.0 * (prompt + reply) + RECORD.1);
        let batch = |each: u64, count: u64| each.max((each * count).min(MICRO_BATCH as u64));
        let (prompt_rows, reply_rows) = (batch(prompt, prompts), batch(config.sampling.max_tokens as u64, episodes));

        let sizes = [training.then_some(config.sampling.group_size), evaluates.then_some(config.eval.samples)];
        let rollout = logits + cache * (reply + prompt.div_ceil(sizes.into_iter().flatten().min().unwrap_or(1) as u64));
        let sampling = prompt * cache + batch(prompt, LIVE_ROLLOUTS) * block;
        let taped = (prompt_rows + reply_rows) * least_kept;
        let backward = (2 * prompt_rows + reply_rows) * cache + prompt_rows.max(reply_rows) * block + head;
        // A resume has two models for a moment, in the room of AdamW's moments where there are any.
        let restoring = if config.optim.kind == Method::Sgd { trainable } else { 0 };
        let update = if training { trainable + backward.max(4 * largest_trainable).max(restoring) } else { 0 };

        let outside = process + SLACK_PER_THREAD * config.threads().min(16) as u64;
        let resident = |used: u64| outside + ((held + used) as f64 * (1.0 + SLACK)) as u64;
        let least = resident((sampling + rollout).max(if training { update + taped } else { 0 }));
        if least > budget {
            let [least, budget, state] = [least, budget, state].map(|bytes| ByteSize(bytes).display().si());
            let whose =
                if config.memory.budget.is_some() { "`memory.budget` is" } else { "`memory.budget` defaults here to" };
            let smaller =
                if settings.train_base { "train an adapter with `lora.rank`" } else { "take a smaller model" };
            return Err(Error::Input(format!(
                "this job needs about {least}, of which {state} is weights and their state, but {whose} {budget}; \
                 raise that, lower `sampling.max_tokens`, `sampling.max_prompt_tokens` or the number of episodes, or {smaller}"
            )));
        }

        let spare = (((budget - outside) as f64 / (1.0 + SLACK)) as u64).saturating_sub(held);
        let wanted = if evaluates { LIVE_ROLLOUTS } else { episodes.min(LIVE_ROLLOUTS) };
        let live = (spare.saturating_sub(sampling) / rollout).clamp(1, wanted);
        let decoding = sampling + live.min(episodes) * rollout;
        let activations = spare.saturating_sub(update);
        let all = episodes * config.sampling.max_tokens as u64 * most_kept;
        let kept = all.min(spare.saturating_sub(decoding)).min(activations.saturating_sub(prompt_rows * least_kept));
        let training_peak =
            (decoding + kept).max(update + activations.min(kept.max(reply_rows * most_kept) + prompt_rows * most_kept));
        let expected = resident((sampling + live * rollout).max(if training { training_peak } else { 0 }));
        Ok(Memory {
            budget,
            least,
            expected,
            live_rollouts: live as usize,
            kept: kept as usize,
            activations: activations as usize,
        })
    }
}
