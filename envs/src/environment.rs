//! The `Environment` and `Episode` traits, and the values that cross them.

use rlvr_verifiers::{Attempt, Message, Verdict};
use serde_json::{Map, Value};

/// One problem to solve.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// Unique within its environment, and the same whenever the same bytes are loaded.
    pub id: String,
    /// The opening of the conversation, the system message included.
    pub prompt: Vec<Message>,
    /// The task's row. Verifiers see it; the policy never does.
    pub columns: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Train,
    Eval,
}

/// A taskset, the harness in which the policy acts, and the rewards.
pub trait Environment: Send + Sync {
    /// Changes whenever the same actions could earn other observations or rewards.
    fn version(&self) -> &str;

    /// Empty for a split that the config does not give.
    fn tasks(&self, split: Split) -> &[Task];

    /// Starts an episode whose first observation is `task.prompt`. Equal seeds give equal episodes.
    ///
    /// An error is the reason why the episode is ungradable.
    fn reset(&self, task: &Task, seed: u64) -> Result<Box<dyn Episode>, String>;

    /// Scores the final responses of one group's episodes, in order.
    fn score(&self, task: &Task, attempts: &[Attempt]) -> Vec<Score>;

    /// A response that solves the task, where the environment knows one.
    fn oracle(&self, task: &Task) -> Option<String>;
}

/// One episode in progress.
pub trait Episode: Send {
    /// Applies the policy's action. An error is the reason why the episode is ungradable; whatever the policy
    /// caused is an observation instead.
    fn step(&mut self, action: &str) -> Result<Transition, String>;

    /// Releases whatever the episode holds. Called once, however the episode ended.
    fn close(self: Box<Self>) {}
}

/// What an action led to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transition {
    /// The messages that the policy sees next.
    pub observation: Vec<Message>,
    /// The task reached an end of its own.
    pub terminated: bool,
    /// A limit ended the episode first.
    pub truncated: bool,
}

/// An episode's verdict, and the parts that it is made of.
#[derive(Clone, Debug, PartialEq)]
pub struct Score {
    /// The reward is the weighted sum of the parts, and `passed` is the task's own check, never a shaping reward.
    /// One ungradable part makes the episode ungradable.
    pub verdict: Verdict,
    pub parts: Vec<Part>,
}

/// One entry of an environment's weighted list of rewards.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub name: String,
    pub weight: f64,
    pub verdict: Verdict,
}
