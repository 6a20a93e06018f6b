//! `--replay`: the same tasks, the recorded actions, and the environments' own observations and rewards.

use rayon::prelude::*;
use rlvr_envs::{Loaded, Score, Verdict};
use rlvr_ledger::{Episode, Outcome};
use serde::Serialize;

use super::episode::{Opening, compare, header, play, recorded_score};
use super::episode_fault;
use crate::job::Job;
use crate::rollout::record::Record;
use crate::tasks::{Assignment, Cursor};
use crate::{Error, Result};

/// What a replay without a fault found.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    pub episodes: u64,
    /// Episodes that could not be graded in the run, and cannot now.
    pub ungradable: u64,
    /// The rewards whose verdicts were taken as recorded.
    pub not_replayable: Vec<String>,
}

pub(super) struct Replayer<'a> {
    job: &'a Job,
    loaded: &'a [Loaded],
    cursor: Cursor,
    found: Replayed,
    /// Episodes that could be graded in only one of the run and the replay: how many, and the first.
    unconfirmed: Option<(u64, Error)>,
}

impl<'a> Replayer<'a> {
    pub fn new(job: &'a Job, loaded: &'a [Loaded], skipped: &[String]) -> Self {
        let found = Replayed { episodes: 0, ungradable: 0, not_replayable: skipped.to_vec() };
        Self { job, loaded, cursor: Cursor::new(job, Vec::new()), found, unconfirmed: None }
    }

    pub fn check(&mut self, step: u64, episodes: &[Episode]) -> Result<()> {
        let (assignments, _) = self.cursor.next(self.job)?;
        let size = self.job.config.sampling.group_size;
        let groups = episodes.par_chunks(size).zip(&assignments).enumerate();
        // Collecting in two goes yields the first fault in the file, and not the first that some thread met.
        let groups: Vec<_> = groups.map(|(at, (group, task))| self.group(step, at * size, group, task)).collect();
        for doubt in groups.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            self.unconfirmed.get_or_insert((0, doubt)).0 += 1;
        }
        self.found.episodes += episodes.len() as u64;
        self.found.ungradable += episodes.iter().filter(|it| it.outcome == Outcome::Ungradable).count() as u64;
        Ok(())
    }

    /// Replays the group whose first episode is at `first`, and returns what it could not confirm.
    fn group(&self, step: u64, first: usize, group: &[Episode], assignment: &Assignment<'_>) -> Result<Vec<Error>> {
        let Assignment { env, task, prompt } = assignment;
        let (id, version) = (env.config.id(), env.environment.version());
        if group[0].env_id == id && group[0].env_version != version {
            return Err(Error::Input(format!(
                "step {step} was graded by version {:?} of `{id}`, and this build has {version:?}; replay it with the \
                 rlvr that made it",
                group[0].env_version
            )));
        }
        let replay = |(index, recorded): (usize, &Episode)| {
            let header = Episode {
                env_id: id.to_owned(),
                env_version: version.to_owned(),
                task_id: task.id.clone(),
                max_reward: Some(env.max_reward),
                ..header(self.job, step, index)
            };
            let harness = env.environment.reset(task, header.seed);
            let opening = Opening { header, state: &task.prompt, prompt, max_turns: env.config.max_turns() };
            play(self.job, recorded, opening, harness).map_err(|cause| episode_fault(index, recorded, cause))
        };
        let records: Vec<Record> = (first..).zip(group).map(replay).collect::<Result<_>>()?;
        let attempts: Vec<_> = records.iter().filter_map(Record::attempt).collect();
        let mut scores = env.environment.score(task, &attempts).into_iter();

        let mut doubts = Vec::new();
        for ((index, recorded), record) in (first..).zip(group).zip(records) {
            let score = record.attempt().and_then(|_| scores.next()).map(|score| {
                let (score, then) = (self.with_skipped(id, score, recorded), recorded_score(recorded));
                let doubt = match (&then.verdict, &score.verdict) {
                    (Verdict::Ungradable { reason }, Verdict::Scored { reward, .. }) => {
                        format!("it is recorded as ungradable ({reason:?}), but the replay gives it {reward}")
                    }
                    (Verdict::Scored { .. }, Verdict::Ungradable { reason }) => {
                        format!("it is recorded as scored, but cannot be graded now ({reason:?})")
                    }
                    _ => return score,
                };
                doubts.push(episode_fault(index, recorded, doubt));
                then
            });
            compare(recorded, record.finish(&mut score.into_iter()), "the replay gives")
                .map_err(|cause| episode_fault(index, recorded, cause))?;
        }
        Ok(doubts)
    }

    /// Puts the recorded verdicts in the place of the skipped rewards, so that the sum is still checked.
    fn with_skipped(&self, env_id: &str, mut score: Score, recorded: &Episode) -> Score {
        for (part, then) in score.parts.iter_mut().zip(recorded_score(recorded).parts) {
            if self.found.not_replayable.contains(&part.name) {
                part.verdict = then.verdict;
            }
        }
        let mut envs = self.job.envs.iter().zip(self.loaded);
        match envs.find(|(env, _)| env.config.id() == env_id) {
            Some((_, loaded)) => Score { verdict: loaded.total(&score.parts), ..score },
            None => score,
        }
    }

    /// A verifier that failed for a moment looks just like a forger who drops episodes from the loss. So such episodes
    /// are a fault, but one that waits until all else has been checked.
    pub fn finish(self) -> Result<Replayed> {
        let Some((count, first)) = self.unconfirmed else { return Ok(self.found) };
        Err(Error::Failed(format!(
            "{first}\n{count} of {} episodes could be graded in only one of the run and the replay; all else matches",
            self.found.episodes
        )))
    }
}
