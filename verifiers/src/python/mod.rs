//! A reward function written in Python for TRL.

use std::path::Path;
use std::time::Duration;

use crate::{Attempt, Subject, Verdict, Verifier};

/// Why a reward function could not be loaded.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PythonRewardError(String);

/// Calls a TRL reward function in a persistent worker.
#[derive(Debug)]
pub struct PythonReward {}

impl PythonReward {
    /// Starts the worker and loads `function` from `file`.
    pub fn new(
        _file: &Path,
        _function: &str,
        _python: Option<&Path>,
        _timeout: Duration,
        _pass_threshold: f64,
    ) -> Result<Self, PythonRewardError> {
        Err(PythonRewardError("this build cannot run Python rewards".to_owned()))
    }
}

impl Verifier for PythonReward {
    fn verify(&self, _subject: Subject<'_>, attempts: &[Attempt]) -> Vec<Verdict> {
        vec![Verdict::ungradable("this build cannot run Python rewards"); attempts.len()]
    }
}
