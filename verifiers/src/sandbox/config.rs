//! The config's `[sandbox]` table.

use std::path::PathBuf;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// Whether the kernel confines candidate programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SandboxMode {
    #[default]
    Enforced,
    /// Only the limits on time, memory and output hold: a candidate can do whatever its user can.
    None,
}

/// How candidate programs are run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxConfig {
    pub mode: SandboxMode,
    /// A name to look up on `PATH`, or a path. By default `python3`.
    pub python: Option<PathBuf>,
    /// Seconds that one test case may take. Time spent waiting for a free core does not count.
    pub timeout: f64,
    /// The address space of one candidate.
    pub memory: ByteSize,
    /// How many candidates may be alive at once. By default one per core.
    pub workers: Option<usize>,
}

impl Default for SandboxConfig {
    fn default() -> Self {
        Self { mode: SandboxMode::Enforced, python: None, timeout: 10.0, memory: ByteSize::mb(512), workers: None }
    }
}

impl SandboxConfig {
    /// Checks every value's range. The error names the key.
    pub fn check(&self) -> Result<(), String> {
        if !(0.01..=3600.0).contains(&self.timeout) {
            return Err(format!("sandbox.timeout is {}, but must be between 0.01 and 3600 seconds", self.timeout));
        }
        if !(ByteSize::mb(64)..=ByteSize::tb(1)).contains(&self.memory) {
            return Err(format!(
                "sandbox.memory is {} bytes, but must be between \"64MB\" and \"1TB\"; write it with a unit, as in \"512MB\"",
                self.memory.as_u64()
            ));
        }
        if let Some(workers) = self.workers.filter(|workers| !(1..=1024).contains(workers)) {
            return Err(format!("sandbox.workers is {workers}, but must be between 1 and 1024"));
        }
        if self.python.as_ref().is_some_and(|python| python.as_os_str().is_empty()) {
            return Err("sandbox.python is empty; give an interpreter's name or path, or leave the key out".to_owned());
        }
        Ok(())
    }
}
