//! Runs untrusted Python in a confined process.

mod config;

use std::path::PathBuf;

pub use config::{SandboxConfig, SandboxMode};

/// Why a sandbox could not be set up, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SandboxError(String);

/// Starts confined interpreters. Share one through an `Arc`, so that `workers` bounds them all.
#[derive(Debug)]
pub struct Sandbox {}

impl Sandbox {
    /// `private` lists what no candidate may read: task files, the run folder and keys.
    pub fn new(config: &SandboxConfig, _private: &[PathBuf]) -> Result<Self, SandboxError> {
        config.check().map_err(SandboxError)?;
        Ok(Self {})
    }
}
