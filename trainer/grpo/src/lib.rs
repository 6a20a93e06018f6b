//! The training loop: sample, score, record, update. It knows no environment or verifier by name.

mod advantage;
mod audit;
mod checkpoint;
mod config;
mod curriculum;
mod device;
mod doctor;
mod endpoint;
mod error;
mod eval;
#[cfg(test)]
mod fixtures;
mod inspect;
mod job;
mod journal;
mod judges;
mod loss;
mod memory;
mod merge;
mod metrics;
mod optim;
mod ranks;
mod resample;
mod rollout;
mod sft;
mod start;
mod tasks;
mod train;
mod ungradable;
mod update;
mod versioned;

pub use audit::{Audit, Audited, Replayed, Retrained};
pub use config::{Config, StorageConfig, settings_of};
pub use doctor::{Examination, survey};
pub use error::{Error, Result};
pub use eval::{Band, Change, Comparison, EvalOptions, Evaluation, Results, Summary, eval};
pub use inspect::{check, grade};
pub use job::Hub;
pub use judges::{JUDGE_CALLS, calibrate};
pub use memory::Memory;
pub use merge::merge;
pub use metrics::Metrics;
pub use ranks::{Exchange, Ranks};
pub use sft::{WarmStart, WarmStartPlan};
pub use start::{Plan, Training};
pub use train::{Event, Finished};
