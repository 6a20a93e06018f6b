//! The subcommands, one per file, and the arguments that several share.

mod check;
mod doctor;
mod envs;
mod eval;
mod export;
mod grade;
mod keygen;
mod merge;
mod query;
mod show;
mod train;
mod verify;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use rlvr_grpo::{Config, Result};

#[derive(Subcommand)]
pub enum Command {
    Train(train::Train),
    Eval(eval::Eval),
    Grade(grade::Grade),
    Check(check::Check),
    Verify(verify::Verify),
    Query(query::Query),
    Show(show::Show),
    Export(export::Export),
    Merge(merge::Merge),
    Doctor(doctor::Doctor),
    Envs(envs::Envs),
    Keygen(keygen::Keygen),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Train(command) => command.run(),
            Self::Eval(command) => command.run(),
            Self::Grade(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Query(command) => command.run(),
            Self::Show(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Merge(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Envs(command) => command.run(),
            Self::Keygen(command) => command.run(),
        }
    }
}

#[derive(Args)]
struct ConfigArgs {
    /// A TOML config
    config: PathBuf,
    /// Change one setting, as in optim.lr=1e-5 or env.0.tasks=mine.jsonl; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ConfigArgs {
    fn load(&self) -> Result<Config> {
        Config::load(&self.config, &self.set).inspect(limit_threads)
    }
}

/// Graders and the ledger use the global pool, which `threads` bounds too.
fn limit_threads(config: &Config) {
    if let Err(error) = rayon::ThreadPoolBuilder::new().num_threads(config.threads()).build_global() {
        tracing::warn!("cannot apply `threads`: {error}");
    }
}
