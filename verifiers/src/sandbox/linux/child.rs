//! Starts, measures and ends a child process.
//!
//! `Command` with `pre_exec` would fork, which copies the trainer's page tables and makes each page of its
//! gigabytes fault again. Here the child borrows the parent's memory until `execve`, as with `posix_spawn`.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, c_char, c_int, c_long, c_void};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fs, mem, ptr};

use super::Confinement;
use crate::sandbox::process::{Launch, MAX_WRITTEN, Usage};

const MAX_OPEN_FILES: u64 = 64;
/// `/proc` counts time in hundredths of a second.
const CLOCK_TICK: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(in crate::sandbox) struct Child {
    pid: libc::pid_t,
    /// Set once the child is reaped, after which `pid` may be somebody else's.
    status: Option<c_int>,
}

/// All that the child needs, made beforehand because it may not allocate.
struct Plan<'a> {
    parent: libc::pid_t,
    arguments: &'a [*const c_char],
    environment: &'a [*const c_char],
    stdio: [RawFd; 3],
    /// The folder and address space of an untrusted child.
    limits: Option<(CString, u64)>,
    confinement: Option<&'a Confinement>,
    failure: Option<Failure>,
}

/// The step that failed, and its `errno`.
type Failure = (&'static str, i32);

impl Child {
    /// The child is killed when the calling thread ends. That thread is left with all signals blocked.
    pub fn spawn(launch: &Launch, stdin: PipeReader, stdout: PipeWriter) -> io::Result<Self> {
        let c_string = |text: &OsStr| CString::new(text.as_bytes());
        let pointers =
            |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect::<Vec<_>>();
        let arguments = [launch.program.as_os_str()].into_iter().chain(launch.arguments.iter().map(OsStr::new));
        let arguments = arguments.map(c_string).collect::<Result<Vec<_>, _>>()?;
        let assignments =
            launch.environment.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        let environment = assignments.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let untrusted = launch.untrusted.as_ref();
        let mut plan = Plan {
            parent: std::process::id() as libc::pid_t,
            arguments: &pointers(&arguments),
            environment: &pointers(&environment),
            stdio: [stdin.as_raw_fd(), stdout.as_raw_fd(), untrusted.map_or(2, |it| it.scratch.log.as_raw_fd())],
            limits: match untrusted {
                Some(untrusted) => Some((c_string(untrusted.scratch.path().as_os_str())?, untrusted.memory)),
                None => None,
            },
            confinement: untrusted.and_then(|untrusted| untrusted.confinement.as_ref()),
            failure: None,
        };
        let mut stack = vec![0u128; 4096];
        // SAFETY: `CLONE_VFORK` suspends this thread until the child has called `execve` or exited, so `plan` and
        // the aligned `stack` outlive its use of them and nobody else touches them. All signals are blocked first,
        // so none of the parent's handlers runs on that stack.
        let pid = unsafe {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, ptr::null_mut());
            let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
            libc::clone(enter, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut plan).cast())
        };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        let mut child = Self { pid, status: None };
        let Some((step, errno)) = plan.failure else { return Ok(child) };
        child.end();
        Err(io::Error::other(format!("{step} failed: {}", io::Error::from_raw_os_error(errno))))
    }

    /// Leaves the child unreaped, so that its id still names its group.
    pub fn has_ended(&mut self) -> bool {
        // SAFETY: `info` is plain data, for which zeroes are valid, and `waitid` sets `si_pid` or leaves it zero.
        self.status.is_some()
            || unsafe {
                let mut info: libc::siginfo_t = mem::zeroed();
                let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
                libc::waitid(libc::P_PID, self.pid as libc::id_t, &mut info, flags) != 0 || info.si_pid() != 0
            }
    }

    /// Kills what is left of the child's group. Returns the child's status, unless it died of `SIGKILL`.
    pub fn end(&mut self) -> Option<ExitStatus> {
        let status = *self.status.get_or_insert_with(|| {
            let mut status = libc::SIGKILL;
            // SAFETY: the child is not reaped yet, so `pid` is still its id and that of the group it leads.
            unsafe {
                libc::kill(-self.pid, libc::SIGKILL);
                while libc::waitpid(self.pid, &mut status, 0) < 0 && errno() == libc::EINTR {}
            }
            status
        });
        Some(ExitStatus::from_raw(status)).filter(|status| status.signal() != Some(libc::SIGKILL))
    }

    pub fn usage(&self) -> Option<Usage> {
        let folder = self.status.is_none().then(|| format!("/proc/{}", self.pid))?;
        let stat = fs::read(format!("{folder}/stat")).ok()?;
        let fields = stat_fields(&stat)?;
        let number = |index: usize| fields.get(index)?.parse::<u32>().ok();
        let threads = number(17)?;
        let thread_runs = |thread: fs::DirEntry| {
            fs::read(thread.path().join("stat")).is_ok_and(|stat| stat_fields(&stat).is_some_and(|it| it[0] == "R"))
        };
        let any_runs = || fs::read_dir(format!("{folder}/task")).is_ok_and(|all| all.flatten().any(thread_runs));
        // Bytes passed to `write`, and bytes of mapped files made dirty. Both count files that have no name.
        let io = fs::read_to_string(format!("{folder}/io")).unwrap_or_default();
        let counters =
            io.lines().filter_map(|line| line.strip_prefix("wchar: ").or(line.strip_prefix("write_bytes: ")));
        Some(Usage {
            cpu: CLOCK_TICK * number(11)?.saturating_add(number(12)?),
            runnable: fields[0] == "R" || (threads > 1 && any_runs()),
            threads: threads.into(),
            written: counters.filter_map(|count| count.parse().ok()).max().unwrap_or(0),
        })
    }
}

