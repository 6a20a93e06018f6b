//! Builds the Landlock rules and the seccomp filter that a child takes on.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use seccompiler::BpfProgram;

use super::syscalls;

/// Older kernels enforce the part that they know, and the seccomp filter covers the rest.
const NEWEST: ABI = ABI::V6;

pub(in crate::sandbox) struct Policy {
    readable: Vec<PathBuf>,
    filter: Arc<BpfProgram>,
    exec_key: [u64; 2],
}

/// A `Policy` made ready for one child.
pub(in crate::sandbox) struct Confinement {
    pub(super) ruleset: OwnedFd,
    pub(super) filter: Arc<BpfProgram>,
    pub(super) exec_key: [u64; 2],
}

impl Policy {
    pub fn new(readable: Vec<PathBuf>) -> Result<Self, String> {
        check_landlock()?;
        fs::metadata("/proc/self/stat").map_err(|error| format!("/proc is needed to watch the limits: {error}"))?;
        // The standard library keys this hasher from the system's random source.
        let exec_key = [0, 1].map(|index| RandomState::new().hash_one(index));
        let filter = syscalls::filter(exec_key).map_err(|error| format!("no seccomp filter fits: {error}"))?;
        Ok(Self { readable, filter: Arc::new(filter), exec_key })
    }

    pub fn confine_to(&self, scratch: &Path) -> Result<Confinement, String> {
        let ruleset = self.ruleset(scratch).map_err(|error| format!("Landlock refused the rules: {error}"))?;
        let ruleset = ruleset.ok_or("Landlock is not enforced")?;
        Ok(Confinement { ruleset, filter: self.filter.clone(), exec_key: self.exec_key })
    }

    fn ruleset(&self, scratch: &Path) -> Result<Option<OwnedFd>, RulesetError> {
        use AccessFs::{MakeDir, MakeReg, ReadDir, ReadFile, Refer, RemoveDir, RemoveFile, Truncate, WriteFile};
        let plain_files =
            ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer;
        let ruleset = Ruleset::default()
            .handle_access(AccessFs::from_all(NEWEST))?
            .handle_access(AccessNet::from_all(NEWEST))?
            .scope(Scope::from_all(NEWEST))?
            .create()?
            .add_rules(path_beneath_rules(&self.readable, AccessFs::from_read(NEWEST)))?
            .add_rules(path_beneath_rules(["/dev/null"], WriteFile | Truncate))?
            .add_rules(path_beneath_rules([scratch], plain_files))?;
        Ok(ruleset.into())
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy").field("readable", &self.readable).finish_non_exhaustive()
    }
}

#[allow(unsafe_code)]
fn check_landlock() -> Result<(), String> {
    const ASK_VERSION: usize = 1;
    // SAFETY: with this flag the call reads no memory and opens nothing.
    if unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) } > 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    Err(match error.raw_os_error() {
        Some(libc::ENOSYS) => "the kernel has no Landlock, or the container runtime hides it, as gVisor does".into(),
        Some(libc::EOPNOTSUPP) => "Landlock is switched off; add it to the kernel's `lsm=` boot option".into(),
        _ => format!("Landlock is blocked, probably by the container's seccomp profile: {error}"),
    })
}
