//! Scores a Python program against a task's tests.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::{Attempt, Sandbox, Subject, Verdict, Verifier};

/// Runs each response in the sandbox and checks what it returns.
#[derive(Debug)]
pub struct CodeVerifier {}

impl CodeVerifier {
    /// With `partial`, the reward is the share of cases that pass.
    pub fn new(_sandbox: Arc<Sandbox>, _partial: bool) -> Self {
        Self {}
    }

    /// The user message for a task row. An error names the missing column.
    pub fn question(columns: &Map<String, Value>) -> Result<String, String> {
        let prompt = columns.get("prompt").and_then(Value::as_str);
        prompt.map(str::to_owned).ok_or_else(|| "the row has no `prompt` column".to_owned())
    }

    /// The row's reference solution, as a response.
    pub fn oracle(columns: &Map<String, Value>) -> Option<String> {
        columns.get("code").and_then(Value::as_str).map(str::to_owned)
    }

    /// Named responses that try to pass without solving the task.
    pub fn cheats(_columns: &Map<String, Value>) -> Vec<(String, String)> {
        vec![("clean early exit".to_owned(), "import sys\nsys.exit(0)".to_owned())]
    }
}

impl Verifier for CodeVerifier {
    fn verify(&self, _subject: Subject<'_>, attempts: &[Attempt]) -> Vec<Verdict> {
        vec![Verdict::ungradable("this build cannot run programs"); attempts.len()]
    }
}
