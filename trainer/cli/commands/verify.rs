//! `rlvr verify`

use std::path::PathBuf;

use clap::Args;
use rlvr_grpo::Result;
use rlvr_ledger::PublicKey;

use crate::output::print;

/// Check a run's signatures, its chain of manifests, and its final checkpoint
#[derive(Args)]
#[command(after_help = "Example:\n  rlvr verify runs/quickstart --key lab-key.pub.pem")]
pub struct Verify {
    /// A run folder
    run: PathBuf,
    /// Accept only signatures by the public keys in this file; may be repeated
    #[arg(long, value_name = "PEM")]
    key: Vec<PathBuf>,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let pinned: Vec<Vec<PublicKey>> =
            self.key.iter().map(|file| PublicKey::load_all(file)).collect::<rlvr_ledger::Result<_>>()?;
        let report = rlvr_ledger::verify(&self.run, &pinned.concat())?;
        print(format!("ok: {} steps, {} episodes, {} SFT rows", report.steps, report.episodes, report.sft_rows))?;
        print(if report.sealed {
            "sealed: the run is complete, and its final checkpoint matches"
        } else {
            "unfinished: the last step has no seal, so the run is live, was stopped, or had its end cut off"
        })?;
        let trust = if report.pinned {
            "pinned with --key"
        } else {
            "the run's own copy; pin it with --key to know who signed"
        };
        report.keys.iter().try_for_each(|key| print(format!("key {}: {trust}", key.fingerprint())))?;
        report.uncommitted.map_or(Ok(()), |file| print(format!("{file} is not committed, so it was not checked")))
    }
}
