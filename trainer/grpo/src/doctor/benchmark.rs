//! The speed of training on random weights in real models' shapes, beside TRL's on the same files.
//!
//! Each trainer is a process of its own, so that it has the GPU to itself and can be stopped when its time is up.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::workload::{QWEN_0_5B, QWEN_1_5B, STEPS, Shape, TOY, Workload};
use super::{Examination, Print};
use crate::{Error, Result};

/// For all the runs together, which leaves a command of ten minutes some time to start and end.
const TIME: Duration = Duration::from_secs(540);
/// Far more than bf16 explains.
const MOST_GAP: f64 = 1.0;
const PEER: &str = include_str!("trl_peer.py");

/// Tokens that were sampled, and the seconds of the whole steps that sampled and learnt from them.
struct Speed {
    tokens: f64,
    seconds: f64,
    /// Whether the first step, which also loads kernels, could be left out.
    warm: bool,
    peak: Option<f64>,
    /// The largest gap between a log-prob in sampling and in training, where the trainer says.
    gap: Option<f64>,
    /// Whether an update was skipped, because its gradient was not finite.
    skipped: bool,
}

impl Speed {
    /// From a line of JSON for each step, with the keys of `metrics.jsonl`.
    fn read(lines: &str) -> Option<Self> {
        let steps = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let steps: Vec<Value> = steps.filter(|step| step["step_time"].is_number()).collect();
        let (peak, warm) = (steps.last()?["memory/peak"].as_f64(), steps.len() > 1);
        let sum = |key: &str| steps[usize::from(warm)..].iter().filter_map(|step| step[key].as_f64()).sum();
        let most = |key: &str| steps.iter().filter_map(|step| step[key].as_f64()).reduce(f64::max);
        let (gap, skipped) = (most("sampling/sampling_logp_difference/max"), most("updates/skipped") > Some(0.0));
        Some(Self { tokens: sum("tokens/sampled"), seconds: sum("step_time"), warm, peak, gap, skipped })
    }

    /// A speed means nothing where the numbers are wrong.
    fn checked(self) -> std::result::Result<Self, String> {
        match self.gap.filter(|&gap| gap > MOST_GAP) {
            _ if self.skipped => Err("a gradient was not finite".to_owned()),
            Some(gap) => Err(format!("a log-prob in training is {gap:.2} off the one in sampling")),
            None => Ok(self),
        }
    }

    fn rate(&self) -> f64 {
        self.tokens / self.seconds
    }

    fn describe(&self) -> String {
        let Self { tokens, seconds, .. } = self;
        let peak = self.peak.map(|bytes| format!(", peak memory {:.2} GB", bytes / 1e9)).unwrap_or_default();
        let cold = if self.warm { "" } else { " (only the first step ended in time, and it includes warming up)" };
        format!("{:.0} tokens/s ({tokens} in {seconds:.2} s){peak}{cold}", self.rate())
    }
}

/// Runs a trainer in `dir` for at most `time`, and reads the steps that it wrote to `results`.
fn measure(mut command: Command, dir: &Path, results: &str, time: Duration) -> std::result::Result<Speed, String> {
    let (log, deadline) = (dir.join("log"), Instant::now() + time);
    let mut run = || -> std::io::Result<_> {
        let (stdout, stderr) = (File::create(dir.join("stdout"))?, File::create(&log)?);
        let mut child = command.current_dir(dir).stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn()?;
        while Instant::now() < deadline {
            match child.try_wait()? {
                None => std::thread::sleep(Duration::from_millis(50)),
                ended => return Ok(ended),
            }
        }
        child.kill().and_then(|()| child.wait()).map(|_| None)
    };
    match run().map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))? {
        Some(status) if !status.success() => {
            let log = fs::read_to_string(&log).unwrap_or_default();
            Err(log.lines().rfind(|line| !line.trim().is_empty()).map_or(status.to_string(), str::to_owned))
        }
        _ => Speed::read(&fs::read_to_string(dir.join(results)).unwrap_or_default())
            .ok_or_else(|| format!("no step ended within its {} s", time.as_secs()))
            .and_then(Speed::checked),
    }
}

impl Examination {
    /// `rlvr` is the path of this program. The CPU would need hours for the real shapes, so it gets a toy.
    pub fn benchmark(self, rlvr: &Path, print: Print<'_>) -> Result<()> {
        let shapes: &[Shape] = if self.gpu.is_some() { &[QWEN_0_5B, QWEN_1_5B] } else { &[TOY] };
        let (deadline, device) = (Instant::now() + TIME, self.device_name());
        // Of the time that is left, rlvr gets one share for each shape and TRL two.
        let time = |shares: u32, of: usize| deadline.saturating_duration_since(Instant::now()) * shares / of as u32;
        let mut failure = None;
        for (shape, left) in shapes.iter().zip((1..=shapes.len()).rev()) {
            let Shape { name, prompts, group_size, max_tokens, .. } = *shape;
            print(format!(
                "random weights in the shape of {name}, LoRA, {STEPS} steps of {prompts} prompts x {group_size} rollouts x \
                 {max_tokens} tokens"
            ))?;
            let workload = Workload::new(*shape)?;
            let mut ours = Command::new(rlvr);
            ours.args(["train", "run.toml", "--set", &format!("model.device={device}")]);
            let ours = measure(ours, workload.dir(), "run/metrics.jsonl", time(1, 3 * left));
            let describe = |speed: &std::result::Result<Speed, String>| {
                speed.as_ref().map_or_else(|cause| format!("no result: {cause}"), Speed::describe)
            };
            print(format!("  rlvr   {}", describe(&ours)))?;

            let mut peer = Command::new("python3");
            peer.args(["-c", PEER, device]).args([STEPS, prompts, group_size, max_tokens].map(|it| it.to_string()));
            peer.env("HF_HUB_OFFLINE", "1");
            let peer = measure(peer, workload.dir(), "stdout", time(2, 3 * left - 1));
            print(format!("  TRL    {}", describe(&peer)))?;
            match (ours, peer) {
                (Ok(ours), Ok(peer)) => print(format!("  ratio  {:.2}", ours.rate() / peer.rate()))?,
                (Err(cause), _) => failure = Some(format!("training in the shape of {name} failed: {cause}")),
                (Ok(_), Err(_)) => {}
            }
        }
        failure.map_or(Ok(()), |failure| Err(Error::Failed(failure)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(script: &str) -> std::result::Result<String, String> {
        let (dir, mut command) = (tempfile::tempdir().unwrap(), Command::new("sh"));
        command
            .args(["-c", &format!(r#"step() {{ echo "{{\"tokens/sampled\": 100, \"step_time\": $1}}"; }}; {script}"#)]);
        measure(command, dir.path(), "stdout", Duration::from_secs(2)).map(|speed| speed.describe())
    }

    #[test]
    fn the_first_step_is_left_out_and_a_slow_trainer_is_stopped() {
        assert_eq!(check("step 9; echo noise; step 1; step 3").unwrap(), "50 tokens/s (200 in 4.00 s)");
        assert!(check("step 4; exec sleep 60").unwrap().starts_with("25 tokens/s (100 in 4.00 s) (only the first"));
        assert_eq!(check("step 1; echo out of memory >&2; exit 1").unwrap_err(), "out of memory");
        for (wrong, cause) in [("updates/skipped", "not finite"), ("sampling/sampling_logp_difference/max", "3.00 off")]
        {
            let message = check(&format!(r#"step 1; echo '{{"step_time": 1, "{wrong}": 3}}'"#)).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
