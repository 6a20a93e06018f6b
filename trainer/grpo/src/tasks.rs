//! Which tasks each step takes: the mix of environments, the order within each, and the cursor that resumes both.

use rlvr_envs::{Split, Task};
use rlvr_model::random;
use serde::{Deserialize, Serialize};

use crate::job::{Env, Job};
use crate::{Error, Result};

const SHUFFLE: u64 = u64::from_le_bytes(*b"shuffle_");

/// A task that a group is to be sampled for.
pub(crate) struct Assignment<'a> {
    pub env: &'a Env,
    pub task: &'a Task,
    pub prompt: Vec<u32>,
}

/// How far one environment has come.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    /// Tasks taken or skipped, over all epochs.
    pub tasks: u64,
    pub groups: u64,
}

pub(crate) struct Cursor {
    pub positions: Vec<Position>,
    /// Each environment's current epoch, and the order of its tasks in it.
    orders: Vec<Option<(u64, Vec<usize>)>>,
}

impl Cursor {
    pub fn new(job: &Job, mut positions: Vec<Position>) -> Self {
        positions.resize(job.envs.len(), Position::default());
        Self { positions, orders: vec![None; job.envs.len()] }
    }

    /// The tasks of the next step, and how many were skipped for the length of their prompts.
    pub fn next<'a>(&mut self, job: &'a Job) -> Result<(Vec<Assignment<'a>>, usize)> {
        let mut skipped = 0;
        let assignments =
            (0..job.config.sampling.prompts).map(|_| self.draw(job, &mut skipped)).collect::<Result<_>>()?;
        Ok((assignments, skipped))
    }

    fn draw<'a>(&mut self, job: &'a Job, skipped: &mut usize) -> Result<Assignment<'a>> {
        // The environment that is furthest behind its share goes next, so every step has the mix, not just the run.
        let due = |index: usize| (self.positions[index].groups as f64 + 0.5) / job.envs[index].config.weight();
        let index = (0..job.envs.len()).min_by(|&a, &b| due(a).total_cmp(&due(b))).unwrap_or(0);
        let env = &job.envs[index];
        let tasks = env.tasks(Split::Train);
        let limit = job.prompt_limit(job.config.sampling.max_tokens)?;
        self.positions[index].groups += 1;
        // The rest of one epoch and the whole of the next have every task.
        for _ in 0..2 * tasks.len() {
            let task = &tasks[self.advance(job, index, tasks.len())];
            let prompt = job.prompt(env, task)?;
            if prompt.len() <= limit {
                return Ok(Assignment { env, task, prompt });
            }
            *skipped += 1;
        }
        Err(job.all_too_long(env, limit))
    }

    fn advance(&mut self, job: &Job, index: usize, count: usize) -> usize {
        let position = &mut self.positions[index].tasks;
        let (epoch, offset) = (*position / count as u64, (*position % count as u64) as usize);
        *position += 1;
        if !job.envs[index].config.shuffle() {
            return offset;
        }
        let order = &mut self.orders[index];
        order.take_if(|(known, _)| *known != epoch);
        let (_, order) = order.get_or_insert_with(|| {
            let mut order: Vec<usize> = (0..count).collect();
            order.sort_by_cached_key(|&task| random(&[SHUFFLE, job.config.seed, index as u64, epoch, task as u64]));
            (epoch, order)
        });
        order[offset]
    }
}

impl Job {
    pub(crate) fn prompt(&self, env: &Env, task: &Task) -> Result<Vec<u32>> {
        let messages = task.prompt.iter().map(|message| (message.role.as_str(), message.content.as_str()));
        self.chat
            .prompt(messages)
            .map_err(|error| Error::Input(format!("task {} of `{}`: {error}", task.id, env.config.id())))
    }

    /// The longest prompt that leaves room for `max_tokens`. A longer one is skipped, never cut.
    pub(crate) fn prompt_limit(&self, max_tokens: usize) -> Result<usize> {
        let context = self.folder.architecture().context();
        if max_tokens >= context {
            return Err(Error::Input(format!(
                "`max_tokens` is {max_tokens}, which leaves no room for a prompt in the model's context of {context} tokens"
            )));
        }
        Ok((context - max_tokens).min(self.config.sampling.max_prompt_tokens.unwrap_or(usize::MAX)))
    }

    pub(crate) fn all_too_long(&self, env: &Env, limit: usize) -> Error {
        Error::Input(format!(
            "every prompt of `{}` is longer than {limit} tokens; raise `sampling.max_prompt_tokens` or lower `max_tokens`",
            env.config.id()
        ))
    }
}
