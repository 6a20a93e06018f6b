//! Calls a reward function that was written for TRL, in a persistent Python worker.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use crate::sandbox::{Interpreter, Process, pack};
use crate::{Attempt, Subject, Verdict, Verifier};

/// A reward file may import torch or load a model.
const LOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// Why a reward function could not be loaded.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PythonRewardError(String);

/// The user's own reward function. It runs with the user's rights, outside the sandbox, on one group at a time.
#[derive(Debug)]
pub struct PythonReward {
    /// As in `reward.py:score`.
    name: String,
    file: PathBuf,
    function: String,
    /// Read once, so that an edit during a run does not take effect at the next restart.
    source: Vec<u8>,
    interpreter: Interpreter,
    timeout: Duration,
    pass_threshold: f64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    worker: Option<Process>,
    /// The places whose tracebacks have been logged.
    logged: HashSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reply {
    Rewards(Vec<Reward>),
    Invalid(String),
    Raised { summary: String, place: String, traceback: String },
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Reward {
    Finite(f64),
    /// What was returned instead.
    Other(String),
}

impl PythonReward {
    /// Starts the worker and loads `function` from `file`. `timeout` is for one call, which scores one group.
    /// An attempt passes if its reward is `pass_threshold` or more.
    pub fn new(
        file: &Path,
        function: &str,
        python: Option<&Path>,
        timeout: Duration,
        pass_threshold: f64,
    ) -> Result<Self, PythonRewardError> {
        let failed =
            |cause: String| PythonRewardError(format!("reward function {}:{function}: {cause}", file.display()));
        if timeout.is_zero() || pass_threshold.is_nan() {
            return Err(failed("the time-out must be above zero, and the pass threshold a number".into()));
        }
        let unreadable = |error| failed(format!("cannot read the file: {error}"));
        let reward = Self {
            // Without the folder, because reasons are stored and should not depend on where the run was made.
            name: format!("{}:{function}", file.file_name().unwrap_or_default().display()),
            source: std::fs::read(file).map_err(unreadable)?,
            file: std::path::absolute(file).map_err(unreadable)?,
            function: function.to_owned(),
            interpreter: Interpreter::find(python)
                .map_err(|cause| failed(format!("{cause}; set the reward's `interpreter` to Python 3.9 or later")))?,
            timeout,
            pass_threshold,
            state: Mutex::default(),
        };
        let worker = Some(reward.start().map_err(failed)?);
        Ok(Self { state: Mutex::new(State { worker, ..State::default() }), ..reward })
    }

    fn start(&self) -> Result<Process, String> {
        let mut worker = Process::trusted(&self.interpreter, &[("rlvr_worker", include_str!("rlvr_worker.py"))])?;
        worker.allow(LOAD_TIMEOUT);
        worker.send(&pack([&*self.file.to_string_lossy(), &self.function]));
        worker.send(&self.source);
        let error = worker.receive().map_err(|stop| format!("Python {stop} while loading the file"))?;
        if error.is_empty() { Ok(worker) } else { Err(String::from_utf8_lossy(&error).into_owned()) }
    }

    /// The error is the rest of a sentence about the function.
    fn call(&self, request: &[u8]) -> Result<Vec<Reward>, String> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.worker.take_if(|worker| worker.has_ended());
        let mut worker = match state.worker.take() {
            Some(worker) => worker,
            None => self.start().map_err(|cause| format!("could not be restarted: {cause}"))?,
        };
        worker.allow(self.timeout);
        worker.send(request);
        let reply = worker.receive().map_err(|stop| stop.to_string())?;
        let reply = serde_json::from_slice(&reply).map_err(|error| format!("garbled its reply: {error}"))?;
        state.worker = Some(worker);
        match reply {
            Reply::Rewards(rewards) => Ok(rewards),
            Reply::Invalid(what) => Err(format!("returned {what}")),
            Reply::Raised { summary, place, traceback } => {
                if state.logged.insert(place) {
                    tracing::warn!("{} raised an exception, which is shown only once:\n{traceback}", self.name);
                }
                Err(format!("raised {summary}"))
            }
        }
    }
}

impl Verifier for PythonReward {
    fn verify(&self, subject: Subject<'_>, attempts: &[Attempt]) -> Vec<Verdict> {
        if attempts.is_empty() {
            return Vec::new();
        }
        let responses: Vec<_> = attempts.iter().map(|attempt| attempt.response.sampled()).collect();
        let ids: Vec<_> =
            attempts.iter().map(|attempt| attempt.completion_ids.as_deref().unwrap_or_default()).collect();
        let request =
            json!({ "prompt": subject.prompt, "columns": subject.columns, "responses": responses, "ids": ids });
        let name = &self.name;
        let verdict = |reward| match reward {
            Reward::Finite(reward) => Verdict::Scored {
                reward,
                passed: reward >= self.pass_threshold,
                reason: format!("{name} returned {reward}"),
            },
            Reward::Other(what) => Verdict::ungradable(format!("{name} returned {what}")),
        };
        let cause = match self.call(request.to_string().as_bytes()) {
            Ok(rewards) if rewards.len() == attempts.len() => return rewards.into_iter().map(verdict).collect(),
            Ok(rewards) => format!("returned {} rewards for {} completions", rewards.len(), attempts.len()),
            Err(cause) => cause,
        };
        vec![Verdict::ungradable(format!("{name} {cause}")); attempts.len()]
    }
}
