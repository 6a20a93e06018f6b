//! The `Verifier` trait, with what it is shown and what it answers.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self { role: role.to_owned(), content: content.into() }
    }
}

/// The task that a group of attempts answers.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub prompt: &'a [Message],
    /// The task's row, expected answers included.
    pub columns: &'a Map<String, Value>,
}

/// One response to a task.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub response: String,
    /// The policy's own ids for the response, which a verifier may count or hand on but never reads.
    /// `None` when the response did not come from a policy.
    pub completion_ids: Option<Vec<u32>>,
}

impl Attempt {
    pub fn text(response: impl Into<String>) -> Self {
        Self { response: response.into(), completion_ids: None }
    }
}

/// What one verifier says of one attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Whatever the policy caused is scored: wrong, unparsable, crashed or out of time. `reward` is finite.
    Scored { reward: f64, passed: bool, reason: String },
    /// The verifier, the gold answer or a server is broken, so nothing is known about the attempt.
    Ungradable { reason: String },
}

impl Verdict {
    /// Reward 1 for a pass and 0 for a failure.
    pub fn binary(passed: bool, reason: impl Into<String>) -> Self {
        Self::Scored { reward: f64::from(u8::from(passed)), passed, reason: reason.into() }
    }

    pub fn ungradable(reason: impl Into<String>) -> Self {
        Self::Ungradable { reason: reason.into() }
    }
}

/// Scores the attempts of one group. Several threads may call it at once.
pub trait Verifier: Send + Sync {
    /// Returns one verdict per attempt, in order.
    fn verify(&self, subject: Subject<'_>, attempts: &[Attempt]) -> Vec<Verdict>;
}
