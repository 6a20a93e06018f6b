//! `rlvr doctor`

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rlvr doctor")]
pub struct Doctor {}

impl Doctor {
    pub fn run(self) -> rlvr_grpo::Result<()> {
        Err(rlvr_grpo::Error::Failed("`rlvr doctor` is not built yet".to_owned()))
    }
}