/// The fields after the process's name, which may itself hold brackets and spaces. The first is its state.
fn stat_fields(stat: &[u8]) -> Option<Vec<&str>> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    Some(str::from_utf8(after_name).ok()?.trim().split(' ').collect())
}

fn errno() -> i32 {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

fn step(name: &'static str, result: impl Into<c_long>) -> Result<(), Failure> {
    if result.into() < 0 { Err((name, errno())) } else { Ok(()) }
}

/// The child's first function. It runs in the parent's memory, so it must not allocate, lock or unwind.
extern "C" fn enter(plan: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Plan`, and is suspended for as long as this runs.
    let plan = unsafe { &mut *plan.cast::<Plan<'_>>() };
    plan.failure = detach(plan).and_then(|()| limit(plan)).and_then(|()| confine(plan)).and_then(|()| exec(plan)).err();
    127
}

/// Leaves the terminal's reach, and ties the child's life to the parent's.
fn detach(plan: &Plan<'_>) -> Result<(), Failure> {
    // SAFETY: system calls on the child's own copies of the signal and descriptor tables, with valid pointers.
    unsafe {
        step("setsid", libc::setsid())?;
        step("prctl", libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong))?;
        if libc::getppid() != plan.parent {
            return Err(("getppid", libc::ESRCH));
        }
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
            // Ignoring a signal discards one that came before `setsid`. A candidate goes on ignoring these,
            // because a job scheduler sends them to every process, and its death would be scored.
            libc::signal(signal, libc::SIG_IGN);
            if plan.limits.is_none() {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
        let none = mem::zeroed();
        step("sigprocmask", libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut()))?;
        for (target, source) in (0..).zip(plan.stdio) {
            step("dup2", libc::dup2(source, target))?;
        }
    }
    Ok(())
}

fn limit(plan: &Plan<'_>) -> Result<(), Failure> {
    let Some((folder, memory)) = &plan.limits else { return Ok(()) };
    let limits = [
        (libc::RLIMIT_AS, *memory),
        (libc::RLIMIT_FSIZE, MAX_WRITTEN),
        (libc::RLIMIT_NOFILE, MAX_OPEN_FILES),
        // One byte, because a limit of zero does not stop a dump that is piped to a crash reporter.
        (libc::RLIMIT_CORE, 1),
    ];
    // SAFETY: system calls on the child's own state, with valid pointers.
    unsafe {
        for (resource, most) in limits {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            step("getrlimit", libc::getrlimit(resource, &mut limit))?;
            let most = limit.rlim_max.min(most as libc::rlim_t);
            step("setrlimit", libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }))?;
        }
        step("chdir", libc::chdir(folder.as_ptr()))
    }
}

fn confine(plan: &Plan<'_>) -> Result<(), Failure> {
    let Some(Confinement { ruleset, filter, .. }) = plan.confinement else { return Ok(()) };
    let this_process_version_3 = [0x2008_0522u32, 0];
    let no_capabilities = [0u32; 6];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: system calls on the child's own state. The arrays have the layouts that `capset` reads, and
    // seccompiler's instructions that of `sock_filter`; the kernel only copies them.
    unsafe {
        // Whatever started the parent may have left descriptors open, and Landlock does not look at those.
        step("close_range", libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
        // This also keeps root from regaining its capabilities at `execve`.
        step("no_new_privs", libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize))?;
        step("capset", libc::syscall(libc::SYS_capset, this_process_version_3.as_ptr(), no_capabilities.as_ptr()))?;
        step("Landlock", libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))?;
        step("seccomp", libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program))
    }
}

fn exec(plan: &Plan<'_>) -> Result<(), Failure> {
    let [low, high] = plan.confinement.map_or([0; 2], |confinement| confinement.exec_key);
    let (arguments, environment) = (plan.arguments.as_ptr(), plan.environment.as_ptr());
    // SAFETY: both lists end in a null pointer, their strings are alive, and the first argument is the program.
    step("execve", unsafe { libc::syscall(libc::SYS_execve, *arguments, arguments, environment, low, high) })
}
