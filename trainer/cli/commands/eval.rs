//! `rlvr eval`

use std::path::PathBuf;

use clap::Args;
use rlvr_grpo::{Result, Summary};
use serde_json::json;

use super::ConfigArgs;
use crate::hub::Hub;
use crate::output::{number, percent, print};
use crate::progress::describe;

/// Measure a model or a checkpoint on the config's eval tasks
#[derive(Args)]
#[command(
    after_help = "Example:\n  rlvr eval configs/quickstart.toml --checkpoint runs/quickstart/checkpoints/latest --set eval.samples=4"
)]
pub struct Eval {
    #[command(flatten)]
    config: ConfigArgs,
    /// Trained weights; without this, the model that training would start from
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Eval {
    pub fn run(self) -> Result<()> {
        let evaluation = rlvr_grpo::eval(&self.config.load()?, self.checkpoint.as_deref(), &Hub::default())?;
        if self.json {
            return print(json!(evaluation));
        }
        print(describe(&evaluation))?;
        if evaluation.skipped > 0 {
            print(format!("{} tasks were skipped for the length of their prompts", evaluation.skipped))?;
        }
        evaluation.envs.iter().try_for_each(|(name, summary)| table(name, summary))
    }
}

fn table(name: &str, summary: &Summary) -> Result<()> {
    let row = |label: &str, value: String| print(format!("  {label:<20}{value:>8}"));
    print(format!(
        "{name}: {} tasks, {} episodes, {} ungradable",
        summary.tasks, summary.episodes, summary.ungradable
    ))?;
    summary.pass_at_k.iter().try_for_each(|(k, rate)| row(&format!("pass@{k}"), percent(rate.as_f64())))?;
    summary.pass_all_k.iter().skip(1).try_for_each(|(k, rate)| row(&format!("pass^{k}"), percent(rate.as_f64())))?;
    row("reward", number(summary.reward, 3))?;
    summary.rewards.iter().try_for_each(|(part, &mean)| row(&format!("  {part}"), number(Some(mean), 3)))?;
    row("tokens per reply", number(summary.mean_length, 1))?;
    row("cut off", percent(summary.truncated_rate))
}
