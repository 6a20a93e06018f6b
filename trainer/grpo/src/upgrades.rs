//! The steps from which another version of an environment has graded a run, as after an upgrade of rlvr.

use std::fmt;

use rlvr_ledger::Run;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::job::Job;

/// An environment with a small weight is not in every step, so its last version is looked for in so many.
const LOOK_BACK: usize = 1000;

/// A step's manifest lists those that begin with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Upgrade {
    pub step: u64,
    pub env: String,
    pub from: String,
    pub to: String,
}

impl fmt::Display for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { step, env, from, to } = self;
        write!(f, "from step {step}, `{env}` goes on as {to} after {from}, so its rewards or prompts may differ")
    }
}

impl Upgrade {
    pub fn all_of(run: &Run) -> Result<Vec<Self>> {
        (1..=run.last_step()).try_fold(Vec::new(), |all, step| Ok([all, Self::at(run, step)?].concat()))
    }

    /// A run that another trainer wrote has none.
    fn at(run: &Run, step: u64) -> Result<Vec<Self>> {
        Ok(Vec::deserialize(&run.manifest(step)?.provenance.trainer["upgrades"]).unwrap_or_default())
    }

    /// Those that the next step of `run` would begin.
    pub(crate) fn pending(job: &Job, run: &Run) -> Result<Vec<Self>> {
        let (mut unseen, mut pending) = (Vec::from_iter(&job.envs), Vec::new());
        for step in (1..=run.last_step()).rev().take(LOOK_BACK) {
            let (episodes, noted) = (run.episodes(step)?, Self::at(run, step)?);
            let versions = episodes.iter().map(|it| (&it.env_id, &it.env_version));
            for (id, from) in versions.chain(noted.iter().map(|it| (&it.env, &it.to))) {
                for env in unseen.extract_if(.., |env| env.config.id() == id) {
                    let (step, to) = (run.last_step() + 1, env.environment.version().to_string());
                    pending.extend((*from != to).then(|| Self { step, env: id.clone(), from: from.clone(), to }));
                }
            }
            if unseen.is_empty() {
                break;
            }
        }
        Ok(pending)
    }
}
