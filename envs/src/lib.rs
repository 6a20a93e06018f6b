//! Environments: where tasks come from, how an episode unfolds, and how it is rewarded.

mod environment;

pub use environment::{Environment, Episode, Part, Score, Split, Task, Transition};
pub use rlvr_verifiers::{Attempt, Message, Verdict};
