//! Environments: where tasks come from, how an episode unfolds, and how it is rewarded.

mod audit;
mod catalogue;
mod columns;
mod config;
mod environment;
mod error;
mod files;
mod generators;
mod grade;
mod kinds;
mod load;
mod report;
mod rewards;
mod single_turn;
mod source;

pub use audit::{QUICK_SAMPLE, audit};
pub use catalogue::{Catalogue, Entry, catalogue};
pub use config::EnvConfig;
pub use environment::{Environment, Episode, Part, Score, Split, Task, Transition};
pub use error::Error;
pub use grade::grade;
pub use load::{Context, Loaded, load};
pub use report::{Case, Finding, Report, Severity};
pub use rlvr_verifiers::{Attempt, Message, SandboxConfig, SandboxMode, Verdict};
pub use source::Hub;
